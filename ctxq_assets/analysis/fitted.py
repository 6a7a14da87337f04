"""One round's stored fits and nulls on one genre."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ctxq_assets.stats import Estimate, Resampler, p_value, skill
from ctxq_assets.study.schema import ArmSpec
from ctxq_assets.study.specs import FitSpec
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Manifest

Rows = list[dict[str, Any]]
WHOLE_PROMPT_PARTS = {"full", "qry_mix"}
NEW_QUERIES = "unseen_query"
REGIMES = ("transfer", "both_unseen", "unseen_family", NEW_QUERIES)  # the first that was fitted is the headline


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

    @cached_property
    def regimes(self) -> list[str]:
        return [regime for regime in REGIMES if self.has(f"{regime}/ss_tot")]

    @property
    def regime(self) -> str:
        """Names the headline regime."""
        return self.regimes[0]

    @property
    def holds_out_families(self) -> bool:
        return self.regime != NEW_QUERIES

    @cached_property
    def valid(self) -> np.ndarray:
        """Says which cells have a target: (contexts, queries)."""
        return self.array(self.headline, "valid")

    @cached_property
    def sampled(self) -> bool:
        """Says whether cells have several samples, from which their noise is known."""
        return self.has("sampled") and bool(self.array(self.headline, "sampled")[0])

    @cached_property
    def family_folds(self) -> np.ndarray:
        """Returns each context's family fold."""
        if self.has("family_folds"):
            return self.array(self.headline, "family_folds")
        return np.unique(self.grid.families, return_inverse=True)[1]

    @cached_property
    def footing(self) -> tuple[object, ...]:
        """Returns all that two rounds must share for their errors to be compared cell by cell."""
        targets = [read for name, read in self.manifest.recipe.inputs.items() if name.startswith("target_packs/")]
        return sorted(targets), self.spec.rank, self.layers, self.family_folds.tolist()

    @cached_property
    def _shares(self) -> dict[int, list[float]]:
        """Returns, by layer, the shares of the principal components that a read-out could reach."""
        return {layer: self.array(layer, "shares")[0].tolist() for layer in self.layers}

    def has(self, name: str) -> bool:
        """Says whether the layers hold an array, which those of an earlier release may not."""
        return name in self.store.tensor_names(self.manifest.files[layer_role("scores", self.headline)])

    def array(self, layer: int, name: str) -> np.ndarray:
        return self.store.tensor(self.manifest.files[layer_role("scores", layer)], name)

    def errors(self, layer: int, regime: str | None = None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns each arm's squared error by cell, and that of the training mean."""
        residual, total = (self.array(layer, f"{regime or self.regime}/{name}") for name in ("ss_res", "ss_tot"))
        return dict(zip(self.arms, residual)), total

    def ceiling(self, layer: int, arm: str) -> float | None:
        """Returns the in-sample share of the variance that an arm's parts could know of.

        A transfer test has none. The whole prompt has one only where samples show how much is noise.
        """
        parts = set(self.arms[arm].parts)
        context, query, interaction = self._shares[layer]
        if self.spec.train_on:
            return None
        if parts & WHOLE_PROMPT_PARTS:
            return context + query + interaction if self.sampled else None
        ceiling = 0.0
        if "ctx" in parts:
            ceiling += context
        if parts - {"ctx"}:
            ceiling += query
        return ceiling

    def drawn(self, nulls: Manifest) -> dict[str, np.ndarray]:
        """Returns the skills of these fits' permuted draws, (layers, arms, draws), by each regime that has a null."""
        files = [nulls.files[layer_role("null", layer)] for layer in self.layers]
        names = {regime: "skill" if regime == self.regime else f"{regime}/skill" for regime in self.regimes}
        return {
            regime: np.stack(list(self.store.each_tensor([(file, name) for file in files])))
            for regime, name in names.items()
            if name in self.store.tensor_names(files[0])
        }


@dataclass(frozen=True)
class Fitted(Fits):
    """The fits, with their nulls and the means to resample their errors."""

    nulls: Manifest
    bootstrap: int
    seed: int

    @cached_property
    def resampler(self) -> Resampler:
        return Resampler(self.grid.families, self.grid.groups, self.bootstrap, self.seed)

    @cached_property
    def groups(self) -> int:
        """Counts the groups of queries that have a valid cell."""
        return len(np.unique(self.resampler.group[self.valid.any(0)]))

    @cached_property
    def draws(self) -> dict[str, dict[int, dict[str, np.ndarray]]]:
        """Returns the permuted draws' skills, by regime, layer and arm."""
        return {
            regime: {layer: dict(zip(self.arms, by_arm)) for layer, by_arm in zip(self.layers, skills)}
            for regime, skills in self.drawn(self.nulls).items()
        }

    @cached_property
    def best_layer_draws(self) -> dict[str, dict[str, np.ndarray]]:
        """Returns each draw's highest skill over the layers, by regime and arm."""
        return {regime: dict(zip(self.arms, skills.max(0))) for regime, skills in self.drawn(self.nulls).items()}

    @cached_property
    def skills(self) -> dict[str, dict[int, dict[str, float]]]:
        """Returns the skills by regime, layer and arm."""

        def by_arm(regime: str, layer: int) -> dict[str, float]:
            residuals, total = self.errors(layer, regime)
            return {arm: skill(residual, total) for arm, residual in residuals.items()}

        return {regime: {layer: by_arm(regime, layer) for layer in self.layers} for regime in self.regimes}

    def p_value(self, regime: str, layer: int, arm: str) -> float:
        return p_value(self.skills[regime][layer][arm], self.draws[regime][layer][arm])

    def best_whole_prompt(self, regime: str) -> float | None:
        """Returns the highest skill, at any layer, of an arm that reads the unmasked prompt."""
        arms = [arm for arm, spec in self.arms.items() if WHOLE_PROMPT_PARTS & set(spec.parts)]
        return max((by_arm[arm] for by_arm in self.skills[regime].values() for arm in arms), default=None)

    def estimate(self, gain: np.ndarray, total: np.ndarray) -> Estimate:
        """Returns a ratio with its intervals. With too few families to resample, there is only that over queries."""
        if self.holds_out_families:
            return self.resampler.estimate(gain, total)
        found = self.resampler.over_queries(gain, total)
        return Estimate(found.value, found.low, found.high, np.nan, np.nan, np.nan, np.nan, found.error)

    def by_family(self, gain: np.ndarray, total: np.ndarray) -> list[tuple[str, float]]:
        sums = zip(self.resampler.families.tolist(), self.resampler.by_family(gain), self.resampler.by_family(total))
        return [(family, float(top / bottom)) for family, top, bottom in sums if bottom]
