"""What the read-out is asked to do for one round and genre, and where its layers are kept. It needs no torch."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from ctxq_resources.store.files import Store
from ctxq_resources.store.shards import Shelf

FIT_VERSION = NULL_VERSION = 1
FIXED_PENALTY = 1000.0  # the fixed rule of the selection refit


@dataclass(frozen=True)
class Surface:
    """All that rounds must share in order to share work. In a transfer test, lists hold two genres' packs."""

    targets: list[str]
    families: list[str]
    folds: list[int]
    rank: int
    selection: str | float
    default_context: int | None

    @property
    def regimes(self) -> list[str]:
        """The headline regime first."""
        return ["transfer"] if self.targets[1:] else ["both_unseen", "unseen_family", "unseen_query"]


@dataclass(frozen=True)
class ReadoutOrder:
    surface: Surface
    parts: dict[str, list[str]]  # each one's packs
    arms: dict[str, dict[str, Any]]  # parts, and whether they are blended
    layers: list[int]
    headline: int
    draws: int = 0  # of the null; none for the fits alone
    seed: int = 0

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "ReadoutOrder":
        return replace(cls(**fields), surface=Surface(**fields["surface"]))

    def _shelf(self, store: Store, kind: str, *settings: Any) -> Shelf:
        return Shelf(store, kind, FIT_VERSION, asdict(self.surface), self.parts, list(self.arms.items()), *settings)

    def fits(self, store: Store) -> Shelf:
        return self._shelf(store, "fits")

    def rules(self, store: Store) -> Shelf:
        return self._shelf(store, "rules")

    def nulls(self, store: Store) -> Shelf:
        return self._shelf(store, "nulls", NULL_VERSION, self.draws, self.seed)

    def unfitted(self, store: Store) -> set[int]:
        done = self.fits(store).whole()
        refitted = str(self.headline) in self.rules(store).whole()
        return {layer for layer in self.layers if str(layer) not in done or (layer == self.headline and not refitted)}

    def undrawn(self, store: Store) -> set[int]:
        done = self.nulls(store).whole()
        return {layer for layer in self.layers if self.draws and str(layer) not in done}
