"""Which model, exactly. It is resolved once and stored, so that results stay current on any machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ctxq_resources.store.hashing import digest

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".py")
CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"


@dataclass(frozen=True)
class Adapter:
    """A PEFT adapter, which is merged into the model's weights."""

    name: str  # a hub id, or a folder relative to the study
    commit: str | None
    hashes: dict[str, str]  # of a folder's files
    has_tokenizer: bool


@dataclass(frozen=True)
class Doubts:
    """What release 0.1.0 could get wrong with this architecture, once a sequence had more than so many tokens."""

    rows: int | None = None
    answers: int | None = None


@dataclass(frozen=True)
class Location:
    """Where this machine finds the model and its adapter. Each is a folder's full path, or a hub id."""

    model: str
    adapter: str | None = None


@dataclass(frozen=True)
class ModelIdentity:
    name: str  # a hub id, or a folder relative to the study
    commit: str | None
    hashes: dict[str, str]  # of a folder's files
    dtype: str
    engine: str
    for_gpu: bool
    date: str  # what the chat template sees as today
    remote_code: bool
    layers: int
    hidden: int
    vocabulary: int
    window: int | None
    stop_ids: list[int]  # all that the checkpoint declares, anywhere
    rotary: bool
    attention_only: bool  # no layer carries a recurrent state, which a mask could not hide
    parameters: int
    # A record from release 0.1.0 has none of the rest.
    architecture: str | None = None
    adapter: Adapter | None = None
    switch: int | None = None  # a longer sequence gets other rotary factors
    doubts: Doubts = Doubts()

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> ModelIdentity:
        """Read back what `dataclasses.asdict` gave, in this release or an earlier one."""
        nested: dict[str, Any] = {
            "adapter": Adapter(**fields["adapter"]) if fields.get("adapter") else None,
            "doubts": Doubts(**fields.get("doubts", {})),
        }
        return cls(**{**fields, **nested})

    @property
    def numerics(self) -> str:
        """Hash all that decides a forward pass."""
        weights = self.commit or weight_hashes(self.hashes)
        if self.adapter:
            return digest(weights, self.dtype, self.adapter.commit or weight_hashes(self.adapter.hashes))
        return digest(weights, self.dtype)

    @property
    def tokenizer_commit(self) -> str | None:
        return self.adapter.commit if self.adapter and self.adapter.has_tokenizer else self.commit


def weight_hashes(hashes: Mapping[str, str]) -> dict[str, str]:
    """Keep the hashes of the files that decide a forward pass."""
    return {
        name: value
        for name, value in hashes.items()
        if name.endswith(WEIGHT_SUFFIXES) or name in (CONFIG, ADAPTER_CONFIG)
    }


def load_tokenizer(identity: ModelIdentity, location: Location) -> Any:
    """Load the adapter's own tokenizer where it has one, and otherwise the model's."""
    return read_tokenizer(location, identity.commit, identity.adapter, identity.remote_code)


def read_tokenizer(location: Location, commit: str | None, adapter: Adapter | None, remote_code: bool) -> Any:
    from transformers import AutoConfig, AutoTokenizer

    if not (adapter and adapter.has_tokenizer):
        return AutoTokenizer.from_pretrained(location.model, revision=commit, trust_remote_code=remote_code)
    # The architecture has a say in the tokenizer's class, and an adapter does not name it.
    config = AutoConfig.from_pretrained(location.model, revision=commit, trust_remote_code=remote_code)
    return AutoTokenizer.from_pretrained(
        location.adapter, config=config, revision=adapter.commit, trust_remote_code=remote_code
    )
