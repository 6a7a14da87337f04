"""Existing work: completions from a file, and the index of a store of per-token answer activations."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ctxq_assets.inputs.encoding import Encoder
from ctxq_assets.inputs.sources import Reader, local_path
from ctxq_assets.inputs.tables import Row, read_table
from ctxq_assets.inputs.token_store import token_count
from ctxq_assets.study.sources import Genre
from ctxq_assets.tasks.grid import Imports, PromptGrid
from ctxq_resources.errors import InputError

INDEX_FILES = ("index.jsonl", "index.csv", "index.tsv", "index.json", "index.parquet")


def read_imports(
    reader: Reader,
    genre: Genre,
    grid: PromptGrid,
    query_ids: Collection[str],
    encoder: Encoder,
    problems: list[str],
) -> Imports:
    """`query_ids` are all in the genre's source, whether or not its sample drew them."""
    imports = Imports({}, {})

    def cells(rows: list[Row]) -> Iterator[tuple[Row, str]]:
        contexts, queries = ({name: i for i, name in enumerate(names)} for names in (grid.contexts, grid.queries))
        seen: dict[tuple[str, str], Row] = {}
        for row in rows:
            context, query = cell = row.text("context_id"), row.text("query_id")
            if context not in contexts and context not in grid.dropped_contexts:
                problems.append(f"{row.where}: the battery has no context `{context}`")
            elif query not in query_ids:
                problems.append(f"{row.where}: the genre has no query `{query}`")
            elif seen.setdefault(cell, row) is not row:
                problems.append(f"{row.where}: this cell is also at {seen[cell].where}")
            elif context in contexts and query in queries:
                yield row, grid.prompt(contexts[context], queries[query]).key

    for row, key in cells(reader.rows(genre.completions, "context_id") if genre.completions else []):
        try:
            if (tokens := _token_ids(row, grid)) is None:
                text = row.values.get("text")  # as it stands: outer spaces are tokens of the answer
                if not isinstance(text, str):
                    raise InputError(f"{row.where}: a completion needs `token_ids` or `text`")
                tokens = encoder.encode([text])[0][0]
            imports.answers[key] = _without_stop(tokens, grid)
        except InputError as error:
            problems += error.problems
    if genre.targets:
        folder = local_path(reader.base, genre.targets.folder)
        index = next((folder / name for name in INDEX_FILES if (folder / name).exists()), folder / INDEX_FILES[0])
        for row, key in cells(list(read_table(index, "file"))):
            try:
                _add_target(imports, row, key, folder, genre.targets.layers, grid)
            except InputError as error:
                problems += error.problems
        if not any(imports.answers.get(key) for key in imports.targets):
            problems.append(f"{index}: no cell has `token_ids`, so the import cannot be checked against the model")
    return imports


def _add_target(imports: Imports, row: Row, key: str, folder: Path, convention: str, grid: PromptGrid) -> None:
    entry: dict[str, Any] = {"file": row.text("file"), "key": row.text("key")}
    path = local_path(folder, entry["file"])
    try:
        entry["tokens"] = token_count(path, entry["key"], convention, grid.model)
    except InputError as error:
        raise InputError(f"{row.where}: {error}") from None
    if (tokens := _token_ids(row, grid)) is not None:
        tokens = _without_stop(tokens, grid)
        if imports.answers.setdefault(key, tokens) != tokens:
            raise InputError(f"{row.where}: `token_ids` differ from this cell's in the completions file")
    if len(imports.answers.get(key, range(entry["tokens"]))) != entry["tokens"]:
        raise InputError(
            f"{row.where}: the array has {entry['tokens']} tokens and the answer has {len(imports.answers[key])}. "
            "It must hold the answer's positions alone, without the stop token"
        )
    imports.targets[key] = entry | {"stamp": [path.stat().st_size, path.stat().st_mtime_ns]}


def _token_ids(row: Row, grid: PromptGrid) -> list[int] | None:
    tokens = row.nested("token_ids")
    valid = isinstance(tokens, list) and all(type(t) is int and 0 <= t < grid.model.vocabulary for t in tokens)
    if tokens is not None and not valid:
        raise InputError(f"{row.where}: `token_ids` must be a list of integers under {grid.model.vocabulary}")
    return tokens


def _without_stop(tokens: list[int], grid: PromptGrid) -> list[int]:
    return tokens[: next((i for i, token in enumerate(tokens) if token in grid.model.stop_ids), len(tokens))]
