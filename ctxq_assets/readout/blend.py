"""The two weights of a blend, from how its parts' predictions overlap on cells that they were not fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ctxq_assets.readout.arms import Blend, Design
from ctxq_assets.readout.solver import Solution, SplitRidges

MOST_FOR_THE_WEAKER = 0.5
COLLINEAR = 2e-10  # two predictions whose correlation is this near to 1 or -1 count as one


@dataclass(frozen=True)
class Overlaps:
    """Inner products of two centred predictions on one split's test cells, in float64."""

    gram: Tensor  # with each other: (..., 2, 2)
    cross: Tensor  # with the targets: (..., 2)

    def excess(self, weights: Tensor) -> Tensor:
        """Returns the blend's error less the training mean's. `weights` is (..., 2)."""
        return (weights * ((self.gram @ weights[..., None])[..., 0] - 2 * self.cross)).sum(-1)


def overlaps(split: SplitRidges, solution: Solution, blend: Blend, choices: Mapping[Design, Tensor]) -> Overlaps:
    """`choices` has the index of each design's penalty: (folds, draws)."""
    pair = blend.first, blend.second
    sizes, cross, weights = [], [], []
    for design in pair:
        moments, choice = solution.moments[design], choices[design]
        sizes.append(moments.size.gather(2, choice[..., None]))
        cross.append(moments.agreement.gather(2, choice[..., None]))
        weights.append(split.ridges[design].weights(moments, choice))
    turned = split.test_gram(*pair) @ weights[1].flatten(2)
    between = turned.view_as(weights[0]).mul_(weights[0]).sum(1).sum(2, keepdim=True)
    gram = torch.cat([sizes[0], between, between, sizes[1]], 2).unflatten(2, (2, 2))
    return Overlaps(gram.double(), torch.cat(cross, 2).double())


def free_weights(split: Overlaps) -> Tensor:
    """Returns the least-squares weights, (..., 2), as the original study fits them."""
    # Scaled first, since one prediction can be shrunk a millionfold more than the other.
    sizes = split.gram.diagonal(dim1=-2, dim2=-1)
    scale = torch.where(sizes > 0, sizes.rsqrt(), 0)
    correlation = split.gram[..., 0, 1] * scale.prod(-1)
    # Every 2 x 2 correlation matrix has these eigenvectors, so no draw needs an eigendecomposition.
    axes = scale.new_tensor([[1, 1], [1, -1]]) * 0.5**0.5
    squares = torch.stack([1 + correlation, 1 - correlation], -1)
    along = torch.where(squares > COLLINEAR, (scale * split.cross) @ axes / squares, 0)
    return scale * (along @ axes)


def cautious_weights(splits: Sequence[Overlaps]) -> Tensor:
    """Returns bounded weights, (..., 2), from the pooled inner splits.

    The part with the lower pooled error is weighted first, and the other is fitted to what that leaves. A few inner
    families cannot show how badly a part may do on the next one, so each weight errs towards zero, and the weaker
    part's is at most a half. That keeps three quarters of what a good part adds, and a quarter of a useless one's harm.
    """
    gram, cross = torch.stack([s.gram for s in splits]), torch.stack([s.cross for s in splits])
    sizes = gram.diagonal(dim1=-2, dim2=-1)  # like `cross`, (splits, ..., 2)
    gains = (2 * cross - sizes).sum(0)
    swapped = gains[..., 1:] > gains[..., :1]
    sizes, cross = (torch.where(swapped, values.flip(-1), values) for values in (sizes, cross))
    better = _cautious_slope(cross[..., 0], sizes[..., 0])
    weaker = _cautious_slope(cross[..., 1] - better * gram[..., 0, 1], sizes[..., 1]).clamp(max=MOST_FOR_THE_WEAKER)
    weights = torch.stack([better, weaker], -1)
    return torch.where(swapped, weights.flip(-1), weights)


def _cautious_slope(cross: Tensor, size: Tensor) -> Tensor:
    """Returns the mean of the pooled least-squares weight and the lowest of any one split, each within 0 to 1."""
    pooled = (cross.sum(0) / size.sum(0)).nan_to_num(0).clamp(0, 1)
    lowest = (cross / size).nan_to_num(0).clamp(0, 1).amin(0)
    return (pooled + lowest) / 2
