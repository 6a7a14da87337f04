"""Where the read-out computes. Folds are independent, and too small to divide well, so each core takes whole folds."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

from ctxq_resources.errors import InputError

MOST_WORKERS = 8  # past this, the interpreter's lock is the limit, and each worker takes more cores instead
SMALL_GRID = 3000  # cells
LARGEST_REUSED = 2**25 - 2**16  # bytes

_chosen: ContextVar[torch.device | None] = ContextVar("device", default=None)


def default_device() -> torch.device:
    """Returns the device that `computing_on` has chosen, and otherwise the GPU if there is one."""
    return _chosen.get() or torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def computing_on(device: str | torch.device | None) -> Iterator[None]:
    """Runs the read-out on a device, with TF32 off: it would leave a float32 product three digits."""
    token = _chosen.set(default_device() if device is None else _usable(device))
    # Once it has freed a block this large, glibc reuses smaller ones, and does not map fresh pages for each array.
    np.empty(LARGEST_REUSED, np.uint8)
    matmul = torch.backends.cuda.matmul
    had_tf32 = matmul.fp32_precision == "tf32"
    if had_tf32:
        matmul.allow_tf32 = False
    try:
        yield
    finally:
        if had_tf32:
            matmul.allow_tf32 = True
        _chosen.reset(token)


def _usable(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        if device.type not in ("cpu", "cuda"):
            raise RuntimeError("the read-out needs float64, and runs on `cpu` or `cuda`")
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"`device` cannot be {name!r}: {error}") from error
    return device


def each[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Applies a function to each item, with the cores divided between them. A worker's own calls use its share."""
    cores, device, items = torch.get_num_threads(), default_device(), list(items)
    workers = min(cores, MOST_WORKERS, len(items)) if device.type == "cpu" else 1

    def start() -> None:
        torch.get_num_threads()  # a thread's first call takes up the count that any thread last set
        torch.set_num_threads(cores // workers)
        _chosen.set(device)

    def run(item: Item) -> Result:
        with torch.inference_mode():
            return function(item)

    if workers <= 1:
        return [run(item) for item in items]
    try:
        with ThreadPoolExecutor(workers, initializer=start) as pool:
            return list(pool.map(run, items))
    finally:
        torch.set_num_threads(cores)


def each_if_small[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], cells: int) -> list[Result]:
    """Acts as `each` on a small grid. On a large one, it takes one item at a time, to bound the memory."""
    if cells <= SMALL_GRID:
        return each(function, items)
    return [function(item) for item in items]
