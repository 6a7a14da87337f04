"""Time each feature through the CLI, the UI and `Results`, on a small input and on one ten times larger.

Each study is built from nothing, on a small random model, so that ctxq's own work is what is timed. Name features as
arguments to time only those.
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.features import FEATURES, Feature, new_contexts, write_with_traits
from benchmarks.measure import ctxq, measured
from benchmarks.server import TimedServer, timed_server

SCALES = (1, 10)
Measure = tuple[float, float]  # seconds, and peak GB


def in_a_notebook(home: Path, expression: str) -> Measure:
    script = f"from ctxq_assets.results import Results; results = Results({str(home)!r}); assert len({expression})"
    return measured([sys.executable, "-c", script])[:2]


def show(name: str, route: str, small: Measure, large: Measure) -> None:
    cells = [f"{seconds:.1f} s, {peak:.2f} GB" for seconds, peak in (small, large)]
    growth = f"{large[0] / small[0]:.1f}x, {large[1] / small[1]:.1f}x"
    print(f"| {name} | {route} | {' | '.join(cells)} | {growth} |", flush=True)


class Ui:
    """One server for all the studies, each of which takes the place of the last. No two share a prompt."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.server: TimedServer | None = None

    def build(self, study: Path) -> Measure:
        shutil.copytree(study.parent, self.folder, dirs_exist_ok=True)
        self.server = self.server or self.stack.enter_context(timed_server(self.folder / study.name))
        return self.server.materialize_study(), self.server.peak_gb


def time_a_study(name: str, feature: Feature, scratch: Path, ui: Ui, scales: tuple[int, int]) -> None:
    studies = [feature.write(scratch / f"{name}-{scale}", scale) for scale in scales]
    show(name, "UI", *(ui.build(study) for study in studies))
    show(name, "CLI", *(ctxq("run", study)[:2] for study in studies))
    show(name, "`Results`", *(in_a_notebook(study.parent / "ctxq-runs/study", feature.reading) for study in studies))


def time_prediction(scratch: Path, scales: tuple[int, int]) -> None:
    """Prediction is no asset, so the UI has no route to it."""
    study = scratch / f"traits-{scales[0]}" / "study.yaml"
    if not study.exists():
        ctxq("run", write_with_traits(study.parent, scales[0]))
    files = [new_contexts(scratch / f"new-{scale}.txt", scale) for scale in scales]
    out, home = scratch / "predicted.csv", study.parent / "ctxq-runs/study"
    show("predict", "CLI", *(ctxq("predict", study, "--contexts", file, "--out", out)[:2] for file in files))
    show("predict", "`Results`", *(in_a_notebook(home, f"results.predict({str(file)!r})") for file in files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=[*FEATURES, "predict"])
    parser.add_argument("--scales", nargs=2, type=int, default=SCALES)
    arguments = parser.parse_args()
    small, large = arguments.scales
    print(f"| feature | route | {small}x the input | {large}x | growth in time, memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        ui = Ui(Path(scratch, "ui"), stack)
        for name in arguments.features:
            if name == "predict":
                time_prediction(Path(scratch), (small, large))
            else:
                time_a_study(name, FEATURES[name], Path(scratch), ui, (small, large))


if __name__ == "__main__":
    main()
