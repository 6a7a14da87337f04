"""Read back the revisions of the battery, queries and prompts."""

from functools import lru_cache

from pydantic import BaseModel

from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import ROOT
from ctxq_assets.tasks.grid import Imports, PromptGrid
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Manifest

BATTERY = Node("battery")


class BatteryFacts(BaseModel):
    contexts: int
    default_context: str | None
    sources: dict[str, str]  # the revision of each published source


class QueryFacts(BaseModel):
    queries: int
    sources: dict[str, str]


class PromptFacts(BaseModel):
    """What planning needs of a grid, without loading it."""

    model: str  # a hash of its identity
    layers: int
    window: int | None
    cells: int
    families: int
    longest: dict[str, tuple[int, str]]  # by context: the length and the query of its longest prompt


class StoredContext(BaseModel):
    id: str
    family: str
    system: str
    messages: list[dict[str, str]]
    carried: dict[str, str] = {}  # the source's other columns


class StoredQuery(BaseModel):
    id: str
    text: str
    group: str
    tokens: int
    fold: int


def queries_node(genre: str) -> Node:
    return Node("queries", ROOT, genre)


def prompts_node(genre: str) -> Node:
    return Node("prompts", ROOT, genre)


def battery_facts(step: Step) -> BatteryFacts:
    return BatteryFacts(**step.load(BATTERY).info)


def contexts_of(step: Step) -> list[StoredContext]:
    return [StoredContext(**row) for row in step.store.get_json(step.load(BATTERY).files["contexts"])]


def queries_of(step: Step) -> list[StoredQuery]:
    file = step.load(queries_node(step.node.genre)).files["queries"]
    return [StoredQuery(**row) for row in step.store.get_json(file)]


def prompts_of(step: Step) -> Manifest:
    return step.load(prompts_node(step.node.genre))


def prompt_facts(step: Step) -> PromptFacts:
    return PromptFacts(**prompts_of(step).info)


def grid_of(step: Step, genre: str | None = None) -> PromptGrid:
    """Returns the prompts of the step's genre, or of another."""
    return _grid(step.store, step.load(prompts_node(genre or step.node.genre)).files["grid"])


def imports_of(step: Step) -> Imports:
    """A round that changes generation makes its own answers, so only the root round takes imports."""
    if step.round.generator != ROOT:
        return Imports({}, {})
    return Imports(**step.store.get_json(prompts_of(step).files["imports"]))


@lru_cache(maxsize=8)
def _grid(store: Store, file: str) -> PromptGrid:
    return PromptGrid.of(store.get_json(file))
