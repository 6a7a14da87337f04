"""What a study file may say. docs/study-file.md describes each key."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from ctxq_resources.compute.settings import GceSettings

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,47}$")]
ArmName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,47}$")]
Part = Literal["ctx", "qry_i", "qry_ii", "qry_iii", "full", "qry_mix"]
Layer = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0)]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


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


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    shorthand: ClassVar[str | None] = None  # the key that a bare value stands for

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        return {cls.shorthand: value} if cls.shorthand and isinstance(value, str | list) else value


class Model(Block):
    shorthand = "name"
    name: str = Field(min_length=1)
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    engine: Literal["auto", "transformers", "vllm"] = "auto"
    trust_remote_code: bool = False
    device_map: Literal["auto", "balanced", "sequential"] | None = None
    template_options: dict[str, Any] = {}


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


class Generation(Block):
    max_tokens: int = Field(128, ge=1, le=32_768)


class Readout(Block):
    rank: int = Field(48, ge=1, le=512)
    headline_layer: Layer | None = None
    layers: Annotated[list[Layer], BeforeValidator(_as_list), Field(min_length=1)] | None = None
    selection: Selection = "nested"
    permutations: int = Field(1000, ge=1, le=20_000)
    bootstrap: int = Field(2000, ge=20, le=20_000)
    null_seed: Seed | None = None

    @model_validator(mode="before")
    @classmethod
    def _all_layers(cls, value: Any) -> Any:
        return value | {"layers": None} if isinstance(value, dict) and value.get("layers") == "all" else value


class Summary(Block):
    pool: Literal["last", "mean"] = "last"
    span: Literal["own", "query", "header", "turn"] = "own"
    skip: int = Field(0, ge=0)


class ArmSpec(Block):
    shorthand = "parts"
    parts: Annotated[list[Part], BeforeValidator(_as_list), Field(min_length=1)]
    blend: bool = False

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.parts)) < len(self.parts) or (self.blend and len(self.parts) != 2):
            raise ValueError("an arm lists each part once, and a blend lists two")
        return self


class RoundSpec(Block):
    parent: Name = "parent"
    summary: dict[str, Any] = {}  # only what differs from the parent's
    arms: dict[ArmName, ArmSpec | None] | None = Field(None, min_length=1)  # None stands for a built-in arm
    selection: Selection | None = None
    generation: Generation | None = None
    contrasts: dict[ArmName, str] = {}

    @field_validator("summary")
    @classmethod
    def _changes(cls, value: dict[str, Any]) -> dict[str, Any]:
        return Summary.model_validate(value).model_dump(exclude_unset=True)

    @field_validator("arms", mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return dict.fromkeys(value) if isinstance(value, list) and all(isinstance(v, str) for v in value) else value


class Study(Block):
    model: Model
    contexts: Annotated[list[Source], BeforeValidator(_as_list), Field(min_length=1)]
    genres: dict[Name, Genre] = Field(min_length=1)
    generation: Generation = Generation()
    readout: Readout = Readout()
    rounds: dict[Name, RoundSpec] = {}
    seed: Seed = 42
    default_context: str | None = None
    regeneration: int = Field(25, ge=0)
    schedule: str = Field("0 2 * * *", pattern=r"^(@\w+|\S+( +\S+){4})$")
    store: str | None = Field(None, pattern=r"^gs://[a-z0-9]")
    gce: GceSettings | None = None

    @property
    def lacks_last_layer(self) -> bool:
        """Transformers' `hidden_states` holds the last block's output only after the final norm."""
        return any(genre.targets and genre.targets.layers == "hidden_states" for genre in self.genres.values())

    def layers(self, count: int) -> tuple[list[int], int]:
        """The layers to fit, and the headline among them."""
        headline = 2 * count // 3 if self.readout.headline_layer is None else self.readout.headline_layer
        if self.readout.headline_layer is None and self.lacks_last_layer:
            headline = max(0, min(headline, count - 2))
        return sorted({*(self.readout.layers or range(count - self.lacks_last_layer)), headline}), headline
