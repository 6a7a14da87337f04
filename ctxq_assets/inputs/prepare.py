"""Read and check all of a study's inputs together, so that every problem is reported at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ctxq_assets.inputs.battery import Context, read_battery, shared_between_families, too_few_families
from ctxq_assets.inputs.imports import read_imports
from ctxq_assets.inputs.limits import MOST_CELLS, layer_problems, window_problems
from ctxq_assets.inputs.pools import draw_pools
from ctxq_assets.inputs.problems import collecting
from ctxq_assets.inputs.prompts import build_prompts
from ctxq_assets.inputs.queries import Query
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
    prompts: dict[str, tuple[PromptGrid, Gate, Imports]] = field(default_factory=dict)
    provenance: dict[str, dict[str, str]] = field(default_factory=dict)  # by genre; the battery's is under ""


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
    earlier_problems = len(problems)
    prepared.battery = read_battery(reader(""), study.contexts, count, study.seed, problems)
    sound_battery = len(problems) == earlier_problems
    if sound_battery and study.default_context not in (None, *(context.id for context in prepared.battery)):
        problems.append(f"{path}: default_context: the battery has no context `{study.default_context}`")
    pools = draw_pools(study.genres, prepared.battery, reader, count, study.seed, problems)
    prepared.pools = {name: pool.queries for name, pool in pools.items()}
    for name, pool in prepared.pools.items():
        if (cells := len(pool) * len(prepared.battery)) > MOST_CELLS:
            problems.append(f"{path}: genre `{name}` has {cells:,} cells, and the limit is {MOST_CELLS:,}")
        elif template and prepared.battery:
            grid, gate = build_prompts(template, model, prepared.battery, pool)
            problems += _grid_problems(study, grid, prepared.battery, pool)
            with collecting(problems):
                genre, ids = study.genres[name], pools[name].source_ids if sound_battery else None
                prepared.prompts[name] = (
                    grid,
                    gate,
                    read_imports(reader(name), genre, grid, ids, template.encoder, problems),
                )
    if problems:
        raise InputError(problems)
    return prepared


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
