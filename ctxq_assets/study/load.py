"""Read a study file, and name the line of each fault in it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ctxq_assets.study.faults import ANCHOR_PREFIX, Fault, explain, nearest
from ctxq_assets.study.rounds import resolve_rounds
from ctxq_assets.study.schema import Study
from ctxq_assets.study.sources import COMPLETION_KEYS, CONTEXT_CORPORA, CONTEXT_KEYS, QUERY_CORPORA, QUERY_KEYS, Source
from ctxq_assets.study.yaml_file import Document, Keys, Place, read_document
from ctxq_resources.errors import InputError

TEMPLATES = Path(__file__).parent / "templates"


def load_study(path: Path) -> Study:
    document = read_document(path)
    try:
        study = Study.model_validate(_settings(document.content))
    except ValidationError as error:
        raise _refusal(path, document, explain(error, document)) from None
    faults = [*_context_faults(study), *_genre_faults(study), *_round_faults(study)]
    if faults:
        raise _refusal(path, document, faults)
    return study


def _settings(content: Any) -> Any:
    """Leave out the keys that only hold anchors, and those with nothing after them, which take their defaults."""
    if not isinstance(content, dict):
        return content
    return {
        key: value
        for key, value in content.items()
        if not key.startswith(ANCHOR_PREFIX) and not (value is None and key in Study.model_fields)
    }


def _refusal(path: Path, document: Document, faults: list[Fault]) -> InputError:
    """Return one error for all faults. A fault in an anchor is given once, however many blocks repeat it."""
    lines: dict[tuple[Place, Keys, str], str] = {}
    for fault in faults:
        place = document.place(fault.keys)
        lines.setdefault((place, fault.keys[-1:], fault.message), f"{path}, line {place.line}: {fault}")
    return InputError(lines.values())


def _round_faults(study: Study) -> Iterator[Fault]:
    try:
        resolve_rounds(study)
    except InputError as error:
        for problem in error.problems:
            keys, _, message = problem.partition(": ")
            yield Fault(tuple(keys.split(".")), message)


def _context_faults(study: Study) -> Iterator[Fault]:
    for index, source in enumerate(study.contexts):
        keys = ("contexts", str(index))
        if source.corpus in QUERY_CORPORA:
            yield Fault(keys, f"`{source.corpus}` gives queries, not contexts")
        yield from _column_faults(source, keys, CONTEXT_KEYS)


def _genre_faults(study: Study) -> Iterator[Fault]:
    for name, genre in study.genres.items():
        keys = ("genres", name)
        for key in ("train_on", "match_lengths"):
            other = getattr(genre, key)
            if other and (other not in study.genres or getattr(study.genres[other], key)):
                yield Fault((*keys, key), f"`{other}` must be another genre, with no `{key}` of its own")
        if genre.queries.corpus in CONTEXT_CORPORA:
            yield Fault((*keys, "queries"), f"`{genre.queries.corpus}` gives contexts, not queries")
        yield from _column_faults(genre.queries, (*keys, "queries"), QUERY_KEYS)
        if genre.completions:
            if not genre.completions.file:
                yield Fault((*keys, "completions"), "must be a file")
            yield from _column_faults(genre.completions, (*keys, "completions"), COMPLETION_KEYS)
        if genre.targets and Path(genre.targets.model).name != Path(study.model.name).name:
            yield Fault((*keys, "targets", "model"), f"they are from `{genre.targets.model}`, not the study's model")


def _column_faults(source: Source, keys: Keys, known: Sequence[str]) -> Iterator[Fault]:
    for key, column in source.columns.items():
        if key in known:
            continue
        if column in known:
            hint = f"The key comes first, and then the source's name for it: `{column}: {key}`"
        elif meant := nearest(key, known):
            hint = f"Did you mean `{meant}`?"
        else:
            hint = f"`columns` here has {', '.join(known)}"
        yield Fault((*keys, "columns", key), f"unknown key. {hint}")
