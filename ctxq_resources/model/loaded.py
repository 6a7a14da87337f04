"""A model in memory, and the ways to run it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from ctxq_resources.errors import CtxqError
from ctxq_resources.model.architecture import block_output, find_blocks, is_attention_only, layer_kinds, rotary_switch
from ctxq_resources.model.attention import Attention, Prefix, attending
from ctxq_resources.model.checkpoint import load_network
from ctxq_resources.model.identity import Location, ModelIdentity
from ctxq_resources.model.prefill import Prefill
from ctxq_resources.model.reads import Read, Tokens
from ctxq_resources.model.reference import Reference
from ctxq_resources.model.resident import release, resident
from ctxq_resources.model.swapping import on_kept_base
from ctxq_resources.products import quicken

BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}
logger = logging.getLogger(__name__)


class Way(Enum):
    """From the fastest to the plainest. Work that fails its gate in one way is done again in the next."""

    SHARED = "each context is computed once"
    BATCHED = "whole prompts are batched"
    ALONE = "each sequence has a forward pass to itself, with no cache"


class LoadedModel:
    def __init__(self, network: Any) -> None:
        self.network = network.eval()
        quicken(network)
        # This drops the model's sampling defaults: a repetition penalty applies even with do_sample=False.
        network.generation_config = GenerationConfig()
        self.config = network.config.get_text_config()
        self.device = network.device
        self.dtype = str(network.dtype).removeprefix("torch.")
        self.exact = network.dtype == torch.float32
        self.blocks = find_blocks(network)
        self.reference = Reference(network)
        self.switch = rotary_switch(self.config)
        self.batch_tokens = BATCH_TOKENS.get(self.device.type, BATCH_TOKENS["cpu"])
        self.given_up: set[Way] = set()  # so that each is mentioned once

    @cached_property
    def ways(self) -> list[Way]:
        """List the ways that are worth trying on this architecture, fastest first."""
        return list(Way) if self._shares_prefixes() else [Way.BATCHED, Way.ALONE]

    def fastest_sound[Item](self, work: Callable[[Way], Item], failed: Callable[[Item], bool]) -> Item:
        """Do the work in the fastest way that neither breaks nor fails its gate, or else in the plainest."""
        for way in self.ways[:-1]:
            try:
                result = work(way)
                if not failed(result):
                    return result
                reason = "differs from a plain forward pass"
            except torch.OutOfMemoryError, CtxqError:
                raise
            except Exception as error:  # in the model's own code, such as its cache
                reason = f"raised {type(error).__name__}: {error}"
            if way not in self.given_up:
                self.given_up.add(way)
                logger.warning("Where %s, this model %s. Using a slower way there.", way.value, reason)
        return work(self.ways[-1])

    def band(self, length: int, way: Way) -> int:
        """Number a sequence's length. Only sequences of one band may share a batch, a pass or a prefix."""
        if way is Way.ALONE:
            return length
        return 1 if self.switch and length > self.switch else 0

    def by_band(self, reads: Iterable[Read], way: Way) -> list[list[Read]]:
        bands: dict[int, list[Read]] = {}
        for read in reads:
            bands.setdefault(self.band(read.length, way), []).append(read)
        return list(bands.values())

    @contextmanager
    def watching(self, watcher: Callable[[Tensor], None]) -> Iterator[None]:
        """Hand over each block's output, which for the last block is before the final norm."""
        with ExitStack() as hooks:
            for block in self.blocks:
                hook = block.register_forward_hook(lambda _, __, returned: watcher(block_output(returned)))
                hooks.callback(hook.remove)
            yield

    def packed(
        self, tokens: Tensor, positions: Tensor, attention: Attention, logits_at: Tensor | int | None = None
    ) -> Any:
        """Run tokens that lie end to end. Return the logits at those indices, or at all for 0."""
        inputs = {"input_ids": tokens[None].to(self.device), "position_ids": positions[None].to(self.device)}
        with attending(self.config, attention):
            if logits_at is None:
                return self.network.base_model(**inputs, use_cache=False)
            return self.network(**inputs, use_cache=False, logits_to_keep=logits_at).logits[0]

    def prefill(
        self, prefix: Prefix, tails: Sequence[Tokens], keep: bool = False, predict: bool = False
    ) -> tuple[Prefill, Any]:
        """Run sequences, longest first, after a prefix. With `predict`, also return the logits after each."""
        lengths = [len(tail) for tail in tails]
        attention = Prefill(prefix, lengths, self.device, keep)
        tokens = torch.tensor([token for tail in tails for token in tail])
        positions = torch.cat([torch.arange(length) for length in lengths]) + prefix.length
        ends = torch.tensor(lengths).cumsum(0) - 1
        return attention, self.packed(tokens, positions, attention, ends if predict else None)

    def padded(self, sequences: Sequence[Tokens], hidden: int = 0) -> None:
        """Run whole sequences, padded on the right. A mask hides the first `hidden` tokens from the others."""
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(tokens) for tokens in sequences], batch_first=True)
        inputs = {"input_ids": ids.to(self.device)}
        if hidden:
            positions = torch.arange(ids.shape[1], device=self.device).expand_as(ids)
            inputs |= {"attention_mask": (positions >= hidden).long(), "position_ids": positions}
        self.network.base_model(**inputs, use_cache=False)

    @torch.inference_mode()
    def _shares_prefixes(self) -> bool:
        """Try ctxq's attention on a few tokens. The gates then try it on each shard, at its real lengths."""
        if not is_attention_only(self.config, self.network) or "chunked_attention" in layer_kinds(self.config):
            return False
        prefix, tails = (3, 4, 5), [(6, 7, 8), (9, 10)]
        try:
            states = self.prefill(Prefix(0), [prefix], keep=True)[0].kept
            attention, logits = self.prefill(Prefix(len(prefix), states), tails, keep=True, predict=True)
        except torch.OutOfMemoryError:
            raise
        except Exception:  # a model's own code can object in any way to an attention that it does not expect
            return False
        if not attention.kept or len(logits) != len(tails):
            return False
        ours, theirs = logits[-1].float(), self.reference.logits(prefix + tails[-1], 1)[0].float()
        return bool((ours - theirs).norm() <= (1e-4 if self.exact else 0.1) * theirs.norm())

    def batches[Item](self, items: Sequence[Item], cost: Callable[[Item], float]) -> Iterator[Sequence[Item]]:
        """Divide the items into consecutive runs whose cost is within the budget of tokens."""
        start, spent = 0, 0.0
        for stop, item in enumerate(items):
            spent += cost(item)
            if spent > self.batch_tokens and stop > start:
                yield items[start:stop]
                start, spent = stop, cost(item)
        if items:
            yield items[start:]

    def in_batches[Item](
        self, items: Sequence[Item], cost: Callable[[Item], float], run: Callable[[Sequence[Item]], None]
    ) -> None:
        """Run the items batch by batch, and halve the budget whenever memory runs out."""
        while items:
            batch = next(self.batches(items, cost))
            try:
                run(batch)
                items = items[len(batch) :]
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_tokens = int(min(self.batch_tokens, sum(map(cost, batch))) // 2)


def pin_kernels() -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False  # float32 is meant
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles anew for each length of sequence


def load(
    identity: ModelIdentity, location: Location, device_map: str | None = None, keep_base: bool = False
) -> LoadedModel:
    """Return the model that is in memory, if it is this one. Otherwise load this one in its place.

    With `keep_base`, models that differ only in a plain LoRA take turns on one copy of their base.
    """
    key = identity.numerics, device_map
    if key not in resident:
        pin_kernels()
        placement = device_map or ("cuda" if torch.cuda.is_available() else None)
        network = on_kept_base(identity, location, placement) if keep_base else None
        if network is None:
            release()
            network = load_network(identity, location, placement)
        resident[key] = LoadedModel(network)
    return resident[key]
