"""A fitted map as a safetensors file. docs/traits.md describes the format."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ctxq_assets.origins import Origin
from ctxq_assets.readout.maps import FittedMap, Projection
from ctxq_resources.errors import InputError
from ctxq_resources.store.backends import write_atomically

FORMAT = "ctxq map 1"


def write_map(fitted: FittedMap, path: Path) -> None:
    tensors = {f"{part}/weights": values for part, values in fitted.weights.items()}
    for name, projection in {"target": fitted.target, **fitted.bases}.items():
        tensors |= {f"{name}/{key}": values for key, values in vars(projection).items()}
    facts = {
        "parts": list(fitted.bases),
        "penalties": list(fitted.penalties.items()),
        "gains": fitted.gains,
        "origins": {part: asdict(origin) for part, origin in fitted.origins.items()},
        "novelty_limits": fitted.novelty_limits,
    }
    metadata = {"format": FORMAT} | {key: json.dumps(value) for key, value in facts.items()}
    write_atomically(path, save({name: np.ascontiguousarray(values) for name, values in tensors.items()}, metadata))


def read_map(path: Path) -> FittedMap:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.pop("format", None) != FORMAT:
                raise InputError(f"{path} is not a map that this release of ctxq can read")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    facts = {key: json.loads(value) for key, value in metadata.items()}

    def projection(name: str) -> Projection:
        return Projection(*(tensors[f"{name}/{key}"] for key in ("mean", "scale", "axes")))

    return FittedMap(
        target=projection("target"),
        bases={part: projection(part) for part in facts["parts"]},
        weights={part: tensors[f"{part}/weights"] for part in facts["parts"]},
        penalties={tuple(design): penalty for design, penalty in facts["penalties"]},
        gains=facts["gains"],
        origins={part: Origin(**origin) for part, origin in facts["origins"].items()},
        novelty_limits=facts["novelty_limits"],
    )
