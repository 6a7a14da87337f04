"""Time a call, or a command with its peak memory."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def ctxq(*arguments: object) -> tuple[float, float, str]:
    """Seconds, peak GB, and what it printed."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "ctxq_assets.cli", *map(str, arguments)], stdout=output, stderr=output
        )
        peak = 0
        while process.poll() is None:
            peak = max(peak, _high_water_mark(process.pid))
            time.sleep(0.02)
        spent = time.perf_counter() - start
        output.seek(0)
        printed = output.read()
    if process.returncode:
        raise SystemExit(printed)
    return spent, peak / 1e6, printed


def _high_water_mark(process: int) -> int:
    """In kB. getrusage would report this process's own peak, which a child inherits."""
    with Path(f"/proc/{process}/status").open() as status:
        return next((int(line.split()[1]) for line in status if line.startswith("VmHWM")), 0)


def report(what: str, ours: float, theirs: float, whose: str = "the baseline") -> None:
    print(f"{what}: {ours:.1f} s against {theirs:.1f} s for {whose}: {theirs / ours:.1f}x", flush=True)
