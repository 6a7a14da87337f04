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
from ctxq_assets.inputs.template import open_template
from ctxq_assets.study.schema import Study
from ctxq_assets.tasks.grid import Imports, PromptGrid
from ctxq_resources.errors import InputError
from ctxq_resources.gates import Gate
from ctxq_resources.model.identity import Location, ModelIdentity, load_tokenizer
from ctxq_resources.store.files import Store


@dataclass
class Prepared:
    battery: list[Context] = field(default_factory=list)
    pools: dict[str, list[Query]] = field(default_factory=dict)
    prompts: dict[str, tuple[PromptGrid, Gate, Imports]] = field(default_factory=dict)
    provenance: dict[str, dict[str, str]] = field(default_factory=dict)  # by genre; the battery's is under ""


def prepare(study: Study, path: Path, store: Store, identify: Callable[[], tuple[ModelIdentity, Location]]) -> Prepared:
    """Return the study's battery, pools and prompts, or raise one error that lists each cause of a fault."""
    prepared, problems, template = Prepared(), list[str](), None

    def reader(name: str) -> Reader:
        return Reader(path.parent, store, prepared.provenance.setdefault(name, {}))

    with collecting(problems, f"{path}: "):
        model, location = identify()
        problems += [f"{path}: {problem}" for problem in layer_problems(study, model.layers)]
        template = open_template(load_tokenizer(model, location), model, study.model, path.parent)
    # With no tokenizer, words stand in for tokens, so that the files' own problems are still found.
    count_tokens = template.encoder.count if template else _count_words

    earlier_problems = len(problems)
    prepared.battery = read_battery(reader(""), study.contexts, count_tokens, study.seed, problems)
    # While contexts are refused, what follows from their absence is no further fault.
    sound_battery = len(problems) == earlier_problems
    if sound_battery and study.default_context not in (None, *(context.id for context in prepared.battery)):
        problems.append(f"{path}: default_context: the battery has no context `{study.default_context}`")

    pools = draw_pools(study.genres, prepared.battery, reader, count_tokens, study.seed, problems)
    for name, pool in pools.items():
        prepared.pools[name] = pool.queries
        cells = len(pool.queries) * len(prepared.battery)
        if cells > MOST_CELLS:
            problems.append(f"{path}: genre `{name}` has {cells:,} cells, and the limit is {MOST_CELLS:,}")
        elif template and prepared.battery:
            grid, gate = build_prompts(template, model, prepared.battery, pool.queries)
            if sound_battery:
                problems += family_problems(grid, prepared.battery)
            query_ids = pool.source_ids if sound_battery and pool.sound else None
            genre, samples = study.genres[name], study.generation.samples
            imports = read_imports(reader(name), genre, grid, samples, query_ids, template.encode_answer, problems)
            prepared.prompts[name] = grid, gate, imports
    if prepared.prompts:
        problems += window_problems(study, model.window, _longest_prompts(prepared))
    if problems:
        raise InputError(problems)
    return prepared


def _count_words(texts: list[str]) -> list[int]:
    return [len(text.split()) for text in texts]


def family_problems(grid: PromptGrid, battery: list[Context]) -> Iterator[str]:
    """Check the families again as the chat template leaves them: it may drop contexts, or make two the same."""
    prefixes = {context: tuple(line.prefix) for context, line in zip(grid.contexts, grid.lines)}
    kept = [context for context in battery if context.id in prefixes]
    yield from shared_between_families(kept, lambda context: prefixes[context.id])
    if grid.dropped_contexts:
        name, reason = next(iter(grid.dropped_contexts.items()))
        cause = f"{len(grid.dropped_contexts)} contexts are left out, such as `{name}`, as {reason}"
        yield from too_few_families(kept, cause)


def _longest_prompts(prepared: Prepared) -> dict[str, tuple[int, str]]:
    """Return, by the place of each context, the length of its longest prompt in any genre and that query's place."""
    context_places = {context.id: context.where for context in prepared.battery}
    longest: dict[str, tuple[int, str]] = {}
    for genre, (grid, _, _) in prepared.prompts.items():
        query_places = {query.id: query.where for query in prepared.pools[genre]}
        for context, (tokens, query) in grid.longest().items():
            place = context_places[context]
            longest[place] = max(longest.get(place, (0, "")), (tokens, query_places[query]))
    return longest
