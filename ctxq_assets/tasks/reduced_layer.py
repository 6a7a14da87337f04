"""One layer's principal components, which its fits and its nulls share while it is in memory."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from ctxq_assets.readout.arms import Arm, Selection
from ctxq_assets.readout.fold import training_sets
from ctxq_assets.readout.reduction import PartRows, reduce_feature
from ctxq_assets.readout.scores import Readout, reduce_targets
from ctxq_assets.readout.splits import Fold, Split
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.joint import Joint

Request = tuple[Sequence[Fold], Mapping[str, Arm], Selection]


class ReducedLayer:
    """It serves any joints of one footing, and computes nothing twice.

    The components are not stored: they would take several times the room of the activations themselves.
    """

    def __init__(self, layer: int) -> None:
        self.layer = layer
        self.targets: dict[str, Tensor] = {}  # by the key of the training set
        self.ambient: dict[str, np.ndarray] = {}  # by regime: each tested cell's unreduced error of the training mean
        self.parts: dict[str, dict[str, Tensor]] = {}
        self._splits: dict[str, set[tuple[str, ...]]] = {}

    def target_rows(self, joint: Joint) -> PartRows:
        return PartRows(joint.values(TARGET, self.layer), joint.layout, joint.fit.rank, standardise=False)

    def reduce_targets(self, rows: PartRows, regimes: Sequence[str]) -> None:
        for regime in regimes:
            coordinates, self.ambient[regime] = reduce_targets(rows, rows.layout.folds(regime))
            self.targets |= coordinates

    def reduce_parts(self, joint: Joint, requests: Sequence[Request]) -> None:
        """Loads each part once, and reduces it for all of these read-outs."""
        wanted: dict[str, list[Split]] = {}
        for request in requests:
            for part, splits in training_sets(joint.layout, *request).items():
                wanted.setdefault(part, []).extend(splits)
        for part, splits in wanted.items():
            keys = {(split.train.key, *(test.key for test in split.test)) for split in splits}
            if not keys <= self._splits.get(part, set()):
                self.parts[part] = reduce_feature(joint.values(part, self.layer), joint.layout, joint.fit.rank, splits)
                self._splits[part] = keys

    def readout(self, joint: Joint, request: Request) -> Readout:
        folds, arms, selection = request
        return Readout(joint.layout, list(folds), self.targets, self.parts, arms, selection)
