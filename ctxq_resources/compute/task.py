"""A task is heavy work that needs only the store, so it is the same here and on other machines."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from ctxq_resources.errors import CtxqError
from ctxq_resources.store.files import Store


@dataclass(frozen=True)
class Share:
    """One machine's part of a task."""

    index: int = 0
    count: int = 1


@dataclass(frozen=True)
class HubRepository:
    """A model or an adapter that a task loads from the Hugging Face hub."""

    name: str
    commit: str | None
    config: str = "config.json"  # a file that it is sure to hold


class Task(BaseModel, ABC):
    """A subclass's fields travel to a worker as JSON."""

    model_config = ConfigDict(frozen=True)

    memory_remedy: ClassVar[str] = "Use a GPU with more"

    most_shares: int = 1
    gpu_hours: float = 0  # an estimate, without start-up
    repositories: list[HubRepository] = []
    uses_vllm: bool = False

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
                f"even the smallest batch does not fit in GPU memory. {self.memory_remedy}. Finished work is kept"
            ) from error
