"""Heavy work is a plain function of the store and a share of the work, the same here and on a VM."""

import importlib
from dataclasses import dataclass
from typing import Any

from ctxq_resources.errors import CtxqError
from ctxq_resources.store.files import Store


@dataclass(frozen=True)
class Share:
    index: int = 0
    count: int = 1


@dataclass(frozen=True)
class Task:
    module: str  # it has run(store, share, **arguments)
    arguments: dict[str, Any]
    most_shares: int = 1
    gpu_hours: float = 0  # an estimate, without start-up

    def run(self, store: Store, share: Share) -> None:
        import torch

        try:
            importlib.import_module(self.module).run(store, share, **self.arguments)
        except torch.OutOfMemoryError as error:
            raise CtxqError(
                "even the smallest batch does not fit in GPU memory. Shorten the longest context, or spread the "
                "model over more GPUs with `model: {name: ..., device_map: auto}`. Finished work is kept"
            ) from error
