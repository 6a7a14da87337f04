"""Read back the revisions of the battery, queries and prompts."""

from functools import lru_cache

from pydantic import BaseModel

from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.compare import at_same_depth
from ctxq_assets.study.rounds import ROOT, root_of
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


class FirstModel(BaseModel):
    """What a compared model's prompts record of the study's own model."""

    layers: int
    shared_tokens: int  # how many token ids, from 0 up, mean the same to both; 0 if their vocabularies disagree
    differences: list[str]  # each, such as "has another vocabulary", rules out subtracting their activations


class PromptFacts(BaseModel):
    """What planning needs of a grid, without loading it."""

    model: str  # a hash of its identity
    layers: int
    window: int | None
    cells: int
    families: int
    longest: dict[str, tuple[int, str]]  # by context: the length and the query of its longest prompt
    first_model: FirstModel | None = None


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


def prompts_node(genre: str, round_: str) -> Node:
    """Returns the prompts of the model that a round belongs to."""
    return Node("prompts", root_of(round_), genre)


def battery_facts(step: Step) -> BatteryFacts:
    return BatteryFacts(**step.load(BATTERY).info)


def contexts_of(step: Step) -> list[StoredContext]:
    return [StoredContext(**row) for row in step.store.get_json(step.load(BATTERY).files["contexts"])]


def queries_of(step: Step) -> list[StoredQuery]:
    file = step.load(queries_node(step.node.genre)).files["queries"]
    return [StoredQuery(**row) for row in step.store.get_json(file)]


def prompts_of(step: Step) -> Manifest:
    return step.load(prompts_node(step.node.genre, step.node.round))


def prompt_facts(step: Step) -> PromptFacts:
    return PromptFacts(**prompts_of(step).info)


def grid_of(step: Step, genre: str | None = None) -> PromptGrid:
    """Returns the prompts of the step's genre, or of another."""
    return _grid(step.store, step.load(prompts_node(genre or step.node.genre, step.node.round)).files["grid"])


def layers_of(step: Step) -> tuple[list[int], int]:
    """Returns the layers to fit, and the headline among them. The study file numbers them as the first model does."""
    facts, study = prompt_facts(step), step.study
    if facts.first_model is None or facts.first_model.layers == facts.layers:
        return study.layers(facts.layers)
    layers, headline = study.layers(facts.first_model.layers)
    matched = {layer: at_same_depth(layer, facts.first_model.layers, facts.layers) for layer in layers}
    return sorted(set(matched.values()) if study.readout.layers else range(facts.layers)), matched[headline]


def imports_of(step: Step) -> Imports:
    """A round that changes generation makes its own answers, as does a compared model, so neither takes imports."""
    if step.round.generator != ROOT:
        return Imports({}, {})
    return Imports(**step.store.get_json(prompts_of(step).files["imports"]))


@lru_cache(maxsize=8)
def _grid(store: Store, file: str) -> PromptGrid:
    return PromptGrid.of(store.get_json(file))
