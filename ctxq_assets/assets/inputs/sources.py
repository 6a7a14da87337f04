"""Fingerprint everything outside the store that the battery, queries and prompts are made from."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from ctxq_assets.assets.inputs.model_files import model_fingerprint
from ctxq_assets.inputs.betley import MAIN_QUESTIONS
from ctxq_assets.inputs.imports import INDEX_FILES
from ctxq_assets.inputs.sources import local_path
from ctxq_assets.inputs.tables import read_table
from ctxq_assets.lineage.fingerprints import UNREADABLE, Fingerprints
from ctxq_assets.lineage.project import Project
from ctxq_assets.study.schema import Study
from ctxq_resources.errors import InputError
from ctxq_resources.store.hashing import digest


@lru_cache(maxsize=4)
def sources_when_opened(project: Project) -> dict[str, str]:
    """Returns the same fingerprints on every call, so that one run sees one state of the files."""
    return sources_now(project)


@lru_cache(maxsize=64)
def compared_sources(project: Project, name: str) -> dict[str, str]:
    """Returns all that a compared model's prompts are made from, beside the battery and the queries."""
    return {f"the model `{name}`": model_fingerprint(project, project.study.compare[name])}


def sources_now(project: Project) -> dict[str, str]:
    study, base, files = project.study, project.path.parent, Fingerprints(project.home.folder)
    sources = {name: files.of_file(path) for name, path in _files(study, base)}
    for genre in study.genres.values():
        if genre.targets:
            sources[genre.targets.folder] = _imported_arrays(local_path(base, genre.targets.folder), files)
    if any(genre.completions or genre.targets for genre in study.genres.values()):
        sources["`generation.samples`"] = digest(study.generation.samples)  # it bounds the imports' `sample`
    # A list, since a filtered genre avoids the queries of those before it.
    genres = [(name, genre.model_dump(exclude={"hide_text"})) for name, genre in study.genres.items()]
    return sources | {
        "the model": model_fingerprint(project, study.model),
        "`contexts`": digest([source.model_dump() for source in study.contexts]),
        "`genres`": digest(genres),
        "`seed`": digest(study.seed),
        "`default_context`": digest(study.default_context),
    }


def _files(study: Study, base: Path) -> Iterator[tuple[str, Path]]:
    of_genres = (source for genre in study.genres.values() for source in (genre.queries, genre.completions))
    for source in (*study.contexts, *of_genres):
        if source and source.file:
            path = local_path(base, source.file)
            yield source.file, path
            if source.corpus == "betley":
                yield MAIN_QUESTIONS, path.with_name(MAIN_QUESTIONS)


def _imported_arrays(folder: Path, files: Fingerprints) -> str:
    """Follows the index to each array, wherever a link or a `..` leads. Arrays are too large to hash."""
    try:
        index = next(folder / name for name in INDEX_FILES if (folder / name).exists())
        names = sorted({row.text("file") for row in read_table(index, "file")})
        stats = [local_path(folder, name).stat() for name in names]
    except StopIteration, InputError, OSError:
        return UNREADABLE
    return digest(files.of_file(index), [(stat.st_size, stat.st_mtime_ns) for stat in stats])
