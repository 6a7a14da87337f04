"""The Dagster instance in a study's home, which the CLI and the UI share."""

from pathlib import Path

import yaml

from ctxq_resources.store.backends import write_atomically

# dagster.yaml at the top of the repository holds the same, with the reasons.
SETTINGS = {
    "telemetry": {"enabled": False},
    "concurrency": {"pools": {"granularity": "run", "default_limit": 1}, "runs": {"max_concurrent_runs": 2}},
    "run_queue": {"dequeue_interval_seconds": 1},
    "run_monitoring": {"enabled": True, "poll_interval_seconds": 30},
}


def instance_folder(home: Path) -> Path:
    """Settings that the user has edited are left alone."""
    folder = home / "dagster"
    if not (folder / "dagster.yaml").exists():
        write_atomically(folder / "dagster.yaml", yaml.safe_dump(SETTINGS).encode())
    return folder
