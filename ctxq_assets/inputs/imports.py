"""Existing work: match imported completions, and the index of a store of activations, to a genre's prompts."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from ctxq_assets.inputs.imported_answers import Cell, Tokenize, completion_rows, read_answer, read_token_ids
from ctxq_assets.inputs.problems import RowError, RowProblems, collecting
from ctxq_assets.inputs.sources import Reader, local_path
from ctxq_assets.inputs.tables import Row, read_table
from ctxq_assets.inputs.token_store import token_count
from ctxq_assets.study.sources import Genre, TargetImport
from ctxq_assets.tasks.grid import Imports, PromptGrid
from ctxq_resources.errors import InputError

INDEX_FILES = ("index.jsonl", "index.csv", "index.tsv", "index.json", "index.parquet", "index.xlsx")


def read_imports(
    reader: Reader,
    genre: Genre,
    grid: PromptGrid,
    samples: int,
    query_ids: Collection[str] | None,
    tokenize: Tokenize,
    problems: list[str],
) -> Imports:
    """Return a genre's imported work, and add a line to `problems` for each cause of a fault in it.

    `query_ids` are all those in the genre's source, whether or not its sample drew them. None says that the study's
    ids are not all known, since rows of its files were refused; an unknown id is then no fault of the import.
    """
    matcher, earlier_problems = _Matcher(grid, samples, query_ids), len(problems)
    if genre.completions:
        with collecting(problems):
            for row in completion_rows(reader, genre.completions):
                with matcher.faults.collecting():
                    if key := matcher.key_of(row):
                        tokens = read_answer(row, grid.model, tokenize)
                        matcher.add_answer(row, key, tokens)
    if genre.targets:
        folder = local_path(reader.base, genre.targets.folder)
        index = next((folder / name for name in INDEX_FILES if (folder / name).exists()), folder / INDEX_FILES[0])
        with collecting(problems):
            for row in read_table(index, "file"):
                with matcher.faults.collecting():
                    if key := matcher.key_of(row):
                        matcher.add_target(row, key, folder, genre.targets)
        all_read = query_ids is not None and len(problems) == earlier_problems and not matcher.faults
        if all_read and not any(matcher.imports.answers.get(key) for key in matcher.imports.targets):
            problems.append(f"{index}: no cell has `token_ids`, so the import cannot be checked against the model")
    problems += matcher.faults.lines()
    return matcher.imports


@dataclass
class _Matcher:
    """Files each row's answer or target under its prompt. Two cells can have one prompt, which has one answer."""

    grid: PromptGrid
    samples: int
    query_ids: Collection[str] | None
    imports: Imports = field(default_factory=lambda: Imports({}, {}))
    faults: RowProblems = field(default_factory=RowProblems)
    answer_rows: dict[str, Row] = field(default_factory=dict)
    target_rows: dict[Cell, Row] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.contexts = {name: index for index, name in enumerate(self.grid.contexts)}
        self.queries = {name: index for index, name in enumerate(self.grid.queries)}

    def key_of(self, row: Row) -> str | None:
        """Return the key of a row's prompt, or None if its cell is not in the grid."""
        cell = Cell.of(row)
        if cell.sample >= self.samples:
            cause = f"`sample` is {cell.sample}, but samples count from 0 and `generation.samples` is {self.samples}"
            raise RowError(row.where, cause, kind="too many samples")
        if cell.context in self.contexts and cell.query in self.queries:
            prompt = self.grid.prompt(self.contexts[cell.context], self.queries[cell.query])
            return replace(prompt, sample=cell.sample).key
        if self.query_ids is None:
            return None
        if cell.context not in self.contexts and cell.context not in self.grid.dropped_contexts:
            raise RowError(row.where, f"the battery has no context `{cell.context}`", kind="unknown context")
        if cell.query not in self.query_ids:
            raise RowError(row.where, f"the genre has no query `{cell.query}`", kind="unknown query")
        return None

    def add_answer(self, row: Row, key: str, tokens: list[int]) -> None:
        tokens = self.grid.answer_format.trim(tokens)
        first = self.answer_rows.setdefault(key, row)
        if self.imports.answers.setdefault(key, tokens) == tokens:
            return
        if Cell.of(first) == Cell.of(row):
            cause = f"this cell is also at {first.where}, with another answer"
        else:
            cause = f"this cell has the same prompt as the one at {first.where}, but another answer"
        raise RowError(row.where, f"{cause}. Keep one, or number them in a `sample` column", kind="two answers")

    def add_target(self, row: Row, key: str, folder: Path, settings: TargetImport) -> None:
        first = self.target_rows.setdefault(Cell.of(row), row)
        if first is not row:
            raise RowError(row.where, f"this cell is also at {first.where}", kind="two targets")
        file, tensor = row.text("file"), row.text("key") if row.has("key") else ""
        path = local_path(folder, file)
        try:
            length = token_count(path, tensor, settings.layers, self.grid.model)
        except InputError as error:
            raise RowError(row.where, str(error), kind=type(error).__name__) from None
        tokens = read_token_ids(row, self.grid.model)
        if tokens is not None:
            self.add_answer(row, key, tokens)
        answer = self.imports.answers.get(key)
        if answer is not None and len(answer) != length:
            cause = (
                f"the array has {length} tokens and the answer has {len(answer)}. "
                "It must hold the generated positions alone, with any reasoning and without the stop token"
            )
            raise RowError(row.where, cause, kind="another length")
        if key in self.imports.targets and self.imports.targets[key]["tokens"] != length:
            raise RowError(row.where, "an earlier cell has the same prompt, but an answer of another length. Keep one")
        stamp = [path.stat().st_size, path.stat().st_mtime_ns]
        self.imports.targets[key] = {"file": file, "key": tensor, "tokens": length, "stamp": stamp}
