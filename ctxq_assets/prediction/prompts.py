"""Read the contexts and queries to predict for, and cross them with as little rendering as the arm needs."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ctxq_assets.assets.inputs.model_files import model_location
from ctxq_assets.assets.inputs.stored import contexts_of, grid_of, queries_of
from ctxq_assets.inputs.contexts import Context, context_rows, read_contexts
from ctxq_assets.inputs.problems import RowProblems, repeats
from ctxq_assets.inputs.prompts import build_prompts
from ctxq_assets.inputs.queries import Query, read_candidates
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.inputs.template import open_template
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.sources import Genre, Source
from ctxq_assets.study.specs import PartRead
from ctxq_assets.tasks.grid import PromptGrid, ReadGrid
from ctxq_resources.errors import InputError
from ctxq_resources.gates import enforce
from ctxq_resources.model.identity import load_tokenizer

Given = (
    str | Path | Sequence[Any] | None
)  # a file; or texts or rows, as a JSON file would hold them; or the study's own
MOST_CELLS = 2_000_000
MOST_CELLS_PASSED = 250_000  # where each cell needs a pass of its own


@dataclass(frozen=True)
class NewPrompts:
    """The default context, if there is one, is added as the last of `contexts`, to measure shifts from."""

    contexts: list[Context]
    queries: list[Query]
    has_default: bool


def read_prompts(step: Step, contexts: Given, queries: Given, default: str | None) -> NewPrompts:
    kept = set(grid_of(step).contexts)
    own = [
        Context(c.id, c.family, c.system, c.messages, f"context `{c.id}`") for c in contexts_of(step) if c.id in kept
    ]
    new_contexts = own if contexts is None else _read_contexts(step, contexts)
    new_queries = study_queries(step) if queries is None else _read_queries(step, queries)
    if (cells := len(new_contexts) * len(new_queries)) > MOST_CELLS:
        raise InputError(f"these contexts and queries make {cells:,} cells, and the limit is {MOST_CELLS:,}")
    reference = [context for context in own if context.id == default]
    return NewPrompts(new_contexts + reference, new_queries, bool(reference))


def study_queries(step: Step) -> list[Query]:
    return [Query(query.id, query.text, query.group, f"query `{query.id}`") for query in queries_of(step)]


def reads_of(step: Step, prompts: NewPrompts, parts: Sequence[PartRead], position_free: bool) -> dict[str, ReadGrid]:
    """Returns each part's reads: (contexts or 1, queries or 1)."""
    model = grid_of(step).model
    tokenizer = load_tokenizer(model, model_location(step.project, model))
    template = open_template(tokenizer, model, step.study.model, step.project.path.parent)
    # Positions stand in for ids, since the default context may share its id with a new one.
    numbered = [replace(context, id=str(index)) for index, context in enumerate(prompts.contexts)]

    def cross(contexts: list[Context], queries: list[Query]) -> PromptGrid:
        grid, gate = build_prompts(template, model, contexts, queries)
        places = {context.id: context.where for context in contexts}
        problems = [f"{places[name]}: it cannot be used, as {why}" for name, why in grid.dropped_contexts.items()]
        for name, (tokens, query) in grid.longest().items():
            if model.window and tokens > model.window:
                problems.append(f"{places[name]}, with query `{query}`: {tokens:,} tokens pass the model's window")
        if problems:
            raise InputError(problems)
        enforce([gate])
        return grid

    by_cell = [w.part for w in parts if w.part in ("full", "qry_mix") or (w.part == "qry_iii" and not position_free)]
    if by_cell:
        if (cells := len(numbered) * len(prompts.queries)) > MOST_CELLS_PASSED:
            raise InputError(f"`{by_cell[0]}` needs a pass for each of {cells:,} cells, over {MOST_CELLS_PASSED:,}")
        for_contexts = for_queries = cross(numbered, prompts.queries)
    else:
        # Where C ends can depend on what follows it, so a few of the study's own queries settle that as they did.
        for_contexts, for_queries = cross(numbered, study_queries(step)[:4]), cross(numbered[-1:], prompts.queries)
    return {w.part: (for_contexts if w.part == "ctx" else for_queries).reads(w, position_free) for w in parts}


def _read_contexts(step: Step, given: Given) -> list[Context]:
    problems = RowProblems()
    with _as_source(given, "contexts") as source:
        contexts = read_contexts(context_rows(Reader(Path(), step.store), source), 1, problems)
    _refuse_faults(problems, contexts)
    return contexts


def _read_queries(step: Step, given: Given) -> list[Query]:
    with _as_source(given, "queries") as source:
        candidates = read_candidates(Reader(Path(), step.store), Genre(queries=source))
    _refuse_faults(candidates.problems, candidates.queries)
    return candidates.queries


def _refuse_faults(problems: RowProblems, rows: Sequence[Context | Query]) -> None:
    lines = problems.lines()
    lines += [f"{b.where}: the id `{b.id}` is also at {a.where}" for a, b in repeats(rows, lambda row: row.id)]
    if lines:
        raise InputError(lines)


@contextmanager
def _as_source(given: Given, name: str) -> Iterator[Source]:
    """A list is read as the file that would hold it, so that both are checked alike."""
    if isinstance(given, str | Path):
        yield Source(file=str(given))
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in given or []))
        yield Source(file=str(path))
