"""What Transformers alone gives for a cell, one unbatched forward pass at a time."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

STACKS = ("layers", "h", "blocks", "layer")


class PlainModel:
    def __init__(self, folder):
        wrapper = "text_config" in AutoConfig.from_pretrained(folder).sub_configs
        loader = AutoModelForImageTextToText if wrapper else AutoModelForCausalLM
        self.model = loader.from_pretrained(folder, attn_implementation="eager").eval()
        stacks = {
            name: module
            for name, module in self.model.named_modules()
            if name.split(".")[-1] in STACKS and isinstance(module, torch.nn.ModuleList)
        }
        of_text = [name for name in stacks if "language_model" in name or "text_model" in name]
        self.blocks = stacks[(of_text or list(stacks))[0]]

    @torch.no_grad()
    def states(self, ids, hidden=0):
        """Return (layers + 1, tokens, hidden): the first block's input, then each block's output."""
        found = []

        def record(_, inputs, options, output):
            if not found:
                found.append(inputs[0] if inputs else options["hidden_states"])
            found.append((output[0] if isinstance(output, tuple | list) else output).clone())

        positions = torch.arange(len(ids))[None]
        masking = {"attention_mask": (positions >= hidden).long(), "position_ids": positions} if hidden else {}
        hooks = [block.register_forward_hook(record, with_kwargs=True) for block in self.blocks]
        output = self.model(input_ids=torch.tensor([ids]), use_cache=False, output_hidden_states=True, **masking)
        for hook in hooks:
            hook.remove()
        self.normed = output.hidden_states[-1][0].numpy()
        return torch.cat(found).numpy()

    @torch.no_grad()
    def logits(self, ids):
        return self.model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1]

    def greedy(self, ids, count, stop):
        answer = []
        while len(answer) < count and (token := int(self.logits([*ids, *answer]).argmax())) != stop:
            answer.append(token)
        return answer
