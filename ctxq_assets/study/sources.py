"""The blocks of a study file that say where contexts, queries and imported work come from."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ctxq_assets.study.block import Block, Name

# The keys that a source's `columns` may name, by what the source gives.
CONTEXT_KEYS = ("id", "family", "system", "messages")
QUERY_KEYS = ("id", "query", "group")
COMPLETION_KEYS = ("context_id", "query_id", "sample", "text", "token_ids")
QUERY_CORPORA = ("betley", "ultrachat", "dolly")
CONTEXT_CORPORA = ("personahub", "wildchat")


class Source(Block):
    """A file, a hub data set or a known corpus. A corpus with a `file` is read from that local copy."""

    shorthand = "file"
    file: str | None = None
    hub: str | None = None
    corpus: Literal["betley", "ultrachat", "dolly", "personahub", "wildchat"] | None = None
    rows: str | None = None  # the list in a JSON object, or the sheet of a workbook
    column: str | None = None  # the column with the text: the query, the system prompt or the completion
    columns: dict[str, str | None] = {}  # the source's name for each key; None says that it has no such column
    drop_duplicates: bool = False
    config: str | None = None
    split: str = "train"
    revision: str | None = None
    first_rows: int = Field(20_000, ge=1, le=1_000_000)
    encoding: str = "utf-8-sig"
    sha256: str | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.hub) == bool(self.file or self.corpus):
            raise ValueError("needs one of `file`, `hub` or `corpus`")
        if self.rows is not None and not self.file:
            raise ValueError("`rows` names a part of a `file`. A hub data set has a `config` and a `split`")
        if self.columns and self.corpus:
            raise ValueError("a corpus has its own columns, so `columns` does not apply")
        return self

    @property
    def label(self) -> str:
        """The name by which an error refers to the source."""
        return str(self.file or self.hub or self.corpus)

    @property
    def download(self) -> dict[str, Any]:
        """The settings that decide what is downloaded, and so the key under which it is stored."""
        unused = {"rows", "drop_duplicates"} if self.columns else {"rows", "drop_duplicates", "columns"}
        return self.model_dump(exclude=unused)


class TargetImport(Block):
    """A folder of per-token answer activations that another tool captured."""

    folder: str
    model: str
    layers: Literal["block_outputs", "hidden_states"]


class Genre(Block):
    """A pool of queries, and any work on its cells that exists already."""

    shorthand = "queries"
    queries: Source
    train_on: Name | None = None
    sample: int | None = Field(None, ge=1)
    match_lengths: Name | None = None
    filter: bool = False
    hide_text: bool = False
    completions: Source | None = None
    targets: TargetImport | None = None

    @property
    def filtered(self) -> bool:
        return self.filter or self.queries.corpus in ("ultrachat", "dolly")

    @property
    def hidden(self) -> bool:
        return self.hide_text or self.queries.corpus == "betley"
