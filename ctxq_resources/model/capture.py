"""Span means at every layer, pooled on the device in float32."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ctxq_resources.model.attention import Prefix
from ctxq_resources.model.loaded import LoadedModel, Way
from ctxq_resources.model.reads import Pass, Read, Span, by_prefix, passes_for

PREFIX_TOKENS_PER_BATCH_TOKEN = 32  # a sequence's passing copy of one layer's prefix keys is small


@torch.inference_mode()
def capture(
    model: LoadedModel, reads: Sequence[Read], way: Way, advance: Callable[[float], None] | None = None
) -> dict[str, Tensor]:
    """Return each read's (layers, hidden) row, by key. `advance` hears how many more reads are finished."""
    rows: dict[str, Tensor] = {}
    for group in by_prefix(reads):
        for band in model.by_band(group, way):
            first = band[0]
            prefix_serves = first.masked or model.band(len(first.prefix), way) == model.band(first.length, way)
            if way is Way.SHARED and prefix_serves:
                rows |= _on_shared_prefix(model, band)
            else:
                rows |= _on_whole_prompts(model, band, way)
        if advance:
            advance(len(group))
    return rows


def _span_sums(model: LoadedModel, spans: Sequence[Span], forward: Callable[[], object]) -> Tensor:
    """Return (spans, layers, hidden) sums over the tokens of one forward pass, which are counted end to end."""
    sizes = torch.tensor([stop - start for start, stop in spans])
    members = torch.cat([torch.arange(*span) for span in spans]).to(model.device)
    offsets = (sizes.cumsum(0) - sizes).to(model.device)
    sums: list[Tensor] = []

    def pool(states: Tensor) -> None:
        tokens, device = states.flatten(0, 1).float(), states.device
        bags = torch.nn.functional.embedding_bag(members.to(device), tokens, offsets.to(device), mode="sum")
        sums.append(bags.to(model.device))

    with model.watching(pool):
        forward()
    return torch.stack(sums, 1).cpu()


def _longest_first(reads: Sequence[Read]) -> list[Pass]:
    return sorted(passes_for(read for read in reads if not read.in_prefix), key=lambda one: -len(one.tail))


def _on_shared_prefix(model: LoadedModel, reads: list[Read]) -> dict[str, Tensor]:
    """Compute the prefix once. A span that begins in it is summed in two pieces."""
    tokens, length = reads[0].prefix, len(reads[0].prefix)
    prefix = Prefix(length)
    early: dict[Span, Tensor] = {}
    if length and not reads[0].masked:
        spans = sorted({(read.start, min(read.stop, length)) for read in reads if read.start < length}) or [(0, 1)]
        early = dict(zip(spans, _span_sums(model, spans, lambda: prefix.states.extend(model.prefix(tokens).states))))
    rows = {read.key: early[read.start, read.stop] / (read.stop - read.start) for read in reads if read.in_prefix}

    def run(batch: Sequence[Pass]) -> None:
        served: list[Read] = []
        spans: list[Span] = []
        offset = -length
        for one in batch:
            served += one.reads
            spans += [(max(read.start, length) + offset, read.stop + offset) for read in one.reads]
            offset += len(one.tail)
        sums = _span_sums(model, spans, partial(model.prefill, prefix, [one.tail for one in batch]))
        for read, total in zip(served, sums):
            rows[read.key] = (total + early.get((read.start, length), 0)) / (read.stop - read.start)

    model.in_batches(_longest_first(reads), lambda one: len(one.tail) + length / PREFIX_TOKENS_PER_BATCH_TOKEN, run)
    return rows


def _on_whole_prompts(model: LoadedModel, reads: list[Read], way: Way) -> dict[str, Tensor]:
    prefix = reads[0].prefix
    passes = _longest_first(reads)
    if of_prefix := [read for read in reads if read.in_prefix]:
        passes.append(Pass((), of_prefix))
    rows: dict[str, Tensor] = {}

    def run(batch: Sequence[Pass]) -> None:
        longest = len(prefix) + len(batch[0].tail)
        served = [(read, index * longest) for index, one in enumerate(batch) for read in one.reads]
        spans = [(read.start + offset, read.stop + offset) for read, offset in served]
        sums = _span_sums(model, spans, partial(model.padded, [prefix + one.tail for one in batch], reads[0].hidden))
        for (read, _), total in zip(served, sums):
            rows[read.key] = total / (read.stop - read.start)

    if way is Way.ALONE:
        for one in passes:
            run([one])
    else:
        model.in_batches(passes, lambda one: len(prefix) + len(one.tail), run)
    return rows
