"""Time, memory and disk of one layer's fits, nulls and tables, as a battery of one-context families grows.

Arguments such as `100x16` replace the shapes, which are contexts x queries.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.measure import ctxq
from benchmarks.studies import write_study

SHAPES = ["50x60", "100x120", "200x240"]
MODEL = {"hidden_size": 64, "num_hidden_layers": 2, "intermediate_size": 128, "head_dim": 16}
SETTINGS = {"generation": {"max_tokens": 4}, "readout": {"rank": 16, "layers": [1], "permutations": 100}}


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def main(shapes: list[str]) -> None:
    print("contexts x queries", "cells", "seconds", "peak GB", "MB stored", sep=" | ")
    for shape in shapes:
        contexts, queries = map(int, shape.split("x"))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            study = write_study(folder, (1,) * contexts, {"main": queries}, MODEL, **SETTINGS)
            ctxq("run", study, "--home", folder / "home", "--until", "packs")
            before = megabytes(folder / "home" / "store")
            spent, peak, _ = ctxq("run", study, "--home", folder / "home")
            stored = megabytes(folder / "home" / "store") - before
        print(shape, contexts * queries, f"{spent:.0f}", f"{peak:.2f}", f"{stored:.0f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or SHAPES)
