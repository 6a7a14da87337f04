"""Sort out the answers and rows that release 0.1.0 stored for a model: drop the wrong ones, and keep all others.

Only the shelves change. A published revision names its files itself, so pins and old results stay as they are.
"""

from ctxq_assets.study.rounds import resolve_rounds
from ctxq_assets.study.schema import Study
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Manifest, Revisions
from ctxq_resources.store.shards import Answers, Rows, Shelf

VERSION = 1  # of prompts, of generation and of capture, in that release


def sort_out_earlier_work(store: Store, study: Study, grid: PromptGrid) -> None:
    """It can be run again: what it has dropped is gone, and what it has copied keeps its name."""
    revisions = Revisions(store)
    manifests = [revisions.manifest(name.removeprefix("revisions/")) for name in store.records("revisions")]
    by_model: dict[str, list[Manifest]] = {}
    for manifest in manifests:
        if manifest.recipe.asset == "prompts" and manifest.recipe.version == VERSION:
            by_model.setdefault(manifest.info["model"], []).append(manifest)
    for prompts in by_model.values():
        earlier = ModelIdentity.of(store.get_json(prompts[0].files["grid"])["model"])
        if earlier.numerics == grid.model.numerics:
            # An interrupted run has answers on its shelves and no revision, so the study's own caps count too.
            caps = {round_.generation.max_tokens for round_ in resolve_rounds(study).values()}
            caps |= _caps_used(prompts, manifests)
            longest_prompt = max(tokens for one in prompts for tokens, _ in one.info["longest"].values())
            _sort_out(store, earlier, grid, caps, longest_prompt + max(caps))


def _caps_used(prompts: list[Manifest], manifests: list[Manifest]) -> set[int]:
    names = {one.revision for one in prompts}
    answered = (one.recipe for one in manifests if one.recipe.asset == "completions")
    return {recipe.settings["max_tokens"] for recipe in answered if names.intersection(recipe.inputs.values())}


def _sort_out(store: Store, earlier: ModelIdentity, grid: PromptGrid, caps: set[int], longest: int) -> None:
    doubts, stops = grid.model.doubts, grid.answer_format.stops
    engine = (VERSION, earlier.numerics, earlier.engine)
    for again in (False, True):
        if doubts.rows is not None and longest > doubts.rows:
            _drop_unchecked(Rows(store, "rows", VERSION, earlier.numerics, again), marker="way")
        for cap in caps:
            shelf = Answers(store, "answers", *engine, earlier.stop_ids, cap, again)
            if doubts.answers is not None and longest > doubts.answers:
                _drop_unchecked(shelf, marker="score")
            elif set(earlier.stop_ids) < set(stops):
                _cut_at_new_stops(shelf, Answers(store, "answers", *engine, stops, cap, again), grid.answer_format)


def _drop_unchecked(shelf: Shelf, marker: str) -> None:
    """Drop the shards that lack a field which later releases write."""
    for name, shard in shelf.store.records(shelf.folder).items():
        if marker not in shard:
            shelf.store.drop_record(name)


def _cut_at_new_stops(shelf: Answers, stricter: Answers, answer_format: AnswerFormat) -> None:
    """An answer under more stops is the beginning of the answer under fewer, so none is generated again."""
    if known := shelf.known():
        stricter.add({key: answer_format.trim(tokens) for key, tokens in known.items()})
