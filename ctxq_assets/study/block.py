"""What all blocks of a study file have in common."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,47}$")]
ArmName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,47}$")]
Layer = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0)]


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class Block(BaseModel):
    """A set of `key: value` lines. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    shorthand: ClassVar[str | None] = None  # the key that a bare value stands for

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        return {cls.shorthand: value} if cls.shorthand and isinstance(value, str | list) else value
