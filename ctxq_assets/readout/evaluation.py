"""`evaluate`: the whole read-out of one layer, on anyone's arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from ctxq_assets.readout.arms import LADDER, RULES, Arm, Blend, Selection, parts_of
from ctxq_assets.readout.arrays import as_labels, checked_grid, checked_permutations, side_by_side
from ctxq_assets.readout.draws import permute_cells
from ctxq_assets.readout.fold import training_sets
from ctxq_assets.readout.reduction import CellRows, reduce_feature
from ctxq_assets.readout.scores import Readout, reduce_targets
from ctxq_assets.readout.splits import REGIMES, Layout
from ctxq_assets.stats import Estimate, Resampler, ambient_skill, p_value, skill
from ctxq_resources.errors import InputError


@dataclass(frozen=True)
class Evaluation:
    """Results by arm. Cell arrays are (contexts, queries), and zero at missing cells."""

    skill: dict[str, float]
    ambient_skill: dict[str, float]
    null: dict[str, np.ndarray]  # the skill of each draw
    p_value: dict[str, float]
    ss_res: dict[str, np.ndarray]
    ss_tot: np.ndarray
    folds: list[tuple[Any, Any]]  # each fold's held-out family and query fold
    penalty: dict[str, np.ndarray]  # each fold's choice
    blend_weights: dict[str, np.ndarray]  # (folds, 2)
    ladder: dict[str, dict[float, float]]  # skill at each fixed penalty
    resampler: Resampler

    def interval(self, arm: str) -> Estimate:
        return self.resampler.estimate(self.ss_tot - self.ss_res[arm], self.ss_tot)

    def gap(self, a: str, b: str) -> Estimate:
        """skill(a) - skill(b), with paired intervals."""
        return self.resampler.estimate(self.ss_res[b] - self.ss_res[a], self.ss_tot)


@torch.inference_mode()
def evaluate(
    targets: Any,
    features: Mapping[str, Any],
    arms: Mapping[str, Sequence[str] | Blend],
    *,
    families: Any,
    query_folds: Any,
    rank: int = 48,
    selection: Selection = "nested",
    permutations: Any = 1000,
    regime: str = "both_unseen",
    train_on: tuple[Any, Mapping[str, Any]] | None = None,
    query_groups: Any = None,
    bootstrap: int = 2000,
    seed: int = 42,
) -> Evaluation:
    """Held-out skill of ridge read-outs, with permutation nulls. Arrays may be NumPy's or torch's.

    Args:
        targets: (contexts, queries, hidden). A cell of NaNs is missing.
        features: by part: (contexts, 1, h), (1, queries, h) or (contexts, queries, h).
        arms: by name, the parts to concatenate, or a `Blend` of two such lists.
        families: a label for each context.
        query_folds: a fold for each query; with `train_on`, for each of that genre's queries.
        selection: "nested", "press", "query_groups" or a fixed penalty.
        permutations: a count, or (draws, valid cells), row-major: cell i takes cell [d, i]'s target.
        regime: "both_unseen", "unseen_family" or "unseen_query".
        train_on: another genre's targets and features on the same contexts, for the transfer regime.
        query_groups: a label for each query; those that share one are resampled together.
    """
    chosen = _checked_arms(arms)
    _check_settings(rank, selection, regime, train_on is not None)
    parts = parts_of(chosen.values())
    grid, arrays, valid = checked_grid(targets, features, parts)
    contexts, queries = valid.shape
    trained_queries = queries
    if train_on is not None:
        regime, (other, other_arrays, other_valid) = "transfer", checked_grid(*train_on, parts)
        if other.shape[::2] != grid.shape[::2]:
            raise InputError(f"`train_on` targets are {other.shape}: contexts and width must match {grid.shape}")
        trained_queries = other.shape[1]
        arrays = {p: side_by_side(other_arrays[p], arrays[p], (trained_queries, queries)) for p in parts}
        grid, valid = np.concatenate([other, grid], 1), np.concatenate([other_valid, valid], 1)
    families = as_labels("families", families, contexts, "contexts")
    query_folds = as_labels("query_folds", query_folds, trained_queries, "queries")
    groups = np.arange(queries) if query_groups is None else as_labels("query_groups", query_groups, queries, "queries")
    family_names, fold_names = np.unique(families).tolist(), [*np.unique(query_folds).tolist(), None]
    if len(family_names) < 3 or len(fold_names) <= (3 if selection == "nested" else 2):
        raise InputError("a read-out needs three families and two query folds (three folds with `nested`)")

    layout = Layout.of(valid, families, query_folds)
    if isinstance(permutations, Integral) and int(permutations) >= 0:
        order = permute_cells(layout, int(permutations), seed)
    else:
        order = checked_permutations(permutations, int(valid.sum()))
    folds = layout.folds(regime)
    sets = training_sets(layout, folds, chosen, selection)
    reduced, ambient = reduce_targets(CellRows(grid, layout, rank, standardise=False), folds)
    coordinates = {part: reduce_feature(arrays[part], layout, rank, sets[part]) for part in parts}
    readout = Readout(layout, folds, reduced, coordinates, chosen, selection)
    scores = readout.fit()
    if not scores.ss_tot.sum():
        raise InputError("`targets` do not vary, so skill is undefined")
    null, errors = dict(zip(chosen, readout.null(order))), dict(zip(chosen, scores.ss_res))
    skills = {arm: skill(errors[arm], scores.ss_tot) for arm in chosen}
    plain = [(row, name) for row, (name, arm) in enumerate(chosen.items()) if not isinstance(arm, Blend)]
    return Evaluation(
        skill=skills,
        ambient_skill={arm: ambient_skill(errors[arm], scores.ss_tot, ambient) for arm in chosen},
        null=null,
        p_value={arm: p_value(skills[arm], null[arm]) for arm in chosen},
        ss_res=errors,
        ss_tot=scores.ss_tot,
        folds=[(_label(family_names, f.family), _label(fold_names, f.query_fold)) for f in folds],
        penalty={name: scores.penalty[row] for row, name in plain},
        blend_weights={name: w for (name, arm), w in zip(chosen.items(), scores.mixture) if isinstance(arm, Blend)},
        ladder={
            name: dict(zip(LADDER, (1 - scores.ladder[row] / scores.ss_tot.sum()).tolist())) for row, name in plain
        },
        resampler=Resampler(families, groups, bootstrap, seed),
    )


def _label(names: list[Any], index: int | None) -> Any:
    return None if index is None else names[index]


def _checked_arms(arms: Mapping[str, Sequence[str] | Blend]) -> dict[str, Arm]:
    def design(name: str, parts: Sequence[str]) -> tuple[str, ...]:
        if not parts:
            raise InputError(f"arm `{name}` reads no part")
        return (parts,) if isinstance(parts, str) else tuple(parts)

    if not arms:
        raise InputError("`arms` is empty")
    return {
        name: Blend(design(name, arm.first), design(name, arm.second)) if isinstance(arm, Blend) else design(name, arm)
        for name, arm in arms.items()
    }


def _check_settings(rank: int, selection: Selection, regime: str, transfer: bool) -> None:
    if not isinstance(rank, Integral) or rank < 1:
        raise InputError(f"`rank` must be a positive integer, not {rank!r}")
    if selection not in RULES and not (isinstance(selection, Real) and 0 < float(selection) < math.inf):
        raise InputError(f"`selection` must be one of {RULES} or a positive number, not {selection!r}")
    if regime not in (("both_unseen", "transfer") if transfer else REGIMES[:3]):
        raise InputError(f"`regime` must be one of {REGIMES[:3]}, or left out with `train_on`; not {regime!r}")
