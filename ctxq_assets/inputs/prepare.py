"""Read and check all of a study's inputs together, so that every problem is reported at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ctxq_assets.inputs.battery import Context, read_battery, shared_between_families, too_few_families
from ctxq_assets.inputs.corpora import CountTokens, corpus_contexts
from ctxq_assets.inputs.imports import read_imports
from ctxq_assets.inputs.limits import MOST_CELLS, layer_problems, window_problems
from ctxq_assets.inputs.prompts import build_prompts
from ctxq_assets.inputs.queries import Query, choose_pool, pool_problems, read_candidates
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.inputs.template import ChatTemplate, Inexpressible
from ctxq_assets.study.schema import Study
from ctxq_assets.tasks.grid import Imports, PromptGrid
from ctxq_resources.errors import InputError
from ctxq_resources.gates import Gate
from ctxq_resources.model.identity import ModelIdentity, load_tokenizer
from ctxq_resources.store.files import Store


@dataclass
class Prepared:
    battery: list[Context] = field(default_factory=list)
    pools: dict[str, list[Query]] = field(default_factory=dict)
    candidates: dict[str, set[str]] = field(default_factory=dict)
    prompts: dict[str, tuple[PromptGrid, Gate, Imports]] = field(default_factory=dict)
    provenance: dict[str, dict[str, str]] = field(default_factory=dict)  # by genre; the battery's is under ""


@contextmanager
def collecting(problems: list[str], prefix: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems += [prefix + problem for problem in error.problems]


def prepare(study: Study, path: Path, store: Store, location: str, identify: Callable[[], ModelIdentity]) -> Prepared:
    prepared, problems, template = Prepared(), list[str](), None

    def reader(name: str) -> Reader:
        return Reader(path.parent, store, prepared.provenance.setdefault(name, {}))

    with collecting(problems, f"{path}: "):
        model = identify()
        problems += [f"{path}: {problem}" for problem in layer_problems(study, model.layers)]
        try:
            template = ChatTemplate(load_tokenizer(model, location), study.model.template_options, model.date)
        except (Inexpressible, TypeError, IndexError) as error:
            raise InputError(f"the chat template cannot render a plain conversation: {error}") from error
    # With no tokenizer, words stand in for tokens, so that the files' own problems are still found.
    count = template.encoder.count if template else lambda texts: [len(text.split()) for text in texts]
    with collecting(problems):
        rows = [
            row
            for source in study.contexts
            for row in (
                corpus_contexts(reader(""), source, count, study.seed)
                if source.corpus
                else reader("").rows(source, "family")
            )
        ]
        prepared.battery = read_battery(rows, problems)
        if study.default_context not in (None, *(context.id for context in prepared.battery)):
            problems.append(f"{path}: default_context: the battery has no context `{study.default_context}`")
    _draw_pools(study, prepared, reader, count, problems)
    for name, pool in prepared.pools.items():
        if (cells := len(pool) * len(prepared.battery)) > MOST_CELLS:
            problems.append(f"{path}: genre `{name}` has {cells:,} cells, and the limit is {MOST_CELLS:,}")
        elif template and prepared.battery:
            grid, gate = build_prompts(template, model, prepared.battery, pool)
            problems += _grid_problems(study, grid, prepared.battery, pool)
            with collecting(problems):
                genre, ids = study.genres[name], prepared.candidates[name]
                prepared.prompts[name] = (
                    grid,
                    gate,
                    read_imports(reader(name), genre, grid, ids, template.encoder, problems),
                )
    if problems:
        raise InputError(problems)
    return prepared


def _draw_pools(
    study: Study, prepared: Prepared, reader: Callable[[str], Reader], count: CountTokens, problems: list[str]
) -> None:
    pools = prepared.pools
    # A genre comes after those that it must match or must not overlap.
    for name, genre in sorted(
        study.genres.items(), key=lambda g: (bool(g[1].match_lengths), g[1].filtered, bool(g[1].train_on))
    ):
        candidates = []
        with collecting(problems):
            candidates = read_candidates(reader(name), genre, problems)
            prepared.candidates[name] = {query.id for query in candidates}
        if name in prepared.candidates and genre.match_lengths in (None, *pools):
            others = [turn["content"] for context in prepared.battery for turn in context.conversation]
            others += [query.text for pool in pools.values() for query in pool]
            reference = [query.tokens for query in pools.get(genre.match_lengths or "", [])]
            with collecting(problems, f"{genre.queries.file or genre.queries.hub or genre.queries.corpus}: "):
                pools[name] = choose_pool(candidates, genre, count, others, reference, study.seed)
    for name, pool in pools.items():
        genre = study.genres[name]
        problems += pool_problems(name, genre, pool, pools.get(genre.train_on or "", []))


def _grid_problems(study: Study, grid: PromptGrid, battery: list[Context], pool: list[Query]) -> Iterator[str]:
    prefixes = {context: tuple(line.prefix) for context, line in zip(grid.contexts, grid.lines)}
    kept = [context for context in battery if context.id in prefixes]
    yield from shared_between_families(kept, lambda context: prefixes[context.id])
    if grid.dropped_contexts:
        name, reason = next(iter(grid.dropped_contexts.items()))
        yield from too_few_families(
            kept, f"{len(grid.dropped_contexts)} contexts are left out, such as `{name}`, as {reason}"
        )
    rows = {context.id: context.where for context in kept}, {query.id: query.where for query in pool}
    longest = {rows[0][context]: (tokens, rows[1][query]) for context, (tokens, query) in grid.longest().items()}
    yield from window_problems(study, grid.model.window, longest)
