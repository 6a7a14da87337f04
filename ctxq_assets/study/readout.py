"""The `readout` block of a study file."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from ctxq_assets.study.block import Block, Layer, Seed, as_list


def _selection(value: Any) -> Any:
    if value in ("nested", "press", "query_groups"):
        return value
    try:
        if 0 < float(value) < float("inf"):
            return float(value)
    except TypeError, ValueError:
        pass
    raise ValueError("must be nested, press, query_groups or a positive number")


Selection = Annotated[str | float, BeforeValidator(_selection)]


EVERY = re.compile(r"every ([1-9][0-9]{0,3})")
_LISTED = TypeAdapter[list[int]](Annotated[list[Layer], BeforeValidator(as_list), Field(min_length=1)])


def _layers(value: Any) -> list[int] | str:
    if isinstance(value, str) and EVERY.fullmatch(value):
        return value
    return _LISTED.validate_python(value)


class Readout(Block):
    rank: int = Field(48, ge=1, le=512)
    headline_layer: Layer | None = None
    layers: Annotated[list[int] | str, BeforeValidator(_layers)] | None = None  # a text is "every N"
    selection: Selection = "nested"
    family_folds: int | None = Field(12, ge=3)  # None gives each family its own
    permutations: int = Field(1000, ge=1, le=20_000)
    permute: Literal["axes", "cells"] = "axes"
    bootstrap: int = Field(2000, ge=20, le=20_000)
    null_seed: Seed | None = None
    half_width: float = Field(0.05, gt=0, lt=1)  # of the interval that an inconclusive contrast should reach

    @model_validator(mode="before")
    @classmethod
    def _all_layers(cls, value: Any) -> Any:
        return value | {"layers": None} if isinstance(value, dict) and value.get("layers") == "all" else value

    def chosen_layers(self, count: int, headline: int) -> Sequence[int]:
        """Returns the layers that `layers` names, out of so many. "every N" counts both ways from the headline."""
        if isinstance(self.layers, str):
            step = int(self.layers.removeprefix("every "))
            return range(headline % step, count, step)
        return self.layers or range(count)


def with_first_release_defaults(study: dict[str, Any]) -> dict[str, Any]:
    """Returns a study that ctxq recorded, with what 0.1.0 did wherever that release had no setting for it."""
    return study | {"readout": {"permute": "cells", "family_folds": None} | study.get("readout", {})}
