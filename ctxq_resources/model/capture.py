"""Pass known tokens through the model, for the mean of each read's span at every layer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from ctxq_resources.model.attention import Prefix
from ctxq_resources.model.loaded import LoadedModel, Way
from ctxq_resources.model.pooling import SharedStart, common_start, shared_starts, span_sums
from ctxq_resources.model.reads import Pass, Read, by_prefix, passes_for

PREFIX_TOKENS_PER_BATCH_TOKEN = 32  # a sequence's passing copy of one layer's prefix keys is small


@torch.inference_mode()
def capture(
    model: LoadedModel,
    reads: Sequence[Read],
    way: Way,
    advance: Callable[[float], None] | None = None,
    pooled: Mapping[str, Tensor] | None = None,
) -> dict[str, Tensor]:
    """Return each read's (layers, hidden) row, by key. `advance` hears how many more reads are finished.

    A row that generation has `pooled` already takes no pass.
    """
    rows = {read.key: pooled[read.key] for read in reads if pooled and read.key in pooled}
    for group in by_prefix([read for read in reads if read.key not in rows]):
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


def _longest_first(reads: Sequence[Read]) -> list[Pass]:
    return sorted(passes_for(read for read in reads if not read.in_prefix), key=lambda one: -len(one.tail))


def _on_shared_prefix(model: LoadedModel, reads: list[Read]) -> dict[str, Tensor]:
    """Compute the prefix once, together with whatever every query begins with."""
    prefix, masked, passes = reads[0].prefix, reads[0].masked, _longest_first(reads)
    # Where no prefix is computed, those few tokens are not worth a pass of their own.
    lead = common_start(one.tail for one in passes) if prefix and not masked else ()
    rows: dict[str, Tensor] = {}
    if masked:
        start = SharedStart(model, Prefix(len(prefix)), rows)
    else:
        (start,) = shared_starts(model, [Pass(prefix + lead, reads)], rows)

    def run(batch: Sequence[Pass]) -> None:
        start.follow(batch)

    rests = [Pass(one.tail[len(lead) :], one.reads) for one in passes]
    model.in_batches(rests, lambda one: len(one.tail) + start.length / PREFIX_TOKENS_PER_BATCH_TOKEN, run)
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
        sums, _ = span_sums(model, spans, partial(model.padded, [prefix + one.tail for one in batch], reads[0].hidden))
        for (read, _), total in zip(served, sums.cpu()):
            rows[read.key] = read.mean(total)

    if way is Way.ALONE:
        for one in passes:
            run([one])
    else:
        model.in_batches(passes, lambda one: len(prefix) + len(one.tail), run)
    return rows
