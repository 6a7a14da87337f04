"""Read one cell of a store of per-token answer activations: an array of (layers, tokens, hidden)."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ctxq_resources.errors import InputError
from ctxq_resources.model.identity import ModelIdentity


class WrongShape(InputError):
    """An array was read, but does not have the model's layers and width."""


@contextmanager
def _opened(path: Path, key: str) -> Iterator[tuple[Any, list[int]]]:
    """Open an array without reading it, and give it with its shape."""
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


def _leading_entries(convention: str) -> int:
    """Return how many entries come before the first block's: `hidden_states` starts with the embedding."""
    return 1 if convention == "hidden_states" else 0


def token_count(path: Path, key: str, convention: str, model: ModelIdentity) -> int:
    """Return the number of tokens in an array, whose shape must suit the model."""
    layers = model.layers + _leading_entries(convention)
    with _opened(path, key) as (_, shape):
        pass
    if len(shape) != 3 or shape[::2] != [layers, model.hidden]:
        raise WrongShape(f"{path} has shape {shape}; `layers: {convention}` needs ({layers}, tokens, {model.hidden})")
    return shape[1]


def token_mean(path: Path, key: str, convention: str, model: ModelIdentity, tokens: slice) -> np.ndarray:
    """Return the mean over `tokens`, as (layers, hidden). With `hidden_states` the last layer is unknown, and zero."""
    mean = np.zeros((model.layers, model.hidden), np.float32)
    offset = _leading_entries(convention)
    with _opened(path, key) as (array, _):
        for layer in range(model.layers - offset):
            rows = array[layer + offset][tokens]
            mean[layer] = (rows if isinstance(rows, np.ndarray) else rows.float().numpy()).mean(0, dtype=np.float64)
    if not np.isfinite(mean).all():
        raise InputError(f"{path} holds values that are not finite")
    return mean
