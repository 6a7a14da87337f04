"""Several rounds on one surface, as one read-out: they share the target basis, parts and gathered draws."""

from collections.abc import Sequence

import numpy as np

from ctxq_assets.readout.arms import Arm, Blend
from ctxq_assets.readout.arrays import side_by_side
from ctxq_assets.readout.splits import Layout
from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.readout_order import ReadoutOrder
from ctxq_assets.tasks.targets import TargetPack
from ctxq_resources.errors import CtxqError
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.packs import PackedPart, load_pack


def as_arm(parts: Sequence[str], blend: bool) -> Arm:
    return Blend((parts[0],), (parts[1],)) if blend else tuple(parts)


class Joint:
    """All of its orders have the same footing."""

    def __init__(self, store: Store, orders: Sequence[ReadoutOrder]) -> None:
        self.store, self.orders = store, orders
        self.surface, self.fit = orders[0].surface, orders[0].fit
        self.targets = [TargetPack.load(store, file) for file in self.surface.targets]
        self.packs: dict[str, Sequence[PackedPart | TargetPack]] = {TARGET: self.targets}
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
                arm = as_arm([self.name(order, part) for part in spec.parts], spec.blend)
                self.arms[repr(arm)] = arm
                names.append(repr(arm))
            self.rows.append([list(self.arms).index(name) for name in names])
        valid = [pack.valid for pack in self.targets]
        if any(cells.any(1).sum() < 2 for cells in valid):
            raise CtxqError(
                "the model's answers are empty under all contexts but one or none, so nothing can be fitted. "
                "If the model writes its reasoning first, raise `generation.max_tokens`"
            )
        surface, everywhere = self.surface, np.concatenate(valid, 1)
        self.layout = Layout.of(everywhere, surface.families, surface.folds, surface.groups, self.fit.family_folds)
        self.queries = valid[0].shape[1], valid[-1].shape[1]

    @property
    def regimes(self) -> list[str]:
        """Lists the regimes that the grid allows, the headline one first."""
        if self.layout.families_with_cells < FAMILIES_TO_HOLD_OUT:
            return ["unseen_query"]
        return ["transfer"] if self.fit.train_on else ["both_unseen", "unseen_family", "unseen_query"]

    @property
    def regimes_with_nulls(self) -> list[str]:
        return [regime for regime in self.regimes if regime != "unseen_family"]

    def name(self, order: ReadoutOrder, part: str) -> str:
        return self._names[part, *order.parts[part]]

    def values(self, name: str, layer: int) -> np.ndarray:
        first, *second = (pack.layer(self.store, layer) for pack in self.packs[name])
        return side_by_side(first, second[0], self.queries) if second else first
