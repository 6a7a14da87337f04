"""Make a compared model's prompts, from the battery and the queries that were drawn for the study's own model."""

from dataclasses import replace
from typing import Any

from ctxq_assets.assets.inputs.model_files import StudyModel, model_location
from ctxq_assets.assets.inputs.stored import FirstModel, contexts_of, grid_of, prompts_node, queries_of
from ctxq_assets.inputs.battery import Context
from ctxq_assets.inputs.limits import window_problems
from ctxq_assets.inputs.prepare import family_problems
from ctxq_assets.inputs.prompts import build_prompts
from ctxq_assets.inputs.queries import Query
from ctxq_assets.inputs.template import open_template
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import ROOT
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_resources.errors import InputError
from ctxq_resources.gates import Gate
from ctxq_resources.model.identity import ModelIdentity, load_tokenizer


def compared_prompts(step: Step) -> tuple[PromptGrid, Gate, FirstModel]:
    """Returns the prompts of the step's genre, the outcome of their gate, and how the model is like the first."""
    try:
        return _prompts(step)
    except InputError as error:
        where = f"{step.project.path}: compare.{step.round.model}"
        raise InputError(f"{where}: {problem}" for problem in error.problems) from None


def _prompts(step: Step) -> tuple[PromptGrid, Gate, FirstModel]:
    project, study = step.project, step.study
    first = grid_of(Step(step.states, prompts_node(step.node.genre, ROOT))).model
    # A home keeps what `auto` chose on its first machine, and another precision would look like a shift.
    chosen = {key: getattr(first, key) for key in ("dtype", "engine") if getattr(study.model, key) == "auto"}
    model = StudyModel(project, study.model.model_copy(update=chosen))
    identity, location = model.identify()
    tokenizer = load_tokenizer(identity, location)
    # A template that writes today's date must write the same one for both, whichever day each was first run.
    dated = replace(identity, date=first.date)
    template = open_template(tokenizer, dated, study.model, project.path.parent)

    battery = [Context(**one.model_dump(), where=f"context `{one.id}`") for one in contexts_of(step)]
    pool = [Query(**one.model_dump(), where=f"query `{one.id}`") for one in queries_of(step)]
    grid, gate = build_prompts(template, dated, battery, pool)
    longest = {f"context `{name}`": (tokens, f"query `{query}`") for name, (tokens, query) in grid.longest().items()}
    if problems := [*family_problems(grid, battery), *window_problems(study, identity.window, longest)]:
        raise InputError(problems)
    model.keep(identity)
    first_tokenizer = load_tokenizer(first, model_location(project, first))
    shared = _shared_tokens(first_tokenizer, tokenizer, min(first.vocabulary, identity.vocabulary))
    likeness = FirstModel(layers=first.layers, shared_tokens=shared, differences=_differences(first, identity, shared))
    return grid, gate, likeness


def _shared_tokens(first: Any, second: Any, embeddings: int) -> int:
    """One vocabulary may extend the other, as when a fine-tune adds a token for padding."""
    smaller, larger = sorted((first.get_vocab(), second.get_vocab()), key=len)
    if smaller == larger:
        return embeddings
    return min(embeddings, max(smaller.values()) + 1) if smaller.items() <= larger.items() else 0


def _differences(first: ModelIdentity, second: ModelIdentity, shared_tokens: int) -> list[str]:
    differences = [] if shared_tokens else ["has another vocabulary"]
    if first.hidden != second.hidden:
        differences.append(f"is {second.hidden:,} wide rather than {first.hidden:,}")
    if first.layers != second.layers:
        differences.append(f"has {second.layers} layers rather than {first.layers}")
    return differences
