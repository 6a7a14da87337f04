"""Several rounds on one surface, as one read-out: they share the target basis, parts and gathered draws."""

from collections.abc import Sequence

import numpy as np

from ctxq_assets.readout.arms import Arm, Blend
from ctxq_assets.readout.arrays import side_by_side
from ctxq_assets.readout.maps import FittedMap, fit_map
from ctxq_assets.readout.splits import Cells, Layout
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.readout_order import ReadoutOrder
from ctxq_resources.errors import CtxqError
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.packs import load_pack


def _arm(parts: list[str], blend: bool) -> Arm:
    return Blend((parts[0],), (parts[1],)) if blend else tuple(parts)


class Joint:
    def __init__(self, store: Store, orders: Sequence[ReadoutOrder]) -> None:
        self.store, self.orders, self.surface = store, orders, orders[0].surface
        self.packs = {TARGET: [load_pack(store, file)[TARGET] for file in self.surface.targets]}
        self._names: dict[tuple[str, ...], str] = {}
        self.arms: dict[str, Arm] = {}
        self.rows: list[list[int]] = []  # by order: where its arms are among all
        for order in orders:
            for part, files in order.parts.items():
                packs = [load_pack(store, file)[part] for file in files]
                # Two parts can be the very same reads, as (ii) and (iii) often are. They are then fitted once.
                name = self._names[part, *files] = digest(files, [pack.keys for pack in packs])
                self.packs.setdefault(name, packs)
            names = []
            for spec in order.arms.values():
                arm = _arm([self.name(order, part) for part in spec["parts"]], spec["blend"])
                self.arms[repr(arm)] = arm
                names.append(repr(arm))
            self.rows.append([list(self.arms).index(name) for name in names])
        valid = [pack.valid for pack in self.packs[TARGET]]
        if any(len({f for f, row in zip(self.surface.families, cells) if row.any()}) < 3 for cells in valid):
            raise CtxqError("the model's answers are empty in all but two families or fewer, so nothing can be fitted")
        self.layout = Layout.of(np.concatenate(valid, 1), self.surface.families, self.surface.folds)
        self.queries = valid[0].shape[1], valid[-1].shape[1]

    def name(self, order: ReadoutOrder, part: str) -> str:
        return self._names[part, *order.parts[part]]

    def values(self, name: str, layer: int) -> np.ndarray:
        first, *second = (pack.layer(self.store, layer) for pack in self.packs[name])
        return side_by_side(first, second[0], self.queries) if second else first

    def fitted_map(self, name: str, layer: int) -> FittedMap:
        """Of the first order's arm, on every cell of the training genre."""
        order, surface = self.orders[0], self.surface
        features = {part: self.values(self.name(order, part), layer) for part in order.arms[name]["parts"]}
        train = Cells(np.arange(len(surface.families)), np.arange(len(surface.folds)))
        arm = _arm(**order.arms[name])
        return fit_map(self.values(TARGET, layer), features, arm, self.layout, surface.rank, surface.selection, train)
