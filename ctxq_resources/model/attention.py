"""Stand in for a model's own attention, so that many sequences can follow one prefix that is stored once.

The sequences travel through the model packed end to end, so its dense layers see no padding. Transformers calls
`_attend` in place of its own attention, and the active `Attention` does the rest: see prefill.py and decode.py.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "ctxq_shared_prefix"
# Any other tensor that a layer hands to its attention, such as sinks or a bias, changes what that computes.
HARMLESS_TENSORS = {"position_ids", "cache_position"}

KeysAndValues = tuple[Tensor, Tensor]  # each is (key heads, tokens, width)


@dataclass(frozen=True)
class Options:
    """What one layer asks of its attention."""

    scale: float
    window: int | None
    softcap: float | None

    def capped(self, scores: Tensor) -> Tensor:
        if self.softcap:
            return (scores / self.softcap).tanh() * self.softcap
        return scores


class Attention(Protocol):
    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        """Attend. The three inputs and the result are each (tokens, heads, width)."""


@dataclass
class Prefix:
    """`length` positions come first. `states` has each layer's keys and values, or nothing if they are hidden."""

    length: int
    states: list[KeysAndValues] = field(default_factory=list)


def visible(distance: Tensor, window: int | None) -> Tensor:
    """Tell which keys a query sees, given how many positions before the query each one lies."""
    if window:
        return (distance >= 0) & (distance < window)
    return distance >= 0


_active: list[tuple[Attention, Iterator[int]]] = []


def _mask(*, local_size: int | None = None, **_: Any) -> Tensor | None:
    """Give a sliding layer a mask with no rows, whose width is the window. Some models state it nowhere else."""
    return torch.empty(1, 1, 0, local_size) if local_size else None


def _attend(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **extras: Any
) -> tuple[Tensor, None]:
    unknown = {name for name, extra in extras.items() if isinstance(extra, Tensor)} - HARMLESS_TENSORS
    if unknown or (attention_mask is not None and attention_mask.numel()):
        raise NotImplementedError("this attention takes more than queries, keys, values and a window")
    options = Options(
        scale=extras.get("scaling") or query.shape[-1] ** -0.5,
        window=None if attention_mask is None else attention_mask.shape[-1],
        softcap=extras.get("softcap"),
    )
    attention, layers = _active[-1]
    query, key, value = (packed[0].transpose(0, 1) for packed in (query, key, value))
    return attention(next(layers), query, key, value, options)[None], None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _mask)


@contextmanager
def attending(config: Any, attention: Attention) -> Iterator[None]:
    """Route the attention of one forward pass to `attention`."""
    usual = config._attn_implementation
    _active.append((attention, itertools.count()))
    config._attn_implementation = NAME
    try:
        yield
    finally:
        config._attn_implementation = usual
        _active.pop()
