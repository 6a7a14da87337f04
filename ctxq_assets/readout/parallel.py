"""Folds are independent, and their matrices are too small to divide well. So each core takes whole folds."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

MOST_WORKERS = 8  # past this, the interpreter's lock is the limit, and each worker takes more cores instead
Item = TypeVar("Item")
Result = TypeVar("Result")


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    cores = torch.get_num_threads()
    workers = min(cores, MOST_WORKERS) if default_device().type == "cpu" else 1

    def run(item: Item) -> Result:
        with torch.inference_mode():
            return function(item)

    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(cores // workers,)) as pool:
            return list(pool.map(run, items))
    finally:
        torch.set_num_threads(cores)
