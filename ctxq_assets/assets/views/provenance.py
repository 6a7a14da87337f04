"""The tables that say where results came from, and what is absent."""

from collections.abc import Iterator
from datetime import date
from importlib.metadata import version
from pathlib import Path

from ctxq_assets.assets.inputs.stored import BATTERY, battery_facts, grid_of, prompts_node
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import NOTES, Batches, columns
from ctxq_assets.lineage.setups import Setup
from ctxq_assets.lineage.states import LastResults
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.compare import round_of
from ctxq_assets.study.model import Model
from ctxq_assets.study.rounds import ROOT
from ctxq_resources.model.identity import Adapter, ModelIdentity
from ctxq_resources.store.hashing import digest

NODE = "asset:text partition:text"
TABLES = {
    "gates": columns(f"{NODE} round genre gate:text status:text detail:text"),
    "gate_scores": columns(f"{NODE} round genre gate:text cosine"),
    "lineage": columns(f"{NODE} revision:text input_asset:text input_partition:text input_revision:text pinned:bool"),
    "partitions": columns(f"{NODE} round genre status:text reason:text revision:text pinned_by:text"),
    "notes": NOTES,
    "settings": columns("key:text value_text:text"),
}


def rows(results: LastResults) -> Batches:
    partitions, gates, scores, lineage = [], [], [], []
    for node in results.nodes:
        state, setup = results.state(node), results.setups[node.round]
        revision = state.manifest.revision if state.manifest else None
        named = {"asset": node.asset, "partition": node.partition}
        located = named | {"round": node.round if node.genre else None, "genre": node.genre or None}
        found = {"status": state.status, "reason": state.reason, "revision": revision, "pinned_by": setup.pinned_by}
        partitions.append(located | found)
        for gate in state.gates:
            if gate.status != "skipped":
                gates.append(located | {"gate": gate.name, "status": gate.status, "detail": gate.detail})
                scores += [located | {"gate": gate.name, "cosine": score} for score in gate.scores]
        for name, read in state.manifest.recipe.inputs.items() if state.manifest else []:
            source = Node.named(name)
            edge = {"input_asset": source.asset, "input_partition": source.partition, "input_revision": read}
            lineage.append(named | edge | {"revision": revision, "pinned": name in setup.frozen})
    yield "partitions", partitions
    yield "gates", gates
    yield "gate_scores", scores
    yield "lineage", lineage
    if results.snapshot.out_of_date:
        yield "notes", [{"note": out_of_date_sentence(results)}]
    yield "settings", [{"key": key, "value_text": str(value)} for key, value in _settings(results)]


def out_of_date_sentence(results: LastResults) -> str:
    return f"These results are out of date, since {results.snapshot.out_of_date}. `ctxq run` brings them up to date."


def study_name(path: Path) -> str:
    """Names a study after its file, or after its folder if the file has the name that every study starts with."""
    return path.parent.name if path.stem == "study" else path.stem


def _shareable(name: str) -> str:
    """A report gets shared, and a path on this machine should not be."""
    return Path(name).name if Path(name).is_absolute() else name


def _settings(results: LastResults) -> Iterator[tuple[str, object]]:
    study, readout = results.study, results.study.readout
    if results.snapshot.out_of_date:
        yield "out of date", out_of_date_sentence(results)
    yield "study", study_name(results.project.path)
    yield "date", date.today().isoformat()
    yield "model", _shareable(study.model.name)
    if model := _identity(results, ROOT):
        layers, headline = study.layers(model.layers)
        yield "model revision", model.commit or f"files hashed as {digest(model.hashes)}"
        if adapter := model.adapter:
            yield "adapter", _shareable(adapter.name)
            yield "adapter revision", adapter.commit or f"files hashed as {digest(adapter.hashes)}"
            yield "base model", _shareable(model.name)
        yield "dtype", model.dtype
        yield "generation engine", model.engine
        yield "template date", model.date
        yield "layers", ", ".join(map(str, layers))
        yield "headline layer", headline
    if study.generation.sampled:
        yield from study.generation.model_dump(exclude={"max_tokens"}).items()
    yield "rank", readout.rank
    yield "permutations", readout.permutations
    yield "permute", readout.permute
    yield "bootstrap draws", readout.bootstrap
    yield "seed", study.seed
    yield "null seed", study.seed if readout.null_seed is None else readout.null_seed
    for name, genre in study.genres.items():
        yield f"train_on of genre {name}", genre.train_on or name
    for name, setup in results.setups.items():
        if not setup.round.model or setup.pinned_by:
            yield f"round {name}", _round_in_words(setup)
    for name, spec in study.compare.items():
        yield f"compared model {name}", _model_in_words(spec, _identity(results, round_of(name, ROOT)))
    for manifest in results.current.values():
        for name, revision in manifest.info.get("sources", {}).items():
            yield f"source {name}", revision
    if BATTERY in results.current:
        yield "default context", battery_facts(Step(results, BATTERY)).default_context or "none"
    yield "ctxq version", version("ctxq")


def _identity(results: LastResults, round_: str) -> ModelIdentity | None:
    """Returns exactly which model a round has, once any of its prompts are current."""
    prompts = (prompts_node(genre, round_) for genre in results.study.genres)
    return next((grid_of(Step(results, node)).model for node in prompts if node in results.current), None)


def _model_in_words(spec: Model, model: ModelIdentity | None) -> str:
    if model is None:
        return _shareable(spec.name)
    words = _at_its_revision(model)
    if model.adapter:
        words += f", with the adapter {_at_its_revision(model.adapter)}"
    if spec.chat_template:
        words += f", under the chat template {_shareable(spec.chat_template)}"
    return f"{words}, in {model.dtype}"


def _at_its_revision(part: ModelIdentity | Adapter) -> str:
    return f"{_shareable(part.name)} ({part.commit or f'files hashed as {digest(part.hashes)}'})"


def _round_in_words(setup: Setup) -> str:
    round_, summary, words = setup.round, setup.round.summary, []
    if round_.parent and setup.pinned_by:
        words.append(f"after {round_.parent.name} (pinned, at rank {setup.study.readout.rank})")
    elif round_.parent:
        words.append(f"after {round_.parent.name}")
    words.append(f"{summary.pool} of the {summary.span} span, skipping {summary.skip}")
    words.append(f"selection {round_.selection}")
    words.append(f"answers up to {round_.generation.max_tokens} tokens")
    return "; ".join(words)
