"""Seeded simulations of the intervals: how often they hold the truth, and what comes back from sampled answers."""

from dataclasses import replace

import numpy as np

from benchmarks.effects import Design, Effects, effect, simulate
from benchmarks.grid import STUDY_FAMILIES
from ctxq_assets.stats import Resampler
from ctxq_assets.stats.noise import sampling_noise
from ctxq_assets.stats.shares import SHARES, Shares, estimate_shares

GAP_SETS, SHARE_SETS, NOISE_SETS = 2000, 500, 100
TRUE_GAP = 0.05
SPREADS = {"by family": (0.05, 0), "by query": (0, 0.2), "by both": (0.05, 0.2)}
WIDTH = 64
SMALL, STUDY = Design(), Design(STUDY_FAMILIES, (1,) * 48)
EFFECTS = Effects(family=0.15, context=0.1, query=0.4, family_by_query=0.15, cell=0.2)


def gap_is_held(spreads: tuple[float, float], seed: int) -> list[bool]:
    """Says whether each kind of interval holds its gap, on 50 x 48 cells.

    The two-way interval and the family bootstrap aim at the population's gap, and the interval over queries at that
    of these contexts.
    """
    rng, family = np.random.default_rng(seed), STUDY.family
    weights = rng.lognormal(0, 0.2, 7)[family]
    total = rng.gamma(8, 1 / 8, (50, 48)) * weights[:, None] * rng.lognormal(0, 0.3, 48)
    by_context = TRUE_GAP + rng.normal(0, spreads[0], 7)[family]
    gap = by_context[:, None] + rng.normal(0, spreads[1], 48) + rng.normal(0, 0.1, (50, 48))
    resampler = Resampler(family, np.arange(48), seed=seed)
    found, known = resampler.estimate(gap * total, total), resampler.over_queries(gap * total, total)
    return [
        found.low <= TRUE_GAP <= found.high,
        found.registered_low <= TRUE_GAP <= found.registered_high,
        known.low <= np.average(by_context, weights=weights) <= known.high,
    ]


def true_shares(effects: Effects, noise: float) -> np.ndarray:
    parts = np.array([effects.family + effects.context, effects.query, effects.family_by_query + effects.cell, noise])
    return parts / parts.sum()


def sampled(design: Design, effects: Effects, noise: float, count: int, missing: float, seed: int) -> tuple:
    """Returns each cell's expected target, and `count` samples of it: (count, contexts, queries, WIDTH)."""
    rng, (contexts, queries) = np.random.default_rng(seed), design.shape
    truth = simulate(rng, design, effects, WIDTH)
    samples = truth + noise**0.5 * effect(rng, count * contexts, queries, WIDTH).reshape(count, contexts, queries, -1)
    samples[:, rng.random(design.shape) < missing] = np.nan
    return truth, samples


def shares_of(design: Design, samples: np.ndarray) -> Shares:
    return estimate_shares(samples.mean(0), design.family, design.group, sampling_noise(samples))


def share_coverage() -> None:
    cases = {
        "the small grid": (SMALL, 0, 1, 0),
        "the same, 15% missing": (SMALL, 0, 1, 0.15),
        "the same, queries in pairs": (Design(group_sizes=(2,) * 8), 0, 1, 0),
        "the same, 4 samples": (SMALL, 0.5, 4, 0),
        "the paper's families x 48": (STUDY, 0, 1, 0),
    }
    print(f"intervals that hold the share, of {SHARE_SETS}", *SHARES, "mean half-width", sep=" | ")
    for name, (design, noise, count, missing) in cases.items():
        truth = true_shares(EFFECTS, noise)
        found = [shares_of(design, sampled(design, EFFECTS, noise, count, missing, s)[1]) for s in range(SHARE_SETS)]
        low, high = np.array([[one.low, one.high] for one in found]).swapaxes(0, 1)
        held = [
            f"{rate:.1%}" if share else "" for rate, share in zip(((low <= truth) & (truth <= high)).mean(0), truth)
        ]
        print(name, *held, f"{(high - low)[:, truth > 0].mean() / 2:.3f}", sep=" | ", flush=True)


def noise_recovery() -> None:
    """The planted ceiling is the skill of knowing each cell's expected target, against 4 samples' mean."""
    additive = replace(EFFECTS, family_by_query=0, cell=0)
    for name, design in {"the small grid": SMALL, "the paper's families x 48": STUDY}.items():
        misses, ceilings, plain, corrected = [], [], [], []
        for seed in range(NOISE_SETS):
            truth, samples = sampled(design, EFFECTS, 0.5, 4, 0, seed)
            targets = samples.mean(0)
            ceilings.append(1 - np.square(targets - truth).sum() / np.square(targets - targets.mean((0, 1))).sum())
            misses.append(abs(shares_of(design, samples).noise_ceiling - ceilings[-1]))
            samples = sampled(design, additive, 0.5, 4, 0, seed)[1]
            plain.append(shares_of(design, samples.mean(0, keepdims=True)).value[2])
            corrected.append(shares_of(design, samples).value[2])
        print(
            f"{name}, {NOISE_SETS} sets: a ceiling of {np.mean(ceilings):.3f} comes back within {np.mean(misses):.4f} "
            f"on average and {max(misses):.4f} at worst. An additive grid's interaction is {np.mean(plain):.1%} "
            f"uncorrected, and {np.mean(corrected):.2%} corrected ({max(corrected):.2%} at worst)",
            flush=True,
        )


def main() -> None:
    print(f"intervals that hold the gap, of {GAP_SETS}", "two-way", "family bootstrap", "over queries", sep=" | ")
    for name, spreads in SPREADS.items():
        rates = np.mean([gap_is_held(spreads, seed) for seed in range(GAP_SETS)], 0)
        print(f"it varies {name}", *(f"{rate:.1%}" for rate in rates), sep=" | ", flush=True)
    share_coverage()
    noise_recovery()


if __name__ == "__main__":
    main()
