"""Divide the read-out's layers between this machine's cores.

A small grid's steps are so short that threads spend much of their time waiting for the interpreter's lock. So all
threads but one hand their layers to processes of their own.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from threading import Lock

import torch

from ctxq_assets.readout.parallel import MOST_WORKERS, SMALL_GRID, default_device, each
from ctxq_resources.store.files import Store

FEWEST_FOR_PROCESSES = 8  # layers; with fewer, importing torch again costs more than it saves
DONE = b"done\n"
Call = Callable[[], None]


class Worker:
    """A process that makes pickled calls. It ends when this one does, since its input then closes."""

    def __init__(self, threads: int) -> None:
        # A pool of multiprocessing's would run the caller's main script again, and outlive a run that is killed.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": str(threads)},
        )

    def made(self, call: Call) -> bool:
        """Has the process make a call, and says whether it did. One that raises ends the process."""
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            pickle.dump(call, self.process.stdin)
            self.process.stdin.flush()
        return self.process.stdout.readline() == DONE


def do_layers(calls: Sequence[Call], cells: int, store: Store, advance: Call) -> None:
    """Makes each layer's call, and calls `advance` as each one ends."""
    # A large layer fills the memory and every core, and a bucket's store remembers one layer at a time.
    if cells > SMALL_GRID or store.backend.is_remote or default_device().type != "cpu":
        for call in calls:
            call()
            advance()
        return
    cores, advancing = torch.get_num_threads(), Lock()
    count = min(cores, MOST_WORKERS)
    idle: SimpleQueue[Worker | None] = SimpleQueue()  # None stands for this process
    for number in range(count):
        idle.put(_worker(number, cores // count) if number and len(calls) >= FEWEST_FOR_PROCESSES else None)

    def make(call: Call) -> None:
        worker = idle.get()
        try:
            # What fails there is tried here, so that its error is raised as any other is.
            if not (worker and worker.made(call)):
                call()
        finally:
            idle.put(worker)
        with advancing:
            advance()

    each(make, calls)


@cache
def _worker(number: int, threads: int) -> Worker:
    """Starts a worker once, so that it serves every genre."""
    return Worker(threads)


if __name__ == "__main__":
    with suppress(EOFError):
        while True:
            pickle.load(sys.stdin.buffer)()
            os.write(sys.stdout.fileno(), DONE)
