"""Frozen specifications. Each is both the settings of a recipe and the key of the shards behind it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from ctxq_assets.study.schema import ArmSpec, Part, Summary

SpanName = Literal["context", "query", "header", "turn", "prompt"]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True)


class PartRead(Spec):
    """One part of the prompt, under one summary."""

    part: Part
    summary: Summary

    @property
    def span(self) -> SpanName:
        """Names the tokens that are summarised, as the table of parts in docs/method.md does."""
        match self.part, self.summary.span, self.summary.pool:
            case "ctx", _, _:
                return "context"
            case _, "query" | "header" | "turn" as chosen, _:
                return chosen
            case "full", _, _:
                return "prompt"
            case "qry_mix", _, _:
                return "query"
            case _, _, "last":
                return "header"
            case _:
                return "query"

    @property
    def group(self) -> str:
        """Returns the name under which shards keep these rows."""
        return ":".join(map(str, [self.part, *self.summary.model_dump().values()]))


class FitSpec(Spec):
    """All that decides a round's fits, beside its packs."""

    arms: list[tuple[str, ArmSpec]]
    selection: str | float
    rank: int
    train_on: str | None
    layers: list[int] | str | None
    headline_layer: int | None
    lacks_last_layer: bool
    family_folds: int | None = None

    @property
    def for_any_layer(self) -> dict[str, object]:
        """Returns the settings that decide one layer's fits, which is all but the choice of layers."""
        return self.model_dump(exclude={"layers", "headline_layer", "lacks_last_layer"})

    @property
    def at_the_headline(self) -> FitSpec:
        """Returns the same without the other layers, which decide nothing there."""
        return self.model_copy(update={"layers": None})


class NullSpec(Spec):
    """All that decides a round's nulls, beside its fits."""

    permutations: int
    null_seed: int
    permute: Literal["axes", "cells"] = "cells"
