"""Serve the UI as `dagster dev` does, but with the daemon of `daemon.py`."""

from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

from dagster._cli import dev

from ctxq_assets.graph import daemon


def serve(host: str, port: int) -> None:
    """Returns once the server has been stopped. The environment names the study and the instance."""
    start = dev.open_ipc_subprocess

    def start_with_our_daemon(command: Sequence[str], **options: Any) -> Any:
        return start([daemon.__name__ if word == "dagster._daemon" else word for word in command], **options)

    # Below warnings, the daemon would print a page at each look at a backfill.
    arguments = ["-m", "ctxq_assets.definitions", "-h", host, "-p", str(port), "--log-level", "warning"]
    with patch.object(dev, "open_ipc_subprocess", start_with_our_daemon):
        dev.dev_command.main(arguments, standalone_mode=False)
