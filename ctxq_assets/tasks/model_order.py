"""What the model is asked to do for one partition, and the shelves on which its work is kept."""

from ctxq_assets.study.model import Generation
from ctxq_assets.study.specs import PartRead, Spec
from ctxq_assets.tasks.answer_shelf import AnswerShelf
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.store.files import Store
from ctxq_resources.store.shards import Rows


class GenerationSpec(Spec):
    """All that decides a round's answers, beside its prompts."""

    max_tokens: int
    temperature: float = 0
    top_p: float = 1
    seed: int = 0
    samples: int = 1

    @classmethod
    def of(cls, generation: Generation, seed: int) -> GenerationSpec:
        return cls(**generation.model_dump(), seed=seed if generation.sampled else 0)

    @property
    def decoding(self) -> Decoding:
        """Returns what decides any one answer, which is all but their number."""
        return Decoding(**self.model_dump(exclude={"samples"}))


class ModelVersions(Spec):
    """The versions of the assets that generate and that capture."""

    generation: int
    capture: int


class Borrowed(Spec):
    """A compared model's answers, which an order's own model is to read."""

    grid: str  # the file of that model's prompts
    answers: str | None  # the file of its answers, once they are generated
    shared_tokens: int


class ModelOrder(Spec):
    owner: str  # the node that it is for, which answers for its gates
    versions: ModelVersions
    grid: str  # the file that holds it
    generation: GenerationSpec | None = None
    settled: str | None = None  # a file of answers that are already decided; None marks one never to generate
    generate: bool = False
    targets: bool = False
    imported: list[str] = []  # prompts whose targets need no capture
    parts: list[PartRead] = []
    riders: list[PartRead] = []  # parts that are not asked for, but are kept where generation gives them for nothing
    again: list[str] = []  # prompts for the regeneration check
    borrowed: Borrowed | None = None
    keeps_base: bool = False  # whether another adapter on the same base model may be wanted next

    @property
    def samples(self) -> int:
        return self.generation.samples if self.generation else 1

    def answer_shelf(self, store: Store, grid: PromptGrid, again: bool = False) -> AnswerShelf:
        if self.generation is None:
            raise ValueError(f"the order of {self.owner} involves no answers")
        # A setting at its default stays out of the key, so that adding one orphans no stored answer.
        # All samples share a shelf, since a prompt's key holds its sample's number.
        others = self.generation.model_dump(exclude={"max_tokens", "samples"}, exclude_defaults=True)
        engine = [self.versions.generation, grid.model.numerics, grid.model.engine, grid.answer_format.stops]
        return AnswerShelf(store, "answers", *engine, self.generation.max_tokens, again, *sorted(others.items()))

    def row_shelf(self, store: Store, model: ModelIdentity, again: bool = False) -> Rows:
        return Rows(store, "rows", self.versions.capture, model.numerics, again)
