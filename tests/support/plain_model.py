"""What Transformers alone gives for a cell, one unbatched forward pass at a time."""

import torch
from transformers import AutoModelForCausalLM


class PlainModel:
    def __init__(self, folder):
        self.model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()
        base = self.model.base_model
        self.final_norm = next(getattr(base, n) for n in ("norm", "ln_f", "embedding_norm") if hasattr(base, n))

    @torch.no_grad()
    def states(self, ids, hidden=0):
        """(layers + 1, tokens, hidden): the embedding, then each block's output."""
        positions, last = torch.arange(len(ids))[None], []
        hook = self.final_norm.register_forward_pre_hook(lambda _, inputs: last.append(inputs[0]))
        mask = (positions >= hidden).long()
        output = self.model(torch.tensor([ids]), attention_mask=mask, position_ids=positions, output_hidden_states=True)
        hook.remove()
        self.normed = output.hidden_states[-1][0].numpy()
        return torch.cat([*output.hidden_states[:-1], *last]).numpy()

    @torch.no_grad()
    def greedy(self, ids, count, stop):
        answer = []
        while (
            len(answer) < count
            and (token := int(self.model(torch.tensor([ids + answer])).logits[0, -1].argmax())) != stop
        ):
            answer.append(token)
        return answer
