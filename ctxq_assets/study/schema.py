"""What a study file may say. docs/study-file.md describes each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from ctxq_assets.study.block import ArmName, Block, Name, Seed, as_list
from ctxq_assets.study.compare import with_inherited_keys
from ctxq_assets.study.model import Generation, Model
from ctxq_assets.study.readout import Readout, Selection
from ctxq_assets.study.sources import Genre, Source
from ctxq_assets.study.traits import Trait, TraitName
from ctxq_resources.compute.settings import GceSettings, Remote, SlurmSettings

Part = Literal["ctx", "qry_i", "qry_ii", "qry_iii", "full", "qry_mix"]


class Summary(Block):
    pool: Literal["last", "mean"] = "last"
    span: Literal["own", "query", "header", "turn"] = "own"
    skip: int = Field(0, ge=0)


class ArmSpec(Block):
    shorthand = "parts"
    parts: Annotated[list[Part], BeforeValidator(as_list), Field(min_length=1)]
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
    contexts: Annotated[list[Source], BeforeValidator(as_list), Field(min_length=1)]
    genres: dict[Name, Genre] = Field(min_length=1)
    generation: Generation = Generation()
    readout: Readout = Readout()
    rounds: dict[Name, RoundSpec] = {}
    traits: dict[TraitName, Trait] = {}
    compare: dict[Name, Model] = {}
    seed: Seed = 42
    default_context: str | None = None
    regeneration: int = Field(25, ge=0)
    schedule: str = Field("0 2 * * *", pattern=r"^(@\w+|\S+( +\S+){4})$")
    store: str | None = Field(None, pattern=r"^gs://[a-z0-9]")
    gce: GceSettings | None = None
    slurm: SlurmSettings | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.slurm and (self.gce or self.store):
            raise ValueError("with `slurm`, the store lies in the home that the nodes share. Drop `gce` and `store`")
        return self

    @property
    def remote(self) -> Remote | None:
        """Returns the settings of the other machines that do the heavy work, if any do."""
        return self.gce or self.slurm

    @field_validator("compare", mode="before")
    @classmethod
    def _whole_models(cls, entries: Any, info: ValidationInfo) -> Any:
        if "model" not in info.data:  # its own fault is reported, and nothing can be inherited from it
            return {}
        if not isinstance(entries, dict):
            return entries
        return {name: with_inherited_keys(entry, info.data["model"]) for name, entry in entries.items()}

    @property
    def lacks_last_layer(self) -> bool:
        """Transformers' `hidden_states` holds the last block's output only after the final norm."""
        return any(genre.targets and genre.targets.layers == "hidden_states" for genre in self.genres.values())

    def layers(self, count: int) -> tuple[list[int], int]:
        """The layers to fit, and the headline among them."""
        headline = 2 * count // 3 if self.readout.headline_layer is None else self.readout.headline_layer
        if self.readout.headline_layer is None and self.lacks_last_layer:
            headline = max(0, min(headline, count - 2))
        return sorted({*self.readout.chosen_layers(count - self.lacks_last_layer, headline), headline}), headline
