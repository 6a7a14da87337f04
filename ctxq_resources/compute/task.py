"""A task is heavy work that needs only the store, so it is the same here and on a VM."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from ctxq_resources.errors import CtxqError
from ctxq_resources.store.files import Store


@dataclass(frozen=True)
class Share:
    """One machine's part of a task."""

    index: int = 0
    count: int = 1


class Task(BaseModel, ABC):
    """A subclass's fields travel to a worker as JSON."""

    model_config = ConfigDict(frozen=True)

    most_shares: int = 1
    gpu_hours: float = 0  # an estimate, without start-up

    @property
    def entry_point(self) -> str:
        """Returns the name by which a worker finds this class."""
        return f"{type(self).__module__}:{type(self).__qualname__}"

    @abstractmethod
    def work(self, store: Store, share: Share) -> None:
        """Does whatever of its share the store still lacks."""

    def run(self, store: Store, share: Share) -> None:
        import torch

        try:
            self.work(store, share)
        except torch.OutOfMemoryError as error:
            raise CtxqError(
                "even the smallest batch does not fit in GPU memory. Shorten the longest context, or spread the "
                "model over more GPUs with `model: {name: ..., device_map: auto}`. Finished work is kept"
            ) from error
