"""A study from nothing, through the backfill that the UI's "Materialize all" launches."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress

import dagster as dg
from ctxq_assets.graph.web_server import LAUNCH, graphql
from ctxq_assets.pipeline.wiring import ASSETS

from benchmarks.measure import seconds
from tests.support.ports import free_port, wait_for


def launched() -> bool:
    selection = [{"path": [asset]} for asset in (*ASSETS, "skill_tables", "figures")]
    with suppress(OSError):
        reply = graphql(LAUNCH, params={"assetSelection": selection, "allPartitions": True})
        return "backfillId" in reply["launchPartitionBackfill"]
    time.sleep(2)
    return False


def main(study: str = "demo") -> None:
    port = os.environ["CTXQ_PORT"] = str(free_port())
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "ctxq_assets.cli", "ui", study, "--home", home, "--port", port]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
        try:
            wait_for(launched)
            instance, times = dg.DagsterInstance.from_config(f"{home}/dagster"), Counter[str]()
            total = seconds(
                lambda: wait_for(lambda: time.sleep(2) or instance.get_backfills()[0].status.name != "REQUESTED", 7200)
            )
            for step in (step for run in instance.get_runs() for step in instance.get_run_step_stats(run.run_id)):
                times[step.step_key] += step.end_time - step.start_time
            print(f"{instance.get_backfills()[0].status.name} in {total:.0f} s, as {instance.get_runs_count()} runs")
            print(", ".join(f"{asset} {spent:.0f} s" for asset, spent in reversed(times.items())))
        finally:
            os.killpg(server.pid, signal.SIGTERM)
            server.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
