"""One layer of a round's packs in memory, under the round's own names for its parts and arms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from ctxq_assets.readout.arms import Arm, Selection, parts_of
from ctxq_assets.readout.basis import Basis
from ctxq_assets.readout.direct import DirectPath
from ctxq_assets.readout.fold import training_sets
from ctxq_assets.readout.maps import FittedMap, fit_map
from ctxq_assets.readout.novelty import novelty_limit
from ctxq_assets.readout.reduction import PartRows, Reduced, coordinates_of
from ctxq_assets.readout.splits import Cells, Fold, Layout, Split
from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.joint import Joint, as_arm
from ctxq_assets.tasks.readout_order import ReadoutOrder
from ctxq_resources.store.files import Store


class OneLayer:
    """In a transfer test, each array holds the training genre's queries and then the tested genre's."""

    def __init__(self, store: Store, order: ReadoutOrder, layer: int) -> None:
        self.order, self.layer, self.joint = order, layer, Joint(store, [order])
        self.layout = self.joint.layout
        self.arms = {name: as_arm(spec.parts, spec.blend) for name, spec in order.arms.items()}
        self._features: dict[str, np.ndarray] = {}
        self._reduced: dict[tuple[str, bytes], dict[str, Reduced]] = {}

    @cached_property
    def targets(self) -> np.ndarray:
        return self.joint.values(TARGET, self.layer)

    def features(self, parts: Iterable[str]) -> dict[str, np.ndarray]:
        for part in set(parts) - self._features.keys():
            self._features[part] = self.joint.values(self.joint.name(self.order, part), self.layer)
        return {part: self._features[part] for part in parts}

    def twins(self) -> dict[str, str]:
        """Returns, for each arm, the first one that reads the very same rows, as (ii) and (iii) often do."""
        first: dict[Arm, str] = {}
        return {
            name: first.setdefault(as_arm([self.joint.name(self.order, part) for part in spec.parts], spec.blend), name)
            for name, spec in self.order.arms.items()
        }

    def whole_fold(self, layout: Layout) -> Fold:
        """Returns a fold that trains on every cell of the training genre, as a map for new prompts does."""
        train = Cells(np.arange(len(layout.family)), np.arange(len(layout.group) - layout.transfer_queries))
        regime = "both_unseen" if layout.families_with_cells >= FAMILIES_TO_HOLD_OUT else "unseen_query"
        return Fold(regime, None, None, Split(train, (train,)))

    def coordinates(
        self, layout: Layout, folds: Sequence[Fold], arms: Mapping[str, Arm], selection: Selection
    ) -> dict[str, dict[str, Tensor]]:
        """Returns each part's principal components on the training sets of these folds. None is computed twice."""
        sets = training_sets(layout, folds, arms, selection)
        return coordinates_of({part: self._reduce(part, layout, [s.train for s in sets[part]]) for part in sets})

    def basis(self, part: str, layout: Layout, train: Cells) -> Basis:
        """Returns the very basis that `coordinates` has for a training set."""
        return self._reduce(part, layout, [train])[train.key].basis

    def direct_path(self, folds: Sequence[Fold], arms: Mapping[str, Arm]) -> DirectPath:
        coordinates = self.coordinates(self.layout, folds, arms, "nested")
        return DirectPath(self.layout, self.targets, self.features(parts_of(arms.values())), coordinates)

    def fitted_map(self, name: str, direct: bool = False) -> FittedMap:
        """Fits an arm on every cell of the training genre."""
        arms, fold, fit = {name: self.arms[name]}, self.whole_fold(self.layout), self.order.fit
        features = self.features(parts_of(arms.values()))
        fitted = fit_map(self.targets, features, arms[name], self.layout, fit.rank, fit.selection, fold.split.train)
        if direct:
            fits = self.direct_path([fold], arms).fit(arms, fold.split.train, fold.regime)
            bases = {part: self.basis(part, self.layout, fold.split.train) for part in features}
            fitted = fitted.with_direct_path(fits[name], bases)
        return replace(fitted, novelty_limits={part: novelty_limit(x, self.layout) for part, x in features.items()})

    def _reduce(self, part: str, layout: Layout, sets: Sequence[Cells]) -> dict[str, Reduced]:
        known = self._reduced.setdefault((part, layout.valid.tobytes()), {})
        if missing := [Split(train, (layout.whole,)) for train in sets if train.key not in known]:
            known |= PartRows(self.features([part])[part], layout, self.order.fit.rank, standardise=True).reduce(
                missing
            )
        return known
