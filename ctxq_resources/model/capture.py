"""Span means at every layer, pooled on the device in float32. A prefix is computed once."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ctxq_resources.model.attention import Prefix
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.reads import Pass, Read, by_prefix, passes_for

Span = tuple[int, int]


def span_means(states: Sequence[Tensor], spans: Sequence[Span], row: int = 0) -> Tensor:
    """From a plain forward's layers: (spans, layers, hidden)."""
    means = [torch.stack([layer[row, a:b].float().mean(0) for a, b in spans]).cpu() for layer in states]
    return torch.stack(means, 1)


@torch.inference_mode()
def capture(
    model: LoadedModel, reads: Sequence[Read], advance: Callable[[float], None] = lambda _: None
) -> dict[str, Tensor]:
    """Each read's (layers, hidden), by key. `advance` hears of each finished read."""
    rows: dict[str, Tensor] = {}
    for group in by_prefix(reads):
        (_on_shared_prefix if model.shares_prefixes else _on_whole_prompts)(model, group, rows)
        advance(len(group))
    return rows


def _span_sums(model: LoadedModel, spans: Sequence[Span], forward: Callable[[], object]) -> Tensor:
    """(spans, layers, hidden) over the packed tokens of one forward pass."""
    sizes = torch.tensor([stop - start for start, stop in spans])
    members = torch.cat([torch.arange(*span) for span in spans]).to(model.device)
    offsets = (sizes.cumsum(0) - sizes).to(model.device)
    sums: list[Tensor] = []

    def pool(states: Tensor) -> None:
        where = states.device
        bags = torch.nn.functional.embedding_bag(members.to(where), states[0].float(), offsets.to(where), mode="sum")
        sums.append(bags.to(model.device))

    with model.watching(pool):
        forward()
    return torch.stack(sums, 1).cpu()


def _on_shared_prefix(model: LoadedModel, reads: list[Read], rows: dict[str, Tensor]) -> None:
    tokens, length = reads[0].prefix, len(reads[0].prefix)
    prefix = Prefix(length)
    spans = sorted({(read.start, min(read.stop, length)) for read in reads if read.start < length})
    early: dict[Span, Tensor] = {}
    if length and not reads[0].masked:
        spans = spans or [(0, 1)]
        early = dict(zip(spans, _span_sums(model, spans, lambda: prefix.states.extend(model.prefix(tokens).states))))

    def finish(read: Read, late: Tensor | int) -> None:
        total = early.get((read.start, min(read.stop, length)), 0) + late
        rows[read.key] = torch.as_tensor(total) / (read.stop - read.start)

    def run(batch: Sequence[Pass]) -> None:
        wanted, offset = [], -length
        for one in batch:
            wanted += [(read, (max(read.start, length) + offset, read.stop + offset)) for read in one.reads]
            offset += len(one.tail)
        forward = partial(model.prefill, prefix, [one.tail for one in batch])
        for (read, _), total in zip(wanted, _span_sums(model, [span for _, span in wanted], forward)):
            finish(read, total)

    for read in reads:
        if read.in_prefix:
            finish(read, 0)
    passes = sorted(passes_for(read for read in reads if not read.in_prefix), key=lambda one: -len(one.tail))
    # A sequence's transient copy of one layer's prefix keys is small beside a token's activations.
    model.in_batches(passes, lambda one: len(one.tail) + length / 32, run)


def _on_whole_prompts(model: LoadedModel, reads: list[Read], rows: dict[str, Tensor]) -> None:
    """For architectures whose attention or state cannot be shared."""
    prefix, hidden = reads[0].prefix, len(reads[0].prefix) * reads[0].masked
    passes = sorted(passes_for(read for read in reads if not read.in_prefix), key=lambda one: -len(one.tail))
    if alone := [read for read in reads if read.in_prefix]:
        passes.append(Pass((), alone))

    def run(batch: Sequence[Pass]) -> None:
        states = model.plain([prefix + one.tail for one in batch], hidden)
        for row, one in enumerate(batch):
            means = span_means(states, [(read.start, read.stop) for read in one.reads], row)
            rows.update(zip((read.key for read in one.reads), means))

    model.in_batches(passes, lambda one: len(prefix) + len(one.tail), run)
