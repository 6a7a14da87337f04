"""Three rounds of fits and nulls through `ctxq run` at the study's size, and their peak memory.

An argument, `two_layers` or `all_layers`, runs only that part.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.fit_baseline import fit_baseline, repeats
from benchmarks.grid import ARMS, STUDY_FAMILIES, Grid
from benchmarks.measure import ctxq, report, seconds
from benchmarks.studies import write_study
from ctxq_assets.results import Results

READOUT = {"rank": 48, "selection": "press", "permutations": 1000, "permute": "cells"}
WIDE = {"hidden_size": 3584, "num_hidden_layers": 2, "intermediate_size": 256, "head_dim": 32}
ROUNDS = {"parent": ARMS, "pooled": ARMS, "mixed": {"arm_qry_mix": ["qry_mix"], "arm_concat_mix": ["ctx", "qry_mix"]}}


def baseline(results: Results) -> float:
    """Times one layer. ctxq's time also includes the blends, the selection refit and the null for new queries."""
    total, labels = 0.0, results.labels("parent/main")
    for name, arms in ROUNDS.items():
        features = {part: results.activations(f"{name}/main", part, 1) for parts in arms.values() for part in parts}
        targets = np.nan_to_num(results.activations(f"{name}/main", "target", 1))
        grid = Grid(targets, features, np.array(labels["families"]), np.array(labels["query_folds"]))
        for regime, draws in {"both_unseen": 1000, "unseen_family": 0, "unseen_query": 0}.items():
            total += seconds(lambda: fit_baseline(grid, arms, draws, regime)) * repeats(regime)
    return total


def two_layers(folder: Path) -> None:
    study = write_study(folder, STUDY_FAMILIES, {"main": 144}, WIDE, generation={"max_tokens": 8}, readout=READOUT)
    ctxq("run", study, "--until", "packs")
    spent, peak, printed = ctxq("run", study, "--until", "nulls")
    print(*(line for line in printed.splitlines() if "built in" in line), sep="\n")
    report("three rounds, two layers", spent, 2 * baseline(Results(folder / "ctxq-runs" / "study")))
    print(f"peak memory of those fits and nulls: {peak:.2f} GB", flush=True)


def all_layers(folder: Path) -> None:
    """The tables and the report do not depend on the model's width or on the rank, so both are small here."""
    genres, readout = {"main": 144, "second": 48, "transfer": 48}, READOUT | {"rank": 2}
    study = write_study(
        folder, STUDY_FAMILIES, genres, {"num_hidden_layers": 28}, generation={"max_tokens": 2}, readout=readout
    )
    ctxq("run", study, "--until", "packs")
    spent, peak, printed = ctxq("run", study)
    print(*(line for line in printed.splitlines() if line.startswith(("skill_tables", "figures"))), sep="\n")
    page = (folder / "ctxq-runs" / "study" / "report" / "index.html").stat().st_size / 1e6
    print(f"28 layers of 50 x 240 cells: {spent:.0f} s, peak memory {peak:.2f} GB, report {page:.1f} MB")
    print(f"with nothing to do: run {ctxq('run', study)[0]:.1f} s, status {ctxq('status', study)[0]:.1f} s")


if __name__ == "__main__":
    for benchmark in (two_layers, all_layers):
        if sys.argv[1:] in ([], [benchmark.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(Path(scratch))
