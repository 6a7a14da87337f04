"""Compare a sample of captured rows with plain, unbatched forward passes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_resources.likeness import NOISE, any_nearer, cosines, distances, off_by_a_layer
from ctxq_resources.model.capture import span_means
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.reads import Pass, Read, by_prefix, passes_for

FLOAT32_ERROR = 1e-3
SHIFTS = ((-1, -1), (1, 1), (-1, 0), (1, 0), (0, -1), (0, 1))


@dataclass(frozen=True)
class Audit:
    scores: list[dict[str, object]]  # group, key, cosine and fault of each sampled row
    witnesses: dict[str, Tensor]  # each sampled prompt's last token, by the key of that read


def _sample(reads: list[Read]) -> Iterator[Pass]:
    """The fewest passes that touch every group after one prefix. Hashes order them, as a seeded draw would."""
    early = [read for read in reads if read.in_prefix]
    passes = passes_for(read for read in reads if not read.in_prefix) or [Pass(early[0].suffix, [])]
    untouched = {read.group for read in reads}
    for one in sorted(passes, key=lambda one: (-len(one.reads), min((r.key for r in one.reads), default=""))):
        if touched := untouched & {read.group for read in one.reads + early}:
            yield Pass(one.tail, one.reads + early)
            untouched, early = untouched - touched, []


@torch.inference_mode()
def audit(model: LoadedModel, reads: Sequence[Read], rows: Mapping[str, Tensor]) -> Audit:
    result = Audit([], {})
    for group in by_prefix(reads):
        prefix, first = group[0].prefix, len(group[0].prefix) * group[0].masked
        for one in _sample(group):
            states, end = model.plain([prefix + one.tail], first), len(prefix) + len(one.tail)
            for read in one.reads:
                shifted = [(read.start + a, read.stop + b) for a, b in SHIFTS]
                spans = [(read.start, read.stop), *((a, b) for a, b in shifted if first <= a < b <= end)]
                row, means = rows[read.key].numpy(), span_means(states, spans).numpy()
                others = [
                    rows[other.key].numpy() for other in group if other.group == read.group and other.key != read.key
                ]
                fault = _fault(row, means[0], means[1:], others, model.exact)
                cosine = float(cosines(row, means[0]).min())
                result.scores.append({"group": read.group, "key": read.key, "cosine": cosine, "fault": fault})
            suffix = one.reads[0].suffix
            last = Read("", prefix, suffix, len(prefix + suffix) - 1, len(prefix + suffix), masked=bool(first))
            result.witnesses[last.key] = span_means(states, [(last.start, last.stop)])[0]
    return result


def _fault(
    row: np.ndarray, plain: np.ndarray, shifted: np.ndarray, others: list[np.ndarray], exact: bool
) -> str | None:
    """Cosines forgive much, so also ask whether the row is nearer to a likely mistake than to the truth."""
    if not np.isfinite(row).all():
        return "is not finite"
    error = distances(row, plain)
    if error.max() < FLOAT32_ERROR / 10:
        return None
    if any_nearer(distances(shifted, row), error):
        return "matches a span that is off by one token"
    if off_by_a_layer(row, plain):
        return "matches a neighbouring layer"
    if (exact or np.median(error) > NOISE) and any(any_nearer(distances(other, plain), error) for other in others):
        return "is further from its plain forward than another cell's row is"
    if exact and error.max() > FLOAT32_ERROR:
        return f"differs from its plain forward by {error.max():.1e}, relative"
    return None
