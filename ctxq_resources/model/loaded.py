"""A model in memory, and the two ways to run it: on a shared prefix, or plainly as Transformers would."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, GenerationConfig

from ctxq_resources.model.attention import Attention, Prefill, Prefix, attending
from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.model.reads import Tokens
from ctxq_resources.model.resident import release, resident

BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}
Item = TypeVar("Item")


class LoadedModel:
    def __init__(self, model: Any) -> None:
        self.model, self.config, self.device = model.eval(), model.config.get_text_config(), model.device
        # Drops the model's own sampling defaults: a repetition penalty applies even with do_sample=False.
        model.generation_config = GenerationConfig()
        lists = (module for module in model.get_decoder().modules() if isinstance(module, torch.nn.ModuleList))
        self.blocks = next(blocks for blocks in lists if len(blocks) == self.config.num_hidden_layers)
        self.batch_tokens = BATCH_TOKENS.get(self.device.type, BATCH_TOKENS["cpu"])
        self.exact = model.dtype == torch.float32

    @contextmanager
    def watching(self, watcher: Callable[[Tensor], None], layers: slice = slice(None)) -> Iterator[None]:
        """Hands over each block's output, which for the last block is before the final norm."""
        with ExitStack() as hooks:
            for block in list(self.blocks)[layers]:
                hook = block.register_forward_hook(
                    lambda _, __, out: watcher(out[0] if isinstance(out, tuple) else out)
                )
                hooks.callback(hook.remove)
            yield

    def packed(self, tokens: Tensor, positions: Tensor, attention: Attention, logits_at: Tensor | None = None) -> Any:
        inputs = {"input_ids": tokens[None].to(self.device), "position_ids": positions[None].to(self.device)}
        with attending(self.config, attention):
            if logits_at is None:
                return self.model.base_model(**inputs, use_cache=False)
            return self.model(**inputs, use_cache=False, logits_to_keep=logits_at).logits[0]

    def prefill(
        self, prefix: Prefix, tails: Sequence[Tokens], keep: bool = False, predict: bool = False
    ) -> tuple[Prefill, Any]:
        """Runs sequences, longest first, after a prefix. With `predict`, also gives the logits after each."""
        lengths = [len(tail) for tail in tails]
        attention = Prefill(prefix, lengths, self.device, keep)
        tokens = torch.tensor([token for tail in tails for token in tail])
        positions = torch.cat([torch.arange(length) for length in lengths]) + prefix.length
        ends = torch.tensor(lengths).cumsum(0) - 1
        return attention, self.packed(tokens, positions, attention, ends if predict else None)

    def prefix(self, tokens: Tokens) -> Prefix:
        return Prefix(len(tokens), self.prefill(Prefix(0), [tokens], keep=True)[0].kept if tokens else [])

    def plain(self, sequences: Sequence[Tokens], hidden_prefix: int = 0) -> list[Tensor]:
        """Each layer's (sequences, tokens, hidden) from the stock forward pass, padded on the right.

        It takes the layers from Transformers' own record, so that it shares no mistake with the hooks.
        """
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(s) for s in sequences], batch_first=True).to(self.device)
        masking = {}
        if hidden_prefix:  # Transformers builds the 4D mask from this one, and keeps any sliding window
            positions = torch.arange(ids.shape[1], device=self.device).expand_as(ids)
            masking = {"attention_mask": (positions >= hidden_prefix).long(), "position_ids": positions}
        last: list[Tensor] = []
        with self.watching(last.append, slice(-1, None)):
            output = self.model.base_model(input_ids=ids, use_cache=False, output_hidden_states=True, **masking)
        states = output.hidden_states[-len(self.blocks) - 1 :]
        return [*states[1:-1], *last]

    @cached_property
    def shares_prefixes(self) -> bool:
        """Whether this architecture's attention is the kind that `attention.py` computes."""
        kinds = set(getattr(self.config, "layer_types", None) or [])
        if not self.model.is_backend_compatible() or kinds - {"full_attention", "sliding_attention"}:
            return False
        if any(hasattr(module, "sinks") for module in self.blocks.modules()):
            return False
        prefix, tails = (3, 4, 5), [(6, 7, 8), (9, 10)]
        shared: list[Tensor] = []
        try:
            cached = self.prefix(prefix)
            with self.watching(shared.append, slice(-1, None)):
                self.prefill(cached, tails)
        except (TypeError, ValueError, IndexError):
            return False
        ours, theirs = shared[0][0, -1].float(), self.plain([prefix + tails[1]])[-1][0, -1].float()
        return bool((ours - theirs).norm() <= (1e-4 if self.exact else 0.1) * theirs.norm())

    def batches(self, items: Sequence[Item], cost: Callable[[Item], float]) -> Iterator[Sequence[Item]]:
        """Consecutive items within the token budget."""
        start, spent = 0, 0.0
        for stop, item in enumerate(items):
            if (spent := spent + cost(item)) > self.batch_tokens and stop > start:
                yield items[start:stop]
                start, spent = stop, cost(item)
        if items:
            yield items[start:]

    def in_batches(
        self, items: Sequence[Item], cost: Callable[[Item], float], run: Callable[[Sequence[Item]], None]
    ) -> None:
        """Halves the budget when memory runs out."""
        while items:
            batch = next(self.batches(items, cost))
            try:
                run(batch)
                items = items[len(batch) :]
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_tokens = int(min(self.batch_tokens, sum(map(cost, batch))) // 2)


def load(identity: ModelIdentity, location: str, device_map: str | None = None) -> LoadedModel:
    key = identity.numerics, device_map
    if key not in resident:
        release()
        model = AutoModelForCausalLM.from_pretrained(
            location,
            revision=identity.commit,
            dtype=getattr(torch, identity.dtype),
            device_map=device_map or ("cuda" if torch.cuda.is_available() else None),
            trust_remote_code=identity.remote_code,
        )
        if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # the fused kernel cannot cap scores
        resident[key] = LoadedModel(model)
    return resident[key]
