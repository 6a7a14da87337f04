"""Run release 0.1.0's demo study on that release and on this checkout, one after the other, and compare them.

The part `cli` times `ctxq run` from an empty home, stage by stage. The part `ui` times "Materialize all" from an empty
home, and again with nothing to do. Without an argument, both are run.
"""

import argparse
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import measured, report
from benchmarks.server import timed_server

COMMIT, CHECKOUT = "37f61c1", Path(__file__).parents[1]
DEMO = "ctxq_assets/study/templates/demo"
# 0.1.0 cannot draw its report with pandas 3. `make` keeps the versions that it was released with in this folder.
ITS_LIBRARIES = Path(sys.prefix, "with-gce")
# By the first word of the lines that each version prints.
STAGES = {
    "generation and capture together": ("completions", "target_packs", "feature_packs", "packs"),
    "fits and nulls": ("fits", "nulls"),
    "tables and report": ("skill_tables", "figures"),
}


@dataclass(frozen=True)
class Version:
    name: str
    code: Path
    libraries: tuple[Path, ...] = ()

    @property
    def env(self) -> dict[str, str]:
        return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [self.code, *self.libraries]))}


def unpack(folder: Path) -> Version:
    archive = subprocess.run(["git", "archive", COMMIT], cwd=CHECKOUT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return Version("0.1.0", folder, (ITS_LIBRARIES,))


def through_the_cli(version: Version, study: Path) -> tuple[dict[str, float], float]:
    """Returns the seconds of each stage and of the whole, and the home's size in MB."""
    command = [sys.executable, "-m", "ctxq_assets.cli", "run", study]
    spent, peak, printed = measured(command, cwd=version.code, env=version.env)
    lines = re.findall(r"^(\S+):.* built in ([\d.]+) s$", printed, re.MULTILINE)
    times = {
        name: sum(float(seconds) for stage, seconds in lines if stage.startswith(stages))
        for name, stages in STAGES.items()
    }
    times["the whole study"] = spent
    size = sum(file.stat().st_size for file in (study.parent / "ctxq-runs").rglob("*") if file.is_file()) / 1e6
    print(f"{version.name}: {_listed(times)}; home {size:.0f} MB; peak memory {peak:.2f} GB", flush=True)
    return times, size


def through_the_ui(version: Version, study: Path) -> dict[str, float]:
    times = {}
    with timed_server(study, version.code, version.env) as server:
        for name in ("the study from the UI", "the UI with nothing to do"):
            times[name] = server.materialize_all()
            print(f"{version.name}: {_listed({name: times[name]})}", flush=True)
        if version.code == CHECKOUT:
            spent = server.materialize_study()
            print(f"{version.name}: the asset `study` with nothing to do {spent:.1f} s", flush=True)
    return times


def _listed(times: dict[str, float]) -> str:
    return ", ".join(f"{name} {seconds:.1f} s" for name, seconds in times.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["cli", "ui"])
    parser.add_argument("--study", type=Path, help="a folder with another study.yaml that both versions can run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ours, first = Version("this checkout", CHECKOUT), unpack(Path(scratch, "code"))

        def fresh_study() -> Path:
            folder = Path(tempfile.mkdtemp(dir=scratch), "study")
            shutil.copytree(arguments.study or first.code / DEMO, folder, ignore=shutil.ignore_patterns("ctxq-runs"))
            return folder / "study.yaml"

        if arguments.part != "ui":
            (now, size), (then, size_then) = (through_the_cli(version, fresh_study()) for version in (ours, first))
            for name in now:
                report(name, now[name], then[name], first.name)
            print(
                f"the home's size: {size:.0f} MB against {size_then:.0f} MB: {size / size_then:.2f} of it", flush=True
            )
        if arguments.part != "cli":
            now, then = (through_the_ui(version, fresh_study()) for version in (ours, first))
            for name in now:
                report(name, now[name], then[name], first.name)


if __name__ == "__main__":
    main()
