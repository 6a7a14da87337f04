"""Spare most draws of a large grid the costliest part of `nested`: the parts' products on the inner splits.

Those products only choose a penalty. A rough version, from a per-cell part's context and query means and the targets'
first components, usually shows the winner by far. A draw in which it does not is solved in full.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ctxq_assets.readout.arms import Design
from ctxq_assets.readout.ridge import lowest

SAMPLE = 32  # draws that are solved both ways, to learn how far the rough errors stray
LEAD = 7  # the winner's least lead over every other penalty, in standard deviations of that straying
FEWEST_DRAWS = 8 * SAMPLE  # with fewer, the sample costs more than it saves
MOST_UNSETTLED = 0.35  # likewise, if so large a share of the sample would be solved twice

Errors = Mapping[Design, Tensor]  # the pooled error on the inner splits: (folds, draws, penalties)


@dataclass(frozen=True)
class Screen:
    """What one sample of draws showed of each design's rough errors."""

    bias: dict[Design, Tensor]  # what they lack on average: (folds, 1, penalties)
    doubt: dict[Design, Tensor]  # the lead that one penalty needs over another: (folds, penalties, penalties)

    @classmethod
    def of(cls, exact: Errors, rough: Errors) -> Screen:
        misses = {design: exact[design] - rough[design] for design in rough}
        return cls(
            bias={design: miss.mean(1, keepdim=True) for design, miss in misses.items()},
            doubt={design: LEAD * (miss[..., None] - miss[..., None, :]).std(1) for design, miss in misses.items()},
        )

    def choose(self, rough: Errors) -> tuple[dict[Design, Tensor], Tensor]:
        """Returns the index of each design's penalty, (folds, draws), and which draws have no choice in doubt."""
        choices, settled = {}, []
        for design, doubt in self.doubt.items():
            errors = rough[design] + self.bias[design]
            choices[design] = lowest(errors)
            leads = errors - errors.amin(2, keepdim=True)
            settled.append((leads >= doubt.take_along_dim(choices[design][..., None], 1)).all(2))
        return choices, torch.cat(settled).all(0)
