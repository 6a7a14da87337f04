"""Read one cell of a store of per-token answer activations: an array of (layers, tokens, hidden)."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ctxq_resources.errors import InputError
from ctxq_resources.model.identity import ModelIdentity


@contextmanager
def _opened(path: Path, key: str) -> Iterator[tuple[Any, list[int]]]:
    """The array, unread, and its shape."""
    try:
        if path.suffix == ".npy":
            array = np.load(path, mmap_mode="r")
            yield array, list(array.shape)
        else:
            with safe_open(path, "pt") as file:  # NumPy has no bfloat16
                names = file.keys()
                tensor = file.get_slice(key or (names[0] if len(names) == 1 else ""))
                yield tensor, tensor.get_shape()
    except (OSError, ValueError, EOFError, SafetensorError) as error:
        raise InputError(f"cannot read {path} as .npy, or as .safetensors with the key `{key}`: {error}") from None


def token_count(path: Path, key: str, convention: str, model: ModelIdentity) -> int:
    layers = model.layers + (convention == "hidden_states")
    with _opened(path, key) as (_, shape):
        pass
    if len(shape) != 3 or shape[::2] != [layers, model.hidden]:
        raise InputError(f"{path} has shape {shape}; `layers: {convention}` needs ({layers}, tokens, {model.hidden})")
    return shape[1]


def token_mean(path: Path, key: str, convention: str, model: ModelIdentity) -> np.ndarray:
    """(layers, hidden), a layer at a time. With `hidden_states` the last layer is unknown, and left at zero."""
    mean, offset = np.zeros((model.layers, model.hidden), np.float32), convention == "hidden_states"
    with _opened(path, key) as (array, _):
        for layer in range(model.layers - offset):
            rows = array[layer + offset]
            mean[layer] = (rows if isinstance(rows, np.ndarray) else rows.float().numpy()).mean(0, dtype=np.float64)
    if not np.isfinite(mean).all():
        raise InputError(f"{path} holds values that are not finite")
    return mean
