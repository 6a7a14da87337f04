"""Seeded simulations of the null: how often it calls unrelated features significant, and how often it finds a skill.

Data sets come in batches that share their features and missing cells, so that one set of solvers serves a batch.
Each has targets, target bases and draws of its own. With 19 draws, p ≤ 0.05 means beating all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from benchmarks.effects import Design, Effects, effect, simulate
from benchmarks.grid import STUDY_FAMILIES
from ctxq_assets.readout import Blend
from ctxq_assets.readout.arms import Arm
from ctxq_assets.readout.draws import Draws, PermutedTargets
from ctxq_assets.readout.features import stacked
from ctxq_assets.readout.fold import training_sets
from ctxq_assets.readout.permutations import draw_permutations
from ctxq_assets.readout.reduction import PartRows, reduce_feature
from ctxq_assets.readout.scores import Readout, reduce_targets
from ctxq_assets.readout.splits import Layout
from ctxq_assets.stats import p_value

ARMS: dict[str, Arm] = {
    "context": ("ctx",),
    "query": ("qry",),
    "stitched": ("ctx", "qry"),
    "blend": Blend(("ctx",), ("qry",)),
    "full": ("full",),
}
RANK, FEATURE_WIDTH, REDUCED_WIDTH = 6, 16, 32
BATCH, BATCHES, PLANTED_BATCHES = 50, 16, 20
# Of the planted signal, such that each arm's held-out skill averages a little under 0.2.
STRENGTHS = {"context": 0.46, "query": 0.495, "stitched": 0.59, "full": 0.435}
TARGETS = {
    "query": Effects(query=0.7, cell=0.3),
    "context": Effects(context=0.7, cell=0.3),
    "family": Effects(family=0.7, context=0.1, cell=0.2),
    "all": Effects(family=0.15, context=0.1, query=0.4, family_by_query=0.15, cell=0.2),
}
Features = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    targets: str = "all"
    reduced: bool = True
    missing: float = 0
    design: Design = Design()  # noqa: RUF009 (it is frozen)
    regime: str = "both_unseen"
    selection: str | float = "nested"
    permute: str = "axes"
    test_only: int = 0  # queries, in a transfer test


STUDY = Design(STUDY_FAMILIES, (1,) * 8)
GROUPED = Design(group_sizes=(4, 3, 3, 2, 2, 2, 1, 1, 1, 1, 1, 1))
MANY = Design((3, 2, 2) + (1,) * 17, (1,) * 8)
CASES = {
    **{
        f"{targets}, {'reduced' if reduced else 'full rank'}, {missing:.0%} missing": Case(targets, reduced, missing)
        for targets in ("query", "context", "family")
        for reduced in (False, True)
        for missing in (0, 0.15)
    },
    "all": Case(),
    "all, press": Case(selection="press"),
    "all, unequal groups": Case(design=GROUPED),
    "all, transfer": Case(design=Design(group_sizes=(1,) * 24), regime="transfer", test_only=8),
    "all, 20 families": Case(design=MANY),
    "family, the paper's families": Case("family", design=STUDY),
    "context, the paper's families": Case("context", design=STUDY),
    "all, unseen_query": Case(regime="unseen_query"),
    "all, unseen_query, 15% missing": Case(regime="unseen_query", missing=0.15),
    "all, unseen_query, unequal groups": Case(regime="unseen_query", design=GROUPED),
    "all, unseen_family": Case(regime="unseen_family"),
    "all, permute: cells": Case(permute="cells"),
}


def unrelated_features(rng: np.random.Generator, design: Design) -> Features:
    return {
        "ctx": simulate(rng, design, Effects(family=0.5, context=0.5), FEATURE_WIDTH),
        "qry": simulate(rng, design, Effects(query=1), FEATURE_WIDTH),
        "full": simulate(rng, design, TARGETS["all"], FEATURE_WIDTH),
    }


@torch.inference_mode()
def skills_and_p_values(
    case: Case, features: Features, targets: Sequence[np.ndarray], draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns both as (data sets, arms). They are what `evaluate` gives for each data set alone."""
    design = case.design
    valid = np.isfinite(targets[0][..., 0])
    query_folds = design.group[: len(design.group) - case.test_only] % 4
    layout = Layout.of(valid, design.family, query_folds, design.group)
    folds = layout.folds(case.regime)
    sets = training_sets(layout, folds, ARMS, case.selection)
    coordinates = {part: reduce_feature(features[part], layout, RANK, sets[part]) for part in sets}
    readout = Readout(layout, folds, {}, coordinates, ARMS, case.selection)
    solvers = [(batch, readout.solver(batch, torch.float32)) for batch in readout.batches()]
    skills = []
    for grid in targets:
        reduced = reduce_targets(PartRows(grid, layout, RANK, standardise=False), folds)[0]
        permutations = draw_permutations(layout, case.regime, case.permute, draws, int(rng.integers(2**31)))
        permuted = PermutedTargets(valid, folds, stacked([reduced[f.split.train.key] for f in folds]), permutations)
        errors = [solver.errors(_observed_and_drawn(permuted, batch, draws)) for batch, solver in solvers]
        skills.append(np.asarray(-sum(one.excess for one in errors) / sum(one.total for one in errors)))
    found = np.stack(skills)
    return found[..., 0], np.apply_along_axis(lambda row: p_value(row[0], row[1:]), 2, found)


def _observed_and_drawn(permuted: PermutedTargets, batch: list[int], count: int) -> Draws:
    """Returns the draw that moves nothing, and then all the others in order."""
    numbers, drawn = next(permuted.batches(batch, np.arange(count), count))
    order, unmoved = np.argsort(numbers), permuted.unmoved
    sources = torch.cat([unmoved.sources, drawn.sources[:, order]], 1)
    return replace(drawn, sources=sources, starts=torch.cat([unmoved.starts[batch], drawn.starts[:, order]], 1))


def false_positives(case: Case, batches: int, seed: int) -> np.ndarray:
    """Returns, for each arm, the share of data sets with p ≤ 0.05."""
    found = []
    for batch in range(batches):
        rng = np.random.default_rng([seed, batch])
        gaps = np.where(rng.random((*case.design.shape, 1)) < case.missing, np.nan, 0).astype(np.float32)
        width = REDUCED_WIDTH if case.reduced else RANK
        targets = [simulate(rng, case.design, TARGETS[case.targets], width) + gaps for _ in range(BATCH)]
        found.append(skills_and_p_values(case, unrelated_features(rng, case.design), targets, 19, rng)[1] <= 0.05)
    return np.concatenate(found).mean(0)


def planted(arm: str, strength: float, batches: int, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns an arm's skills and p-values when three causes drive both its parts and a share of the targets."""
    case, results = Case(), []
    (contexts, queries), column = case.design.shape, list(ARMS).index(arm)
    for batch in range(batches):
        rng = np.random.default_rng([1000, batch])
        by_context = simulate(rng, case.design, Effects(family=0.5, context=0.5), 3)
        by_query = effect(rng, 1, queries, 3)
        by_cell = (by_context + by_query + effect(rng, contexts, queries, 3)) / 3**0.5
        causes = {"ctx": by_context, "qry": by_query, "full": by_cell}
        features = unrelated_features(rng, case.design)
        features = {part: 0.5 * rows + _spread(rng, causes[part], FEATURE_WIDTH) for part, rows in features.items()}
        parts = {"context": ["ctx"], "query": ["qry"], "full": ["full"]}.get(arm, ["ctx", "qry"])
        targets = []
        for _ in range(BATCH // 5):
            signal = sum(_spread(rng, causes[part], REDUCED_WIDTH) for part in parts) / len(parts) ** 0.5
            targets.append(strength * signal + simulate(rng, case.design, TARGETS["all"], REDUCED_WIDTH))
        results.append([values[:, column] for values in skills_and_p_values(case, features, targets, draws, rng)])
    skills, p_values = np.concatenate(results, 1)
    return skills, p_values


def _spread(rng: np.random.Generator, causes: np.ndarray, width: int) -> np.ndarray:
    """Turns causes into random directions of a wider space, with a variance of 1 over this very grid."""
    causes = (causes - causes.mean((0, 1))) / np.sqrt(causes.var((0, 1)).sum())
    return (causes @ np.linalg.qr(rng.standard_normal((width, causes.shape[2])))[0].T).astype(np.float32)


def main() -> None:
    torch.set_num_threads(1)
    for arm, strength in STRENGTHS.items():
        skills, p_values = planted(arm, strength, PLANTED_BATCHES, 99)
        print(
            f"planted for the {arm} arm, {len(skills)} data sets: skill {skills.mean():.3f} on average "
            f"(deviation {skills.std():.3f}); p ≤ 0.05 in {np.mean(p_values <= 0.05):.1%}",
            flush=True,
        )
    print(f"p ≤ 0.05 in {BATCHES * BATCH} data sets", *ARMS, sep=" | ")
    for seed, (name, case) in enumerate(CASES.items()):
        print(name, *(f"{rate:.1%}" for rate in false_positives(case, BATCHES, seed)), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
