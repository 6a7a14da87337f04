"""What the read-out is asked to do for one round and genre, and where its layers are kept. It needs no torch."""

from ctxq_assets.study.schema import ArmSpec
from ctxq_assets.study.specs import FitSpec, NullSpec, Spec
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.shards import Shelf

FIXED_PENALTY = 1000.0  # the fixed rule of the selection refit


class Surface(Spec):
    """The targets and how their grid is labelled. In a transfer test, a list of packs holds two genres'."""

    targets: list[str]
    families: list[str]
    folds: list[int]  # of the queries that train
    groups: list[str]  # of all queries, those that train first
    default_context: int | None


class NullOrder(Spec):
    version: int
    spec: NullSpec


class ReadoutOrder(Spec):
    version: int  # of the fits
    fit: FitSpec
    surface: Surface
    parts: dict[str, list[str]]  # the packs of each part that the chat template can express
    layers: list[int]
    headline: int
    nulls: NullOrder | None = None

    @property
    def arms(self) -> dict[str, ArmSpec]:
        """Returns the arms whose parts are all there."""
        return {name: arm for name, arm in self.fit.arms if set(arm.parts) <= self.parts.keys()}

    @property
    def footing(self) -> str:
        """Returns a key that two orders share if they differ only in their arms and nulls, and so can share work."""
        return digest(self.surface.model_dump(), self.fit.for_any_layer | {"arms": None})

    def fit_shelf(self, store: Store) -> Shelf:
        return self._shelf(store, "fits")

    def rule_shelf(self, store: Store) -> Shelf:
        return self._shelf(store, "rules")

    def null_shelf(self, store: Store) -> Shelf:
        return self._shelf(store, "nulls", self.nulls.model_dump() if self.nulls else None)

    def unfitted(self, store: Store) -> set[int]:
        done = {int(layer) for layer in self.fit_shelf(store).whole()}
        if str(self.headline) not in self.rule_shelf(store).whole():
            done.discard(self.headline)
        return set(self.layers) - done

    def undrawn(self, store: Store) -> set[int]:
        if self.nulls is None:
            return set()
        return set(self.layers) - {int(layer) for layer in self.null_shelf(store).whole()}

    def _shelf(self, store: Store, kind: str, *more: object) -> Shelf:
        return Shelf(store, kind, self.version, self.fit.for_any_layer, self.surface.model_dump(), self.parts, *more)
