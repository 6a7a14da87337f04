"""The last model stays in memory, since a run's stages take turns with it."""

import gc
from typing import Any

import torch

resident: dict[tuple[str, str | None], Any] = {}
bases: dict[tuple[str, str | None], Any] = {}  # the resident model's base, if its adapter can be swapped


def release() -> None:
    if resident or bases:
        resident.clear()
        bases.clear()
        gc.collect()
        torch.cuda.empty_cache()
