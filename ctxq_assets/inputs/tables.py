"""Rows from a user's file, as people save them. Each row knows where it came from."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctxq_assets.inputs.delimited import column_name, delimited_rows
from ctxq_resources.errors import InputError

LARGEST_FILE = 2**28
LONGEST_TEXT = 2**20
HEADER_WORDS = ("queries", "question", "questions", "prompt", "prompts", "instruction", "text")
RESERVED = "\x00\ufdd0\ufdd1"  # the last two stand in for control tokens while a template renders


@dataclass(frozen=True)
class Row:
    where: str
    values: dict[str, Any]  # by column, in lower case

    @classmethod
    def of(cls, where: str, values: Mapping[Any, Any]) -> "Row":
        return cls(where, {column_name(str(key)): value for key, value in values.items()})

    def text(self, *columns: str) -> str:
        """The first of these columns that the row has; empty if none."""
        column = next((name for name in columns if name in self.values), columns[0])
        return clean_text(self.values.get(column), f"{self.where}: `{column}`")

    def nested(self, column: str) -> Any:
        """A list, which a CSV cell holds as JSON."""
        value = self.values.get(column)
        value = None if value != value else value  # pandas writes NaN for a blank
        try:
            return json.loads(value.strip() or "null") if isinstance(value, str) else value
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self.where}: `{column}` is not valid JSON, which needs double quotes ({error})"
            ) from None


def clean_text(value: Any, what: str) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        hint = '. From pandas, save with orient="records"' if isinstance(value, dict) else ""
        raise InputError(f"{what} must be text, not {type(value).__name__}{hint}")
    text = str(value).replace("\r\n", "\n").strip()
    if len(text) > LONGEST_TEXT:
        raise InputError(f"{what} is over the limit of {LONGEST_TEXT:,} characters")
    if any(char in text for char in RESERVED) or text.encode(errors="replace").decode() != text:
        raise InputError(f"{what} holds a NUL or an invalid Unicode character")
    return text


def read_text(path: Path, encoding: str = "utf-8-sig", largest: int = LARGEST_FILE) -> str:
    remedy = "Save it as UTF-8. For a table, you can instead name its `encoding`, such as cp1252 or utf-16"
    try:
        if path.stat().st_size > largest:
            raise InputError(f"{path} is over the limit of {largest >> 20} MB")
        text = path.read_text(encoding)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise InputError(f"{path}: `{encoding}` is not an encoding") from None
    except UnicodeDecodeError as error:
        row = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, row {row}: the text is not {error.encoding.upper()}. {remedy}") from None
    if "\x00" in text:
        raise InputError(f"{path}, row 1: the file holds NUL bytes, as UTF-16 does. {remedy}")
    return text.removeprefix("\ufeff")


def read_table(path: Path, column: str, encoding: str = "utf-8-sig") -> Iterator[Row]:
    """`column` must be there. It is also the column that plain lines and bare strings fill."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        rows = _parquet(path)
    elif suffix in (".csv", ".tsv"):
        rows = (Row(*found) for found in delimited_rows(path, read_text(path, encoding), column))
    elif suffix in (".json", ".jsonl", ".ndjson"):
        rows = _json(path, read_text(path, encoding), column)
    elif suffix in (".txt", ""):
        rows = _lines(path, read_text(path, encoding), column)
    else:
        raise InputError(f"{path}: save it as .csv, .tsv, .json, .jsonl, .parquet or .txt")
    return with_column(rows, column)


def with_column(rows: Iterable[Row], column: str) -> Iterator[Row]:
    """Drops blank rows."""
    for row in rows:
        if any(value is not None and str(value).strip() for value in row.values.values()):
            if column not in row.values:
                raise InputError(f"{row.where}: there is no `{column}`, only {', '.join(row.values)}")
            yield row


def _lines(path: Path, text: str, column: str) -> Iterator[Row]:
    """Each line is taken as it stands, so a table or JSON under this name is refused rather than misread."""
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    for number, line in lines.items():
        quoted = line[0] == '"' and (line.count('"') % 2 or (line[-1] == '"' and ("," in line or '""' in line)))
        header = {column, *HEADER_WORDS} & set(map(column_name, line.replace(",", "\t").split("\t")[:2]))
        first = number == next(iter(lines))
        if quoted or (first and (header or line.startswith('{"') or all("\t" in other for other in lines.values()))):
            raise InputError(
                f"{path}, row {number}: this looks like a header, a table or JSON, not a plain line. "
                "Name the file for its format (.csv, .tsv, .jsonl), or mend the line"
            )
    return (Row(f"{path}, row {number}", {column: line}) for number, line in lines.items())


def _json(path: Path, text: str, column: str) -> Iterator[Row]:
    def parse(piece: str, first_row: int) -> Any:
        def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            if len({column_name(key) for key, _ in pairs}) < len(pairs):
                raise InputError(f"{path}, row {first_row}: an object has one key twice")
            return dict(pairs)

        try:  # numbers with a point stay as typed, since they may be ids
            return json.loads(piece, parse_float=str, object_pairs_hook=unique)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, row {first_row + error.lineno - 1}: invalid JSON ({error.msg})") from None
        except RecursionError:
            raise InputError(f"{path}, row {first_row}: the JSON is nested too deeply") from None

    if text.lstrip().startswith("["):
        items = ((f"item {number}", item) for number, item in enumerate(parse(text, 1), 1))
    elif text.lstrip().partition("\n")[0].strip() == "{":
        raise InputError(f"{path}, row 1: expected a JSON list, or one whole object on each line")
    else:
        items = ((f"row {n}", parse(line, n)) for n, line in enumerate(text.split("\n"), 1) if line.strip())
    return (Row.of(f"{path}, {where}", item if isinstance(item, dict) else {column: item}) for where, item in items)


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            records = (record for batch in file.iter_batches(1024) for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield Row.of(f"{path}, row {number}", {k: v for k, v in record.items() if not k.startswith("__index")})
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from None
