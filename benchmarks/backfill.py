"""A study from nothing, through the backfill that the UI's "Materialize all" launches."""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import dagster as dg

from benchmarks.measure import seconds
from ctxq_assets.assets.views import VIEWS
from ctxq_assets.catalogue import open_project
from ctxq_assets.lineage.plan import Plan
from tests.support.ports import wait_for
from tests.support.ui import serving


def main(study: str = "demo") -> None:
    with tempfile.TemporaryDirectory() as home:

        def command(*arguments: str) -> list[str]:
            return [sys.executable, "-m", "ctxq_assets.cli", *arguments, study, "--home", home]

        assets = {node.asset for node in Plan(open_project(study, Path(home))).nodes}
        with serving(SimpleNamespace(command=command)) as server:
            server.backfill([*assets, *(view.name for view in VIEWS)])
            instance, times = dg.DagsterInstance.from_config(f"{home}/dagster"), Counter[str]()

            def status() -> str:
                time.sleep(2)
                return instance.get_backfills()[0].status.name

            total = seconds(lambda: wait_for(lambda: status() != "REQUESTED", 7200))
            for step in (step for run in instance.get_runs() for step in instance.get_run_step_stats(run.run_id)):
                times[step.step_key] += step.end_time - step.start_time
            print(f"{status()} in {total:.0f} s, as {instance.get_runs_count()} runs")
            print(", ".join(f"{asset} {spent:.0f} s" for asset, spent in reversed(times.items())))


if __name__ == "__main__":
    main(*sys.argv[1:])
