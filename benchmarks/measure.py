"""Time a call, or a command with its peak memory."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def ctxq(*arguments: object) -> tuple[float, float, str]:
    """Runs a command of ctxq's, and returns what `measured` does."""
    return measured([sys.executable, "-m", "ctxq_assets.cli", *arguments])


def measured(command: Sequence[object], **options: Any) -> tuple[float, float, str]:
    """Returns a command's seconds, its peak memory in GB, and what it printed. `options` are `Popen`'s."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        peak = 0
        while process.poll() is None:
            peak = max(peak, high_water_mark(process.pid))
            time.sleep(0.02)
        spent = time.perf_counter() - start
        output.seek(0)
        printed = output.read()
    if process.returncode:
        raise SystemExit(printed)
    return spent, peak / 1e6, printed


def high_water_mark(process: int) -> int:
    """Returns a process's peak memory in kB. getrusage would give this process's own, which a child inherits."""
    try:
        status = Path(f"/proc/{process}/status").read_text()
    except OSError:  # it has just ended
        return 0
    return next((int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM")), 0)


def report(what: str, ours: float, theirs: float, whose: str = "the baseline") -> None:
    print(f"{what}: {ours:.1f} s against {theirs:.1f} s for {whose}: {theirs / ours:.1f}x", flush=True)
