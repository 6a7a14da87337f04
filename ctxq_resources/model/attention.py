"""Attention for many sequences after one prefix, whose keys and values are stored once.

The sequences travel through the model packed end to end, so its dense layers see no padding.
Transformers calls `_attend` in place of its own attention, and the active `Attention` does the rest.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface

NAME = "ctxq_shared_prefix"
MOST_PADDING = 0.75  # a sequence shorter than this share of its bucket's longest starts a new bucket


@dataclass(frozen=True)
class Options:
    scale: float
    window: int | None
    softcap: float | None


class Attention(Protocol):
    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        """From (tokens, heads, width) each, to the same shape as `query`."""


@dataclass
class Prefix:
    """`length` positions come first. `states` has each layer's keys and values, or nothing if they are hidden."""

    length: int
    states: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # (key heads, length, width)


_active: list[tuple[Attention, Iterator[int]]] = []


def _attend(
    _: Any, query: Tensor, key: Tensor, value: Tensor, _mask: Any, *__: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    attention, layers = _active[-1]
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    options = Options(scale, kwargs.get("sliding_window"), kwargs.get("softcap"))
    q, k, v = (x[0].transpose(0, 1) for x in (query, key, value))
    return attention(next(layers), q, k, v, options)[None], None


AttentionInterface.register(NAME, _attend)


@contextmanager
def attending(config: Any, attention: Attention) -> Iterator[None]:
    """For one forward pass."""
    usual = config._attn_implementation
    _active.append((attention, iter(range(2**16))))
    config._attn_implementation = NAME
    try:
        yield
    finally:
        config._attn_implementation = usual
        _active.pop()


def _visible(distance: Tensor, window: int | None) -> Tensor:
    return (distance >= 0) & (distance < window) if window else distance >= 0


def _weights(scores: Tensor, visible: Tensor, options: Options) -> Tensor:
    if options.softcap:
        scores = (scores / options.softcap).tanh() * options.softcap
    return scores.masked_fill_(~visible, -torch.inf).softmax(-1)


class Prefill:
    """Whole sequences, longest first. `keep` collects each layer's new keys and values."""

    def __init__(self, prefix: Prefix, lengths: Sequence[int], device: torch.device, keep: bool = False) -> None:
        self.prefix, self.keep = prefix, keep
        self.kept: list[tuple[Tensor, Tensor]] = []
        self.buckets: list[Tensor] = []  # (sequences, longest): each one's places in the packed tokens
        self.masks: dict[tuple[Any, ...], Tensor] = {}
        sizes = torch.tensor(lengths)
        starts, real, first = sizes.cumsum(0) - sizes, [], 0
        for end in range(1, len(lengths) + 1):
            if end == len(lengths) or lengths[end] < MOST_PADDING * lengths[first]:
                steps = torch.arange(lengths[first])
                self.buckets.append((starts[first:end, None] + steps.minimum(sizes[first:end, None] - 1)).to(device))
                real.append((steps < sizes[first:end, None]).flatten())
                first = end
        self.real = torch.cat(real).nonzero()[:, 0].to(device)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        if self.keep:
            self.kept.append((key.transpose(0, 1).contiguous(), value.transpose(0, 1).contiguous()))
        outputs = []
        for bucket in self.buckets:
            index = bucket.flatten().to(query.device)
            q, k, v = (x.index_select(0, index).unflatten(0, bucket.shape).transpose(1, 2) for x in (query, key, value))
            if self.prefix.states:  # a copy of one layer, which lives only for this call
                k, v = (
                    torch.cat([x.expand(len(q), -1, -1, -1), y], 2) for x, y in zip(self.prefix.states[layer], (k, v))
                )
            outputs.append(self._causal(q, k, v, options).transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self.real.to(query.device))

    def _causal(self, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        attend = torch.nn.functional.scaled_dot_product_attention
        (batch, heads, length, _), seen = q.shape, k.shape[2]
        if seen == length and not options.softcap and length <= (options.window or length):
            return attend(q, k, v, is_causal=True, scale=options.scale, enable_gqa=True)
        # Query heads that share a key head become more rows, which keeps the fused kernels with a mask.
        sharing, shape = heads // k.shape[1], (length, seen, options.window, q.device)
        if shape not in self.masks:
            positions = torch.arange(seen, device=q.device)
            self.masks[shape] = _visible(positions[-length:, None] - positions, options.window).repeat(sharing, 1)
        q = q.reshape(batch, k.shape[1], sharing * length, -1)
        if options.softcap:
            output = _weights(q.float() @ k.float().mT * options.scale, self.masks[shape], options).to(v) @ v
        else:
            output = attend(q, k, v, attn_mask=self.masks[shape], scale=options.scale)
        return output.reshape(batch, heads, length, -1)


class Decode:
    """One new token for each row. Rows are grouped by prefix, and each has its own later keys and values."""

    def __init__(self, prefixes: list[Prefix], counts: list[int], lengths: Tensor, capacity: int) -> None:
        self.prefixes, self.counts, self.lengths, self.capacity = prefixes, counts, lengths, capacity
        self.states: list[list[Tensor]] = []  # by layer: keys and values, (rows, key heads, capacity, width)
        self.longest = int(lengths.max())

    def fill(self, rows: Tensor, kept: list[tuple[Tensor, Tensor]]) -> None:
        """Takes over what a `Prefill` of these rows kept."""
        row, step = (torch.arange(self.capacity) < self.lengths[rows, None]).nonzero().T
        for layer, pair in enumerate(kept):
            if layer == len(self.states):
                self.states.append([x.new_zeros(len(self.lengths), len(x), self.capacity, x.shape[2]) for x in pair])
            for store, new in zip(self.states[layer], pair):
                store[rows[row], :, step] = new.transpose(0, 1)

    def retain(self, alive: Tensor) -> None:
        self.counts = [int(part.sum()) for part in alive.split(self.counts)]
        self.lengths = self.lengths[alive]
        self.longest = int(self.lengths.max())
        for layer, pair in enumerate(self.states):
            self.states[layer] = [x[alive] for x in pair]

    def positions(self) -> Tensor:
        starts = torch.tensor([prefix.length for prefix in self.prefixes])
        return starts.repeat_interleave(torch.tensor(self.counts)) + self.lengths

    def advance(self) -> None:
        self.lengths, self.longest = self.lengths + 1, self.longest + 1

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        lengths = self.lengths.to(query.device)
        rows, (keys, values) = torch.arange(len(query), device=query.device), self.states[layer]
        keys[rows, :, lengths], values[rows, :, lengths] = key, value
        keys, values = keys[:, :, : self.longest + 1].float(), values[:, :, : self.longest + 1].float()
        q = query.float().unflatten(1, (key.shape[1], -1)) * options.scale  # (rows, key heads, sharing, width)
        own = q @ keys.mT
        own_weights, shared_outputs, start = [], [], 0
        for prefix, count in zip(self.prefixes, self.counts):
            group, start = slice(start, start + count), start + count
            if not count:
                continue
            k, v = (x.float() for x in prefix.states[layer])
            shared = (q[group].transpose(0, 1).flatten(1, 2) @ k.mT).unflatten(1, (count, -1)).transpose(0, 1)
            distance = lengths[group, None] - torch.arange(-prefix.length, self.longest + 1, device=q.device)
            visible = _visible(distance, options.window)[:, None, None]
            weights = _weights(torch.cat([shared, own[group]], 3), visible, options)
            on_prefix = weights[..., : prefix.length].transpose(0, 1).flatten(1, 2)
            shared_outputs.append((on_prefix @ v).unflatten(1, (count, -1)).transpose(0, 1))
            own_weights.append(weights[..., prefix.length :])
        return (torch.cat(shared_outputs) + torch.cat(own_weights) @ values).flatten(1, 2).to(query.dtype)
