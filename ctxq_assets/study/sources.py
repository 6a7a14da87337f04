"""The blocks of a study file that say where contexts, queries and imported work come from."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ctxq_assets.study.block import Block, Name


class Source(Block):
    """A file, a hub data set or a known corpus. A corpus with a `file` is read from that local copy."""

    shorthand = "file"
    file: str | None = None
    hub: str | None = None
    corpus: Literal["betley", "ultrachat", "dolly", "personahub", "wildchat"] | None = None
    column: str | None = None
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
        return self


class TargetImport(Block):
    folder: str
    model: str
    layers: Literal["block_outputs", "hidden_states"]


class Genre(Block):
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
