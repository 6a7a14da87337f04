"""Find the local folders of a study's model and adapter. It needs no torch, since every command asks."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ctxq_resources.errors import CtxqError
from ctxq_resources.model.identity import (
    ADAPTER_CONFIG,
    CONFIG,
    WEIGHT_SUFFIXES,
    Adapter,
    Location,
    ModelIdentity,
    weight_hashes,
)

MODEL_SUFFIXES = (*WEIGHT_SUFFIXES, ".json", ".jinja", ".model", ".txt", ".tiktoken")
WHOLE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
HashFile = Callable[[Path], str]


class Folders:
    """Each name is a hub id, or a folder relative to the study's."""

    def __init__(self, study_folder: Path, hash_file: HashFile) -> None:
        self.study_folder = study_folder
        self.hash_file = hash_file

    def path(self, name: str) -> Path:
        return self.study_folder / Path(name.replace("\\", "/")).expanduser()

    def holds(self, name: str, file: str) -> bool:
        return (self.path(name) / file).is_file()

    def hashes(self, name: str) -> dict[str, str]:
        """Hash the files of a model's or an adapter's folder, by name. A hub id has none."""
        if not (self.holds(name, CONFIG) or self.holds(name, ADAPTER_CONFIG)):
            return {}
        files = sorted(self.path(name).iterdir())
        return {file.name: self.hash_file(file) for file in files if file.suffix in MODEL_SUFFIXES and file.is_file()}

    def fingerprints(self, name: str, adapter: str | None) -> list[dict[str, str]]:
        """Hash every local folder that a study's `model` block leads to."""
        names = [name, adapter] if adapter else [name]
        with suppress(OSError, ValueError, KeyError, TypeError):  # no adapter; or resolving it will say what is wrong
            declared = json.loads((self.path(name) / ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]
            names.append(self.base_of(name, declared or ""))
        return [self.hashes(one) for one in dict.fromkeys(names)]

    def base_of(self, adapter: str, declared: str) -> str:
        """Name the model that an adapter belongs to. It declares that as it was typed for training."""
        folder = self.path(adapter)
        if self.holds(adapter, CONFIG) and any(any(folder.glob(pattern)) for pattern in WHOLE_WEIGHTS):
            return adapter  # it lies beside a whole model, to which Transformers too applies it
        beside = os.path.normpath(Path(adapter).parent / declared)
        if declared and not self.holds(declared, CONFIG) and self.holds(beside, CONFIG):
            return beside
        return declared

    def place(self, name: str, hashes: dict[str, str]) -> str:
        """Return what Transformers is given for this name."""
        return str(self.path(name)) if hashes else name

    def locate(self, identity: ModelIdentity) -> Location:
        """Find a resolved model again, and refuse a folder whose weights have changed since."""
        return Location(self._unchanged(identity), self._unchanged(identity.adapter) if identity.adapter else None)

    def _unchanged(self, part: ModelIdentity | Adapter) -> str:
        if part.hashes and weight_hashes(self.hashes(part.name)) != weight_hashes(part.hashes):
            raise CtxqError(
                f"{self.path(part.name)} no longer holds the weights that these prompts' other results came from"
            )
        return self.place(part.name, part.hashes)
