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
from ctxq_assets.readout.fold import training_sets
from ctxq_assets.readout.parallel import computing_on
from ctxq_assets.readout.permutations import PERMUTE, CellPermutations, Permutations, draw_permutations
from ctxq_assets.readout.reduction import PartRows, reduce_feature
from ctxq_assets.readout.scores import Readout, reduce_targets
from ctxq_assets.readout.splits import REGIMES, Fold, Layout
from ctxq_assets.stats import Estimate, Resampler, ambient_skill, p_value, skill
from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT, MOST_FAMILY_FOLDS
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
    folds: list[tuple[Any, Any]]  # each fold's held-out family (a tuple, if several) and query fold
    penalty: dict[str, np.ndarray]  # each fold's choice
    blend_weights: dict[str, np.ndarray]  # (folds, 2)
    ladder: dict[str, dict[float, float]]  # skill at each fixed penalty
    resampler: Resampler

    def interval(self, arm: str) -> Estimate:
        """Returns an arm's skill, with its intervals."""
        return self.resampler.estimate(self.ss_tot - self.ss_res[arm], self.ss_tot)

    def gap(self, a: str, b: str) -> Estimate:
        """Returns skill(a) - skill(b), with paired intervals."""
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
    permute: str | None = None,
    regime: str = "both_unseen",
    train_on: tuple[Any, Mapping[str, Any]] | None = None,
    query_groups: Any = None,
    train_groups: Any = None,
    family_folds: int | None = MOST_FAMILY_FOLDS,
    bootstrap: int = 2000,
    seed: int = 42,
    device: str | torch.device | None = None,
) -> Evaluation:
    """Returns the held-out skill of ridge read-outs, with permutation nulls. Arrays may be NumPy's or torch's.

    Args:
        targets: (contexts, queries, hidden), or (contexts, queries) for one number a cell. A cell of NaNs is missing.
        features: by part: (contexts, 1, h), (1, queries, h) or (contexts, queries, h).
        arms: by name, the parts to concatenate, or a `Blend` of two such lists.
        families: a label for each context.
        query_folds: a fold for each query; with `train_on`, for each of that genre's queries.
        rank: the most principal components to keep, of the targets and of each part.
        selection: "nested", "press", "query_groups" or a fixed penalty.
        permutations: a count, or (draws, valid cells), row-major: cell i takes cell [d, i]'s target.
        permute: for a count, "axes" (the default) moves whole contexts and queries, and "cells" moves single cells.
        regime: "both_unseen", "unseen_family" or "unseen_query".
        train_on: another genre's targets and features on the same contexts, for a transfer test.
        query_groups: a label for each query; those that share one are permuted and resampled together.
        train_groups: the same for the queries of `train_on`.
        family_folds: the most folds to deal the families into. With None, each has its own.
        device: where to compute, such as "cpu" or "cuda:1". By default, the GPU if there is one.
    """
    chosen = _checked_arms(arms)
    _check_settings(rank, selection, regime, transfer=train_on is not None)
    if family_folds is not None and not (isinstance(family_folds, Integral) and family_folds >= FAMILIES_TO_HOLD_OUT):
        raise InputError(f"`family_folds` must be None or an integer of at least 3, not {family_folds!r}")
    parts = parts_of(chosen.values())
    grid, arrays, valid = checked_grid(targets, features, parts)
    contexts, queries = valid.shape
    families = as_labels("families", families, contexts, "contexts")
    groups = all_groups = _groups("query_groups", query_groups, queries)
    trained_queries = queries
    if train_on is not None:
        other, other_arrays, other_valid = checked_grid(*train_on, parts)
        if other.shape[::2] != grid.shape[::2]:
            raise InputError(f"`train_on` targets are {other.shape}: contexts and width must match {grid.shape}")
        trained_queries = other.shape[1]
        arrays = {part: side_by_side(other_arrays[part], arrays[part], (trained_queries, queries)) for part in parts}
        grid, valid = np.concatenate([other, grid], 1), np.concatenate([other_valid, valid], 1)
        all_groups = np.concatenate([_groups("train_groups", train_groups, trained_queries), groups])
        if regime == "both_unseen":
            regime = "transfer"
    query_folds = as_labels("query_folds", query_folds, trained_queries, "queries")
    layout = Layout.of(valid, families, query_folds, all_groups, family_folds)
    _check_size(layout, len(np.unique(query_folds)), regime, selection)
    draws = _permutations(layout, regime, permutations, permute, seed)

    folds = layout.folds(regime)
    sets = training_sets(layout, folds, chosen, selection)
    with computing_on(device):
        reduced, ambient = reduce_targets(PartRows(grid, layout, rank, standardise=False), folds)
        coordinates = {part: reduce_feature(arrays[part], layout, rank, sets[part]) for part in parts}
        readout = Readout(layout, folds, reduced, coordinates, chosen, selection)
        scores = readout.fit()
        if not scores.ss_tot.sum():
            raise InputError("`targets` do not vary, so skill is undefined")
        null, errors = dict(zip(chosen, readout.null(draws))), dict(zip(chosen, scores.ss_res))
    skills = {arm: skill(errors[arm], scores.ss_tot) for arm in chosen}
    ladders = 1 - scores.ladder / scores.ss_tot.sum()
    blends = {name for name, arm in chosen.items() if isinstance(arm, Blend)}
    return Evaluation(
        skill=skills,
        ambient_skill={arm: ambient_skill(errors[arm], scores.ss_tot, ambient) for arm in chosen},
        null=null,
        p_value={arm: p_value(skills[arm], null[arm]) for arm in chosen},
        ss_res=errors,
        ss_tot=scores.ss_tot,
        folds=[_held_out(fold, families, query_folds) for fold in folds],
        penalty={arm: row for arm, row in zip(chosen, scores.penalty) if arm not in blends},
        blend_weights={arm: row for arm, row in zip(chosen, scores.mixture) if arm in blends},
        ladder={arm: dict(zip(LADDER, row.tolist())) for arm, row in zip(chosen, ladders) if arm not in blends},
        resampler=Resampler(families, groups, bootstrap, seed),
    )


def _held_out(fold: Fold, families: np.ndarray, query_folds: np.ndarray) -> tuple[Any, Any]:
    """Returns what a fold holds out, in the caller's own labels."""
    test, family, query_fold = fold.split.test[0], None, None
    if fold.family_fold is not None:
        names = np.unique(families[test.contexts]).tolist()
        family = names[0] if len(names) == 1 else tuple(names)
    if fold.query_fold is not None and test.queries[0] < len(query_folds):
        query_fold = query_folds.tolist()[test.queries[0]]
    return family, query_fold


def _groups(name: str, labels: Any, queries: int) -> np.ndarray:
    if labels is None:
        return np.arange(queries)
    return np.unique(as_labels(name, labels, queries, "queries"), return_inverse=True)[1]


def _permutations(layout: Layout, regime: str, permutations: Any, permute: str | None, seed: int) -> Permutations:
    if permute not in (None, *PERMUTE):
        raise InputError(f"`permute` must be one of {PERMUTE}, not {permute!r}")
    if isinstance(permutations, Integral) and int(permutations) >= 0:
        return draw_permutations(layout, regime, permute or "axes", int(permutations), seed)
    order = checked_permutations(permutations, int(layout.valid.sum()))
    if permute == "axes":
        raise InputError('an array of `permutations` moves cells. With permute="axes", give a count')
    return CellPermutations(layout.valid, order)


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
    if transfer and regime not in ("both_unseen", "transfer", "unseen_query"):
        raise InputError(f"with `train_on`, `regime` must be left out or be 'unseen_query', not {regime!r}")
    if not transfer and regime not in REGIMES[:3]:
        raise InputError(f"`regime` must be one of {REGIMES[:3]}, not {regime!r}")


def _check_size(layout: Layout, query_folds: int, regime: str, selection: Selection) -> None:
    if regime != "unseen_query" and layout.families_with_cells < FAMILIES_TO_HOLD_OUT:
        raise InputError(
            f"holding out a family needs three families with targets, and there are {layout.families_with_cells}. "
            'With fewer, use regime="unseen_query"'
        )
    if query_folds < (3 if selection == "nested" else 2):
        raise InputError(f"a read-out needs two query folds, or three with `nested`, and there are {query_folds}")
