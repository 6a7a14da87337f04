"""Rows from a file or the hub, with a record of exactly what was read."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ctxq_assets.inputs.tables import Row, read_rows, with_column
from ctxq_assets.study.sources import Source
from ctxq_resources.errors import InputError
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import file_hash
from ctxq_resources.store.shards import Shelf

MOST_ROWS = 1_000_000
Pick = Callable[[Iterator[Row]], Iterator[Row]]  # chooses from rows as they stream, so that only its picks are held


def local_path(base: Path, name: str) -> Path:
    """Return the path that a study file means, whose folder is `base`."""
    return base / Path(name.replace("\\", "/")).expanduser()


@dataclass
class Reader:
    base: Path
    store: Store
    provenance: dict[str, str] = field(default_factory=dict)  # the revision of each published source

    def rows(self, source: Source, column: str, pick: Pick = iter) -> list[Row]:
        """Return a source's rows that are not blank. Each must have `column`."""
        return self._read(source, [column], lambda rows: with_column(rows, column), pick)

    def rows_with_any(self, source: Source, columns: Sequence[str]) -> list[Row]:
        """Return all of a source's rows. A header must have one of `columns`, but a row may have none."""
        return self._read(source, columns, iter, iter)

    def fetched(self, source: Source, fetch: Callable[[], Any]) -> Any:
        """Return a download. It is made once and stored, so the study cannot drift with its source."""
        shelf = Shelf(self.store, "downloads", source.download)
        if stored := shelf.whole():
            return self.store.get_json(stored["download"]["files"]["rows"])
        value = fetch()
        shelf.put("download", {"rows": self.store.put_json(value)})
        return value

    def _read(self, source: Source, columns: Sequence[str], check: Pick, pick: Pick) -> list[Row]:
        if source.file:
            path = local_path(self.base, source.file)
            limited = source.corpus or "first_rows" in source.model_fields_set
            table = check(read_rows(path, columns, source.encoding, source.rows))
            rows = list(pick(islice(table, source.first_rows if limited else MOST_ROWS + 1)))
            if len(rows) > MOST_ROWS:
                raise InputError(f"{path} is over the limit of {MOST_ROWS:,} rows")
            if source.corpus:
                self.provenance[source.corpus] = f"local copy, SHA-256 {file_hash(path)}"
        else:
            revision, found = self.fetched(source, lambda: _from_hub(source, lambda rows: pick(check(rows))))
            self.provenance[str(source.hub)] = revision
            rows = [Row(where, values, exact=True) for where, values in found]
        if not rows:
            raise InputError(f"{source.label} has no usable rows")
        return rows


def _from_hub(source: Source, pick: Pick) -> tuple[str, list[Any]]:
    """Return the data set's commit, and the place and the values of each picked row."""
    import datasets
    import huggingface_hub

    try:
        commit = str(huggingface_hub.dataset_info(str(source.hub), revision=source.revision).sha)
        stream = datasets.load_dataset(source.hub, source.config, split=source.split, revision=commit, streaming=True)
        records = enumerate(islice(stream, source.first_rows), 1)
        picked = pick(Row.of(f"{source.hub}, row {number}", record) for number, record in records)
        # The rows are stored as JSON, which has no dates.
        return commit, json.loads(json.dumps([(row.where, row.values) for row in picked], default=str))
    except InputError:
        raise
    except Exception as error:  # the hub's libraries share no base class for their failures
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"cannot read the hub data set `{source.hub}`: {reason}. To use a local copy, give its path as `file`"
        ) from error
