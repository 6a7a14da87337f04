"""The last model stays in memory, since a run's stages take turns with it."""

import gc
from typing import Any

import torch

resident: dict[tuple[str, str | None], Any] = {}


def release() -> None:
    if resident:
        resident.clear()
        gc.collect()
        torch.cuda.empty_cache()
