"""Each stage through the CLI, on shapes that nothing was tuned to."""

import re
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measure import ctxq
from benchmarks.studies import write_study

MODEL = {"hidden_size": 256, "num_hidden_layers": 4, "intermediate_size": 512, "head_dim": 64}
BASE = {"sizes": (2,) * 7, "genres": {"main": 24}, "model": MODEL}
SHAPES = {
    "14 x 24": {},
    "10x the queries": {"genres": {"main": 240}},
    "10x the contexts": {"sizes": (20,) * 7},
    "missing cells": {"model": MODEL | {"eos_token_id": list(range(0, 300, 4))}},
    "4 queries": {"genres": {"main": 4}},
    "2,000-token contexts": {"words": 1200},
}
STAGES = ("completions", "target_packs", "feature_packs", "fits", "nulls", "contrasts", "skill_tables", "figures")


def main() -> None:
    print("shape", *STAGES, "total", "peak GB", sep=" | ")
    for name, changes in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            settings = {"generation": {"max_tokens": 16}, "readout": {"rank": 16, "permutations": 200}}
            spent, peak, printed = ctxq("run", write_study(Path(folder), **BASE | changes, **settings))
        times = Counter[str]()
        for stage, value in re.findall(rf"^({'|'.join(STAGES)})\S*: built in ([\d.]+) s", printed, re.MULTILINE):
            times[stage] += float(value)
        print(name, *(f"{times[stage]:.1f}" for stage in STAGES), f"{spent:.0f}", f"{peak:.2f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
