"""The Dagster instance in a study's home, which the CLI and the UI share."""

from pathlib import Path

import dagster as dg
import yaml

from ctxq_assets.graph.presence import close_dead_runs
from ctxq_assets.lineage.home import Home
from ctxq_resources.store.backends import write_atomically

# dagster.yaml at the top of the repository holds the same, with the reasons.
SETTINGS = {
    "telemetry": {"enabled": False},
    "concurrency": {"pools": {"granularity": "run", "default_limit": 1}, "runs": {"max_concurrent_runs": 2}},
    "run_queue": {"dequeue_interval_seconds": 1},
    "run_monitoring": {"enabled": True, "poll_interval_seconds": 30},
}
# Dagster would otherwise put a file between a step and the terminal, where no bar or question can pass.
OUTPUT_LEFT_ALONE = {
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
}


def instance_folder(home: Home) -> Path:
    """Returns the instance's folder, and gives it settings if it has none. Those that a user has edited stay."""
    folder = home.folder / "dagster"
    if not (folder / "dagster.yaml").exists():
        write_atomically(folder / "dagster.yaml", yaml.safe_dump(SETTINGS).encode())
    return folder


def open_instance(home: Home) -> dg.DagsterInstance:
    """Opens the instance, and closes any run whose process was killed."""
    instance = dg.DagsterInstance.local_temp(str(instance_folder(home)), overrides=OUTPUT_LEFT_ALONE)
    close_dead_runs(instance)
    return instance
