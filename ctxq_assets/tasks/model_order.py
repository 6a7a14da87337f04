"""What the model is asked to do for one partition, and the shelves on which its work is kept."""

from ctxq_assets.study.model import Generation
from ctxq_assets.study.specs import PartRead, Spec
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.store.files import Store
from ctxq_resources.store.shards import Answers, Rows


class ModelVersions(Spec):
    """The versions of the assets that generate and that capture."""

    generation: int
    capture: int


class ModelOrder(Spec):
    owner: str  # the node that it is for, which answers for its gates
    versions: ModelVersions
    grid: str  # the file that holds it
    generation: Generation | None = None
    settled: str | None = None  # a file of answers that are already decided; None marks one never to generate
    generate: bool = False
    targets: bool = False
    imported: list[str] = []  # prompts whose targets need no capture
    parts: list[PartRead] = []
    again: list[str] = []  # prompts for the regeneration check

    def answer_shelf(self, store: Store, grid: PromptGrid, again: bool = False) -> Answers:
        if self.generation is None:
            raise ValueError(f"the order of {self.owner} involves no answers")
        # A setting at its default stays out of the key, so that adding one orphans no stored answer.
        others = self.generation.model_dump(exclude={"max_tokens"}, exclude_defaults=True)
        engine = [self.versions.generation, grid.model.numerics, grid.model.engine, grid.answer_format.stops]
        return Answers(store, "answers", *engine, self.generation.max_tokens, again, *sorted(others.items()))

    def row_shelf(self, store: Store, model: ModelIdentity, again: bool = False) -> Rows:
        return Rows(store, "rows", self.versions.capture, model.numerics, again)
