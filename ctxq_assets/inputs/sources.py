"""Rows from a file or the hub, with a record of exactly what was read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ctxq_assets.inputs.tables import Row, read_table, with_column
from ctxq_assets.study.sources import Source
from ctxq_resources.errors import InputError
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import file_hash
from ctxq_resources.store.shards import Shelf

MOST_ROWS = 1_000_000


def local_path(base: Path, name: str) -> Path:
    return base / Path(name.replace("\\", "/")).expanduser()


@dataclass
class Reader:
    base: Path
    store: Store
    provenance: dict[str, str] = field(default_factory=dict)  # the revision of each published source

    def rows(self, source: Source, column: str, keep: Callable[[Iterator[Row]], Iterator[Row]] = iter) -> list[Row]:
        """`keep` picks from a corpus as it streams, so that only its picks are held and stored."""
        if source.file:
            path = local_path(self.base, source.file)
            limited = source.corpus or "first_rows" in source.model_fields_set
            table = read_table(path, column, source.encoding)
            rows = list(keep(islice(table, source.first_rows if limited else MOST_ROWS + 1)))
            if len(rows) > MOST_ROWS:
                raise InputError(f"{path} is over the limit of {MOST_ROWS:,} rows")
            if source.corpus:
                self.provenance[source.corpus] = f"local copy, SHA-256 {file_hash(path)}"
        else:
            revision, found = self.fetched(source, lambda: _from_hub(source, column, keep))
            self.provenance[str(source.hub)] = revision
            rows = [Row(where, values) for where, values in found]
        if not rows:
            raise InputError(f"{source.file or source.hub} has no usable rows")
        return rows

    def fetched(self, source: Source, fetch: Callable[[], Any]) -> Any:
        """A download is made once and stored, so the study cannot drift with its source."""
        shelf = Shelf(self.store, "downloads", source.model_dump())
        if stored := shelf.whole():
            return self.store.get_json(stored["download"]["files"]["rows"])
        value = fetch()
        shelf.put("download", {"rows": self.store.put_json(value)})
        return value


def _from_hub(source: Source, column: str, keep: Callable[[Iterator[Row]], Iterator[Row]]) -> tuple[str, list[Any]]:
    import datasets
    import huggingface_hub

    try:
        commit = str(huggingface_hub.dataset_info(str(source.hub), revision=source.revision).sha)
        stream = datasets.load_dataset(source.hub, source.config, split=source.split, revision=commit, streaming=True)
        rows = (Row.of(f"{source.hub}, row {n}", row) for n, row in enumerate(islice(stream, source.first_rows), 1))
        return commit, [(row.where, row.values) for row in keep(with_column(rows, column))]
    except InputError:
        raise
    except Exception as error:  # the hub's libraries share no base class for their failures
        raise InputError(
            f"cannot read the hub data set `{source.hub}`: {str(error).partition(chr(10))[0]}. "
            "To use a local copy, give its path as `file`"
        ) from error
