"""The `traits` block of a study file. A trait is one number a cell."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from ctxq_assets.study.block import ArmName, Block, as_list
from ctxq_assets.study.sources import Source

LENGTH = "length"  # the answer's length in tokens is always a trait
TEXT_ARM, AGAINST_TEXT = "text", "activations_vs_text"  # the text baseline, and its contrast
PREDICTION_COLUMNS = ("context_id", "query_id", "shift", "out_of_range", "regime")
ContextIds = Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)]


def _free_name(name: str) -> str:
    if name in (LENGTH, *PREDICTION_COLUMNS) or name.endswith(("_low", "_high")):
        raise ValueError(f"`{name}` is, or could be, a column of `ctxq predict`. Give the trait another name")
    return name


TraitName = Annotated[ArmName, AfterValidator(_free_name)]


class Trait(Block):
    direction: str | None = None  # a file
    layers: Literal["block_outputs", "hidden_states"] | None = None  # what the rows of that file stand for
    contexts: ContextIds | None = None
    against: ContextIds | None = None  # by default, the default context
    scores: Source | None = None
    pattern: str | None = Field(None, min_length=1)

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.direction, self.contexts, self.scores, self.pattern)) != 1:
            raise ValueError("needs one of `direction`, `contexts`, `scores` or `pattern`")
        if self.direction and not self.layers:
            raise ValueError(
                "a `direction` needs `layers`: `block_outputs` if row l is the output of block l, or `hidden_states` "
                "if row 0 is the embedding"
            )
        if (self.layers and not self.direction) or (self.against and not self.contexts):
            raise ValueError("`layers` goes with `direction`, and `against` with `contexts`")
        if shared := set(self.contexts or []) & set(self.against or []):
            raise ValueError(f"`{min(shared)}` is in both `contexts` and `against`")
        if self.scores and not self.scores.file:
            raise ValueError("`scores` must be a file")
        return self
