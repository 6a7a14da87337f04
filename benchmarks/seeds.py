"""The demo's main contrast under three seeds. The one argument, if any, is a folder in which to keep the study.

A seed decides the query folds, and the draws of the nulls and the bootstrap. The greedy answers are generated once.
"""

import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.measure import ctxq
from ctxq_assets.results import Results

SEEDS = (42, 1, 2)  # the default, and the first two others
HEADLINE_LAYER = 20  # no other layer has a part in the interval


def main(folder: Path) -> None:
    ctxq("init", folder)
    path = folder / "study.yaml"
    study = yaml.safe_load(path.read_text()) | {"traits": {}}
    study["readout"]["layers"] = [HEADLINE_LAYER]
    for seed in SEEDS:
        path.write_text(yaml.safe_dump(study | {"seed": seed}))
        ctxq("run", path)
        mixing = Results(folder / "ctxq-runs" / "study").table("contrasts", name="mixing", headline=True).iloc[0]
        interval = f"{mixing.low:+.3f} to {mixing.high:+.3f}"
        print(f"seed {seed}: mixing is {mixing.value:+.3f} ({interval}), {mixing.verdict}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
