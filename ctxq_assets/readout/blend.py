"""The two weights of a blend, from how its parts' predictions overlap on cells that they were not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ctxq_assets.readout.arms import Blend
from ctxq_assets.readout.ridge import Moments
from ctxq_assets.readout.solver import SplitRidges

MOST_FOR_THE_WEAKER = 0.5


@dataclass(frozen=True)
class Overlaps:
    """Inner products of two centred predictions on one split's test cells, in float64."""

    gram: Tensor  # with each other: (draws, 2, 2)
    cross: Tensor  # with the targets: (draws, 2)

    def excess(self, weights: Tensor) -> Tensor:
        """Returns the blend's error less the training mean's. `weights` is (..., draws, 2)."""
        return (weights * ((self.gram @ weights[..., None])[..., 0] - 2 * self.cross)).sum(-1)


def overlaps(split: SplitRidges, moments: Sequence[Moments], blend: Blend, choices: Sequence[Tensor]) -> Overlaps:
    """`choices` has the index of the first and the second design's penalty in each draw."""
    pair = blend.first, blend.second
    weights = [split.weights(moments, design, choice) for design, choice in zip(pair, choices)]
    rows = [split.test_rows(design) for design in pair]

    def product(i: int, j: int) -> Tensor:
        turned = (rows[i].T @ rows[j]).to(weights[j]) @ weights[j].flatten(1)
        return torch.linalg.vecdot(weights[i], turned.view_as(weights[i])).sum(0)

    between = product(0, 1)
    gram = torch.stack([product(0, 0), between, between, product(1, 1)], 1).view(-1, 2, 2)
    slots = [split.slot[design] for design in pair]
    cross = [torch.linalg.vecdot(own, moments[i].test[j]).sum(0) for own, (i, j) in zip(weights, slots)]
    return Overlaps(gram.double(), torch.stack(cross, 1).double())


def free_weights(split: Overlaps) -> Tensor:
    """Returns the least-squares weights, (draws, 2), as the original study fits them."""
    # Scaled first, since one prediction can be shrunk a millionfold more than the other.
    sizes = split.gram.diagonal(dim1=1, dim2=2)
    scale = torch.where(sizes > 0, sizes.rsqrt(), 0)
    inverse = torch.linalg.pinv(split.gram * scale[:, None] * scale[..., None], rtol=1e-10, hermitian=True)
    return scale * (inverse @ (scale * split.cross)[..., None])[..., 0]


def cautious_weights(splits: Sequence[Overlaps]) -> Tensor:
    """Returns bounded weights, (draws, 2), from the pooled inner splits.

    The part with the lower pooled error is weighted first, and the other is fitted to what that leaves. A few inner
    families cannot show how badly a part may do on the next one, so each weight errs towards zero, and the weaker
    part's is at most a half. That keeps three quarters of what a good part adds, and a quarter of a useless one's harm.
    """
    gram, cross = torch.stack([s.gram for s in splits]), torch.stack([s.cross for s in splits])
    sizes = gram.diagonal(dim1=2, dim2=3)  # like `cross`, (splits, draws, 2)
    gains = (2 * cross - sizes).sum(0)
    swapped = (gains[:, 1] > gains[:, 0])[:, None]
    sizes, cross = (torch.where(swapped, values.flip(-1), values) for values in (sizes, cross))
    better = _cautious_slope(cross[..., 0], sizes[..., 0])
    weaker = _cautious_slope(cross[..., 1] - better * gram[..., 0, 1], sizes[..., 1]).clamp(max=MOST_FOR_THE_WEAKER)
    weights = torch.stack([better, weaker], 1)
    return torch.where(swapped, weights.flip(-1), weights)


def _cautious_slope(cross: Tensor, size: Tensor) -> Tensor:
    """Returns the mean of the pooled least-squares weight and the lowest of any one split, each within 0 to 1."""
    pooled = (cross.sum(0) / size.sum(0)).nan_to_num(0).clamp(0, 1)
    lowest = (cross / size).nan_to_num(0).clamp(0, 1).amin(0)
    return (pooled + lowest) / 2
