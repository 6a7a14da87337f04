"""The direct path: beside the ridge, each part's own activation is added to the prediction, times a gain.

Features and targets lie in the same residual stream, and a ridge can only predict within the span of its training
targets. With Y the centred, unreduced targets, X a part's centred activations and Z the parts' principal components,

    minimise |Y - Σ gain X - Z W|² + penalty |W|²

over W and the gains together. The gains are not penalised, and `nested` chooses the penalty on the unreduced error.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.arms import LADDER, Arm, Blend, Design, designs_of
from ctxq_assets.readout.blend import Overlaps, cautious_weights
from ctxq_assets.readout.fold import Coordinates
from ctxq_assets.readout.parallel import default_device
from ctxq_assets.readout.rectangle import Rectangle, cut
from ctxq_assets.readout.ridge import NULL_DIRECTION, lowest
from ctxq_assets.readout.splits import Cells, Layout

TARGET = ("target", "")
SINGULAR = 1e-12  # a combination of parts that the ridge leaves less of than this gets no gain


@dataclass(frozen=True)
class DirectFit:
    """One arm, fitted on one training set. All tensors are float64."""

    mean: Tensor  # of the targets: (outputs,)
    weights: dict[str, Tensor]  # by part: (its rank, outputs)
    gains: dict[str, float]  # by part
    centres: dict[str, Tensor]  # the training mean of what each part carries: (outputs,)
    penalties: dict[Design, float]

    def predict(self, coordinates: Mapping[str, Tensor], carried: Mapping[str, Tensor]) -> Tensor:
        """Returns (..., outputs) from each part's coordinates and activations. Leading axes broadcast."""
        prediction = self.mean
        for part, weights in self.weights.items():
            prediction = prediction + coordinates[part].double() @ weights
        for part, gain in self.gains.items():
            prediction = prediction + gain * (carried[part].double() - self.centres[part])
        return prediction

    def blended(self, other: Self, own_weight: float, other_weight: float) -> DirectFit:
        """Returns the weighted sum of two fits on the same training set, which share no part."""
        shares = [(self, own_weight), (other, other_weight)]
        weights = {part: share * values for fit, share in shares for part, values in fit.weights.items()}
        gains = {part: share * gain for fit, share in shares for part, gain in fit.gains.items()}
        return DirectFit(self.mean, weights, gains, self.centres | other.centres, self.penalties | other.penalties)


class DirectPath:
    """Fits arms to one grid.

    Args:
        targets: (contexts, queries, outputs), NaN at missing cells.
        carried: by part, what the path carries: (contexts or 1, queries or 1, outputs). A part that is not here has
            a ridge alone.
        coordinates: each part's principal components, on every training set and inner training set in use.
    """

    def __init__(
        self, layout: Layout, targets: np.ndarray, carried: Mapping[str, np.ndarray], coordinates: Coordinates
    ) -> None:
        def on_device(values: np.ndarray) -> Tensor:
            return torch.tensor(np.asarray(values), device=default_device()).nan_to_num_()

        self.layout, self.coordinates = layout, coordinates
        self.targets = on_device(targets)
        self.carried = {part: on_device(values) for part, values in carried.items()}

    def fit(self, arms: Mapping[str, Arm], train: Cells, regime: str) -> dict[str, DirectFit]:
        """Returns each arm's fit. Its penalty is chosen on inner splits that hold out what the regime holds out."""
        designs = designs_of(arms.values())
        inner = [(self._solve(designs, split.train), split) for split in self.layout.inner_splits(train, regime)]
        errors = {design: self.targets.new_zeros(len(LADDER), dtype=torch.float64) for design in designs}
        for ladders, split in inner:
            test = self._rectangle(split.test[0], split.train, next(iter(ladders.values())).centres)
            for design in designs:
                errors[design] += ladders[design].errors(test)
        choice = {design: int(lowest(errors[design])) for design in designs}
        plain = {design: ladder.at(choice[design]) for design, ladder in self._solve(designs, train).items()}

        fits = {}
        for name, arm in arms.items():
            if isinstance(arm, Blend):
                pair = arm.first, arm.second
                overlaps = [
                    self._overlaps([ladders[design].at(choice[design]) for design in pair], split.train, split.test[0])
                    for ladders, split in inner
                ]
                weights = cautious_weights(overlaps)[0].tolist() if overlaps else [0, 0]
                fits[name] = plain[arm.first].blended(plain[arm.second], *weights)
            else:
                fits[name] = plain[arm]
        return fits

    def predict(self, fit: DirectFit, train: Cells, cells: Cells) -> Tensor:
        """Returns a fit's predictions on a rectangle: (its contexts, its queries, outputs)."""
        coordinates = {part: cut(self.coordinates[part][train.key], cells) for part in fit.weights}
        carried = {part: cut(self.carried[part], cells) for part in fit.gains}
        return fit.predict(coordinates, carried).expand(len(cells.contexts), len(cells.queries), -1)

    def _rectangle(self, cells: Cells, train: Cells, centres: Mapping[tuple[str, str], Tensor] | None) -> Rectangle:
        arrays = {TARGET: self.targets} | {("carried", part): values for part, values in self.carried.items()}
        arrays |= {("ridge", part): by_set[train.key] for part, by_set in self.coordinates.items()}
        return Rectangle(arrays, cells, self.layout.valid, centres)

    def _solve(self, designs: list[Design], train: Cells) -> dict[Design, _Ladder]:
        rectangle = self._rectangle(train, train, None)
        return {design: _Ladder(rectangle, design, [p for p in design if p in self.carried]) for design in designs}

    def _overlaps(self, pair: list[DirectFit], train: Cells, test: Cells) -> Overlaps:
        valid = torch.from_numpy(self.layout.valid[test.index]).to(self.targets.device)
        predictions = torch.stack([(self.predict(fit, train, test) - fit.mean)[valid].flatten() for fit in pair])
        actual = (cut(self.targets, test) - pair[0].mean)[valid].flatten()
        return Overlaps((predictions @ predictions.T)[None], (predictions @ actual)[None])


class _Ladder:
    """One design on one training set, solved at every penalty in the eigenbasis of Z."""

    def __init__(self, train: Rectangle, design: Design, carrying: list[str]) -> None:
        self.design, self.carrying, self.centres = design, carrying, train.centres
        self.ridge = [("ridge", part) for part in design]
        self.wide = [TARGET, *(("carried", part) for part in carrying)]
        self.widths = [train.width(name) for name in self.ridge]
        squares, self.rotation = torch.linalg.eigh(train.products(self.ridge, self.ridge))
        real = squares > NULL_DIRECTION * squares.max()
        self.shrinkage = real / (squares + squares.new_tensor(LADDER)[:, None])  # (penalties, columns)
        self.projections = self._projections(train)
        # Inner products of Y and each X, less what the ridge takes of them: (penalties, 1 + parts, 1 + parts).
        inner = train.inner_products(self.wide)
        self.outer = _outer(self.projections, self.projections)
        left = inner - (self.outer.diagonal(dim1=2, dim2=3) @ self.shrinkage.T).permute(2, 0, 1)
        # Scaled first, since a mean that holds the attention sink is a thousand times longer than a query's.
        scale = torch.where(inner.diagonal() > 0, inner.diagonal().rsqrt(), 0)[1:]
        inverse = torch.linalg.pinv(left[:, 1:, 1:] * scale * scale[:, None], atol=SINGULAR, hermitian=True)
        self.gains = scale * (inverse @ (left[:, 1:, :1] * scale[:, None]))[..., 0]  # (penalties, parts)
        self.mixture = torch.cat([torch.ones_like(left[:, 0, :1]), -self.gains], 1)  # Y - Σ gain X

    def errors(self, test: Rectangle) -> Tensor:
        """Returns the squared error on a rectangle, at each penalty."""
        pairs = (self.mixture[:, :, None] * self.mixture[:, None]).flatten(1)  # (penalties, pairs of wide arrays)
        cross = _outer(self.projections, self._projections(test)).diagonal(dim1=2, dim2=3).flatten(0, 1)
        agreement = ((pairs @ cross) * self.shrinkage).sum(1)
        gram = self.rotation.T @ test.products(self.ridge, self.ridge) @ self.rotation
        both_shrunk = (self.shrinkage[:, :, None] * self.shrinkage[:, None]).flatten(1)
        size = ((pairs @ (self.outer * gram).flatten(2).flatten(0, 1)) * both_shrunk).sum(1)
        return pairs @ test.inner_products(self.wide).flatten() - 2 * agreement + size

    def at(self, penalty: int) -> DirectFit:
        """Returns the fit at one step of the ladder."""
        remainder = torch.einsum("a,akh->kh", self.mixture[penalty], self.projections)
        weights = self.rotation @ (self.shrinkage[penalty, :, None] * remainder)
        return DirectFit(
            mean=self.centres[TARGET],
            weights=dict(zip(self.design, weights.split(self.widths))),
            gains=dict(zip(self.carrying, self.gains[penalty].tolist())),
            centres={part: self.centres["carried", part] for part in self.carrying},
            penalties={self.design: LADDER[penalty]},
        )

    def _projections(self, cells: Rectangle) -> Tensor:
        """Returns ZᵀY and each ZᵀX, in the eigenbasis: (1 + parts, columns, outputs)."""
        return torch.stack([self.rotation.T @ cells.products(self.ridge, [name]) for name in self.wide])


def _outer(left: Tensor, right: Tensor) -> Tensor:
    """Takes two stacks of matrices, (a, k, outputs), and returns each pair's product over the outputs: (a, a, k, k)."""
    return (left.flatten(0, 1) @ right.flatten(0, 1).T).view(*left.shape[:2], *right.shape[:2]).transpose(1, 2)
