"""Capture rows, and compare a sample of them with the reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ctxq_resources.likeness import NOISE, any_nearer, cosines, distances, off_by_a_layer, off_by_a_token
from ctxq_resources.model.capture import capture
from ctxq_resources.model.loaded import LoadedModel, Way
from ctxq_resources.model.overflow import overflow
from ctxq_resources.model.reads import Pass, Read, Span, by_prefix, passes_for
from ctxq_resources.model.scores import RowScore

FLOAT32_ERROR = 1e-3
SHIFTS = ((-1, -1), (1, 1), (-1, 0), (1, 0), (0, -1), (0, 1))  # of a span's start and its stop


@dataclass(frozen=True)
class Captured:
    reads: Sequence[Read]
    rows: dict[str, Tensor]  # (layers, hidden), by the read's key
    way: Way
    scores: list[RowScore] = field(default_factory=list)
    witnesses: dict[str, Tensor] = field(default_factory=dict)  # the reference's last token of each sampled prompt

    @property
    def failed(self) -> bool:
        return any(score.failed for score in self.scores)


def checked_capture(
    model: LoadedModel, reads: Sequence[Read], advance: Callable[[float], None] = lambda _: None
) -> Captured:
    """Capture in the fastest way whose rows pass. If none does, the scores of the plainest say what is wrong."""

    def attempt(way: Way) -> Captured:
        return scored_capture(model, reads, way, advance if way is model.ways[0] else None)

    return model.fastest_sound(attempt, lambda captured: captured.failed)


def scored_capture(
    model: LoadedModel,
    reads: Sequence[Read],
    way: Way,
    advance: Callable[[float], None] | None = None,
    pooled: Mapping[str, Tensor] | None = None,
) -> Captured:
    """Capture in one way, and score the rows. Those that generation has `pooled` are scored like any other."""
    rows = capture(model, reads, way, advance, pooled)
    if not all(row.sum().isfinite() for row in rows.values()):
        raise overflow(model.dtype)
    return audit(model, reads, rows, way)


@torch.inference_mode()
def audit(model: LoadedModel, reads: Sequence[Read], rows: dict[str, Tensor], way: Way) -> Captured:
    """Score a sample that touches every context and part, and holds the longest sequence."""
    captured = Captured(reads, rows, way)
    groups = by_prefix(reads)
    longest = max(reads, key=lambda read: read.length)
    for group in groups:
        prefix, hidden = group[0].prefix, group[0].hidden
        for one in _sample(model, group, way, longest, only_group=len(groups) == 1):
            tokens = prefix + one.tail
            layers = model.reference.layers(tokens, hidden)
            captured.scores.extend(_score(read, layers, group, rows, model.exact) for read in one.reads)
            suffix = one.reads[0].suffix
            end = len(prefix) + len(suffix)
            if model.band(end, way) == model.band(len(tokens), way) and end <= len(tokens):
                last = Read("", prefix, suffix, end - 1, end, masked=group[0].masked)
                captured.witnesses[last.key] = span_means(layers, [(end - 1, end)])[0]
    return captured


def span_means(layers: Sequence[Tensor], spans: Sequence[Span]) -> Tensor:
    """Return (spans, layers, hidden) from the reference's layers."""
    means = [torch.stack([layer[start:stop].float().mean(0) for start, stop in spans]).cpu() for layer in layers]
    return torch.stack(means, 1)


def _sample(model: LoadedModel, reads: list[Read], way: Way, longest: Read, only_group: bool) -> Iterator[Pass]:
    """Choose few passes that touch every part after one prefix. Hashes order them, as a seeded draw would."""
    passes = [one for band in model.by_band(reads, way) for one in _passes(model, band, way)]

    def holds_longest(one: Pass) -> bool:
        return any(read is longest for read in one.reads)

    def rank(one: Pass) -> tuple[bool, int, str]:
        # The longest pass leads its batch, so it would miss a fault in the offsets: it never stands in for all.
        return only_group or not holds_longest(one), -len(one.reads), min(read.key for read in one.reads)

    untouched = {read.group for read in reads}
    for one in sorted(passes, key=rank):
        touched = untouched & {read.group for read in one.reads}
        if touched or holds_longest(one):
            yield one
            untouched -= touched


def _passes(model: LoadedModel, reads: list[Read], way: Way) -> list[Pass]:
    """Plan the reference's passes for one band. A context is read inside a whole prompt, where that is the same."""
    of_prefix = [read for read in reads if read.in_prefix]
    passes = passes_for(read for read in reads if not read.in_prefix)
    if passes:
        min(passes, key=lambda one: (-len(one.reads), min(read.key for read in one.reads))).reads.extend(of_prefix)
        return passes
    prefix, suffix = reads[0].prefix, reads[0].suffix
    same_band = model.band(len(prefix), way) == model.band(len(prefix) + len(suffix), way)
    return [Pass(suffix if same_band else (), of_prefix)]


def _score(read: Read, layers: list[Tensor], group: list[Read], rows: Mapping[str, Tensor], exact: bool) -> RowScore:
    shifted = [(read.start + first, read.stop + last) for first, last in SHIFTS]
    possible = [(start, stop) for start, stop in shifted if read.hidden <= start < stop <= len(layers[0])]
    means = span_means(layers, [(read.start, read.stop), *possible]).numpy()
    row = rows[read.key].numpy()
    if row.shape != means[0].shape:
        return RowScore(read.group, read.key, -1.0, f"has the shape {row.shape}, and the model's is {means[0].shape}")
    others = [rows[other.key].numpy() for other in group if other.group == read.group and other.key != read.key]
    fault = _fault(row, means[0], means[1:], others, exact)
    return RowScore(read.group, read.key, float(cosines(row, means[0]).min()), fault)


def _fault(
    row: np.ndarray, plain: np.ndarray, shifted: np.ndarray, others: list[np.ndarray], exact: bool
) -> str | None:
    """Cosines forgive much, so also ask whether the row is nearer to a likely mistake than to the truth."""
    error = distances(row, plain)
    if error.max() < FLOAT32_ERROR / 10:
        return None
    if off_by_a_token(row, plain, shifted):
        return "matches a span that is off by one token"
    if off_by_a_layer(row, plain):
        return "matches a neighbouring layer"
    if (exact or np.median(error) > NOISE) and any(any_nearer(distances(other, plain), error) for other in others):
        return "is further from its plain forward than another cell's row is"
    if exact and error.max() > FLOAT32_ERROR:
        return f"differs from its plain forward by {error.max():.1e}, relative"
    return None
