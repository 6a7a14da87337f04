"""One round's stored fits and nulls on one genre."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ctxq_assets.stats import Resampler, p_value, skill
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_assets.tasks.readout_order import ReadoutOrder
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Manifest

Rows = list[dict[str, Any]]
WHOLE_PROMPT_PARTS = {"full", "qry_mix"}


@dataclass(frozen=True)
class Fits:
    store: Store
    grid: PromptGrid
    manifest: Manifest

    @cached_property
    def order(self) -> ReadoutOrder:
        return ReadoutOrder.of(self.store.get_json(self.manifest.files["order"]))

    @property
    def arms(self) -> list[str]:
        return list(self.order.arms)

    @property
    def regime(self) -> str:
        return self.order.surface.regimes[0]

    def array(self, layer: int, name: str) -> np.ndarray:
        return self.store.tensor(self.manifest.files[f"scores {layer}"], name)

    def errors(self, layer: int, regime: str | None = None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each arm's squared error by cell, and that of the training mean."""
        residual, total = (self.array(layer, f"{regime or self.regime}/{name}") for name in ("ss_res", "ss_tot"))
        return dict(zip(self.arms, residual)), total

    def ceiling(self, layer: int, arm: str) -> float | None:
        """The in-sample share of the variance that an arm's parts could know of. A transfer test has none."""
        parts = set(self.order.arms[arm]["parts"])
        if parts & WHOLE_PROMPT_PARTS or self.regime == "transfer":
            return None
        context, query, _ = self.array(layer, "shares")[0]
        return float(context * ("ctx" in parts) + query * bool(parts - {"ctx"}))


@dataclass(frozen=True)
class Fitted(Fits):
    nulls: Manifest
    bootstrap: int
    seed: int

    @cached_property
    def resampler(self) -> Resampler:
        return Resampler(self.grid.families, self.grid.groups, self.bootstrap, self.seed)

    @cached_property
    def draws(self) -> dict[int, dict[str, np.ndarray]]:
        """By layer and arm."""
        files = {layer: self.nulls.files[f"null {layer}"] for layer in self.order.layers}
        return {layer: dict(zip(self.arms, self.store.tensor(file, "skill"))) for layer, file in files.items()}

    @cached_property
    def skills(self) -> dict[int, dict[str, float]]:
        """In the headline regime, by layer and arm."""
        errors = ((layer, *self.errors(layer)) for layer in self.order.layers)
        return {layer: {arm: skill(cells, total) for arm, cells in by_arm.items()} for layer, by_arm, total in errors}

    def p_value(self, layer: int, arm: str) -> float:
        return p_value(self.skills[layer][arm], self.draws[layer][arm])

    @cached_property
    def best_whole_prompt(self) -> float | None:
        arms = [arm for arm, spec in self.order.arms.items() if WHOLE_PROMPT_PARTS & set(spec["parts"])]
        return max((by_arm[arm] for by_arm in self.skills.values() for arm in arms), default=None)

    def by_family(self, gain: np.ndarray, total: np.ndarray) -> list[tuple[str, float]]:
        sums = zip(self.resampler.families.tolist(), self.resampler.by_family(gain), self.resampler.by_family(total))
        return [(family, float(top / bottom)) for family, top, bottom in sums if bottom]
