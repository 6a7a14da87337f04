"""One round's stored fits and nulls on one genre."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ctxq_assets.stats import Resampler, p_value, skill
from ctxq_assets.study.schema import ArmSpec
from ctxq_assets.study.specs import FitSpec
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_assets.tasks.readout_order import regimes_of
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Manifest

Rows = list[dict[str, Any]]
WHOLE_PROMPT_PARTS = {"full", "qry_mix"}


def layer_role(kind: str, layer: int) -> str:
    """Names one layer's file in a manifest of fits or nulls."""
    return f"{kind} {layer}"


@dataclass(frozen=True)
class Fits:
    """It reads a revision of the fits by that revision's own settings, whichever release made it."""

    store: Store
    grid: PromptGrid
    manifest: Manifest

    @cached_property
    def spec(self) -> FitSpec:
        return FitSpec(**self.manifest.recipe.settings)

    @cached_property
    def arms(self) -> dict[str, ArmSpec]:
        """Returns the arms that were fitted, in the order of the stored arrays."""
        return {name: arm for name, arm in self.spec.arms if not self.grid.left_out.keys() & arm.parts}

    @cached_property
    def layers(self) -> list[int]:
        return [layer for layer in range(self.grid.model.layers) if layer_role("scores", layer) in self.manifest.files]

    @property
    def headline(self) -> int:
        return self.manifest.info["headline_layer"]

    @property
    def regimes(self) -> list[str]:
        return regimes_of(self.spec)

    @property
    def regime(self) -> str:
        """Names the headline regime."""
        return self.regimes[0]

    def array(self, layer: int, name: str) -> np.ndarray:
        return self.store.tensor(self.manifest.files[layer_role("scores", layer)], name)

    def errors(self, layer: int, regime: str | None = None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns each arm's squared error by cell, and that of the training mean."""
        residual, total = (self.array(layer, f"{regime or self.regime}/{name}") for name in ("ss_res", "ss_tot"))
        return dict(zip(self.arms, residual)), total

    def ceiling(self, layer: int, arm: str) -> float | None:
        """Returns the in-sample share of the variance that an arm's parts could know of. A transfer test has none."""
        parts = set(self.arms[arm].parts)
        if parts & WHOLE_PROMPT_PARTS or self.regime == "transfer":
            return None
        context, query, _ = self.array(layer, "shares")[0]
        ceiling = 0.0
        if "ctx" in parts:
            ceiling += context
        if parts - {"ctx"}:
            ceiling += query
        return float(ceiling)

    def drawn(self, nulls: Manifest) -> np.ndarray:
        """Returns the skills of these fits' permuted draws: (layers, arms, draws)."""
        return np.stack([self.store.tensor(nulls.files[layer_role("null", layer)], "skill") for layer in self.layers])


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
        """Returns the permuted draws' skills, by layer and arm."""
        return {layer: dict(zip(self.arms, draws)) for layer, draws in zip(self.layers, self.drawn(self.nulls))}

    @cached_property
    def skills(self) -> dict[int, dict[str, float]]:
        """Returns the skills in the headline regime, by layer and arm."""
        errors = ((layer, *self.errors(layer)) for layer in self.layers)
        return {layer: {arm: skill(cells, total) for arm, cells in by_arm.items()} for layer, by_arm, total in errors}

    def p_value(self, layer: int, arm: str) -> float:
        return p_value(self.skills[layer][arm], self.draws[layer][arm])

    @cached_property
    def best_whole_prompt(self) -> float | None:
        arms = [arm for arm, spec in self.arms.items() if WHOLE_PROMPT_PARTS & set(spec.parts)]
        return max((by_arm[arm] for by_arm in self.skills.values() for arm in arms), default=None)

    def by_family(self, gain: np.ndarray, total: np.ndarray) -> list[tuple[str, float]]:
        sums = zip(self.resampler.families.tolist(), self.resampler.by_family(gain), self.resampler.by_family(total))
        return [(family, float(top / bottom)) for family, top, bottom in sums if bottom]
