"""The `readout` block of a study file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from ctxq_assets.study.block import Block, Layer, Seed, as_list


def _selection(value: Any) -> Any:
    if value in ("nested", "press", "query_groups"):
        return value
    try:
        if 0 < float(value) < float("inf"):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError("must be nested, press, query_groups or a positive number")


Selection = Annotated[str | float, BeforeValidator(_selection)]


class Readout(Block):
    rank: int = Field(48, ge=1, le=512)
    headline_layer: Layer | None = None
    layers: Annotated[list[Layer], BeforeValidator(as_list), Field(min_length=1)] | None = None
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


def with_first_release_defaults(study: dict[str, Any]) -> dict[str, Any]:
    """Returns a study that ctxq recorded, with what 0.1.0 did wherever that release had no setting for it."""
    return study | {"readout": {"permute": "cells", "family_folds": None} | study.get("readout", {})}
