"""What the targets are made of, how far each context moves them, and what is amiss with their grid."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ctxq_assets.analysis.fitted import Fits, Rows
from ctxq_assets.stats.influence import family_behind_shares
from ctxq_assets.stats.shares import SHARES

SPACES = ("pca", "ambient")
MOST_NAMED = 8


def target_tables(fits: Fits) -> dict[str, Rows]:
    shares, shifts = Rows(), Rows()
    for layer in fits.layers:
        shares += [{"layer": layer, "space": name} | _shares(fits, layer, space) for space, name in enumerate(SPACES)]
        for context, family, shift in zip(fits.grid.contexts, fits.grid.families, fits.array(layer, "shifts")):
            if not np.isnan(shift):
                shifts.append({"layer": layer, "context_id": context, "family": family, "shift": shift})
    return {"variance_shares": shares, "target_shifts": shifts}


def _shares(fits: Fits, layer: int, space: int) -> dict[str, Any]:
    readable = fits.array(layer, "shares")[space]
    if not fits.has("shares/value"):  # 0.1.0 kept no intervals
        return dict(zip(SHARES, readable))
    value, low, high = (fits.array(layer, f"shares/{name}")[space] for name in ("value", "low", "high"))
    row: dict[str, Any] = {}
    for index, share in enumerate(SHARES):
        if share != "noise" or fits.sampled:
            row |= {share: value[index], f"{share}_low": low[index], f"{share}_high": high[index]}
    if fits.sampled:
        row["noise_ceiling"] = readable.sum()
    without = fits.array(layer, "shares/without_family")[space]
    if (family := family_behind_shares(value, without)) is not None:
        row["deciding_family"] = sorted(set(fits.grid.families))[family]
        row |= {f"{share}_without": found for share, found in zip(SHARES[:3], without[family])}
    return row


def grid_warnings(fits: Fits) -> Iterator[str]:
    """Yields a sentence for each thing that makes the grid less than it seems."""
    grid, families = fits.grid, np.array(fits.grid.families)
    by_prompts: dict[tuple[object, ...], list[str]] = {}
    for context, line in zip(grid.contexts, grid.lines):
        by_prompts.setdefault((tuple(line.prefix), tuple(line.suffixes)), []).append(f"`{context}`")
    if copies := [" = ".join(names) for names in by_prompts.values() if len(names) > 1]:
        yield f"Some contexts are duplicates, which give the same prompts and are each counted: {_listed(copies)}."
    answered = set(families[fits.valid.any(1)].tolist())
    if lost := [f"`{family}`" for family in dict.fromkeys(grid.families) if family not in answered]:
        subject = "The family" if len(lost) == 1 else "Each of the families"
        yield f"{subject} {_listed(lost)} has only empty answers, and is left out of every result."
    if not fits.holds_out_families:
        yield (
            "Fewer than three families have answers, so none can be held out: one would test, and two are needed to "
            "choose a penalty. Every result is for these same contexts on new queries, and says nothing of others."
        )


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
