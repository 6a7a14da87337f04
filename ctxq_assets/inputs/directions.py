"""Directions in the residual stream, read from and written to files."""

import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ctxq_resources.errors import InputError
from ctxq_resources.store.backends import write_atomically

SUFFIXES = (".pt", ".pth", ".npy", ".safetensors")
LARGEST_FILE = 2**28


@dataclass(frozen=True, repr=False)
class Direction:
    """A direction at every layer. Row l belongs to block l's output."""

    name: str
    vectors: np.ndarray  # (layers, hidden), each of unit length

    def __repr__(self) -> str:
        return f"Direction({self.name!r}, {len(self.vectors)} layers x {self.vectors.shape[1]}, block_outputs)"

    def save(self, path: str | Path) -> None:
        """Writes a file that a trait reads with `layers: block_outputs`."""
        import safetensors.numpy
        import torch

        path, buffer = _checked_path(Path(path)), io.BytesIO()
        if path.suffix.lower() == ".npy":
            np.save(buffer, self.vectors)
        elif path.suffix.lower() == ".safetensors":
            buffer.write(safetensors.numpy.save({self.name: self.vectors}))
        else:
            torch.save(torch.from_numpy(self.vectors), buffer)
        write_atomically(path, buffer.getvalue())


def read_direction(path: Path, convention: str, layer: int, layers: int, hidden: int) -> np.ndarray:
    """Returns the file's unit vector for one block of a model with so many layers and so wide a stream."""
    vectors = _read_array(_checked_path(path))
    with_embedding = convention == "hidden_states"
    rows = layers + 1 if with_embedding else layers
    if vectors.shape == (hidden,):
        vector = vectors
    elif vectors.shape != (rows, hidden):
        raise InputError(
            f"{path} has shape {vectors.shape}. With `layers: {convention}`, this model needs ({rows}, {hidden}), or "
            f"({hidden},) for every layer. {_shape_hint(vectors.shape, layers, hidden)}".strip()
        )
    elif with_embedding and layer == layers - 1:
        raise InputError(
            f"{path}: `hidden_states` has layer {layer} only after the final norm. Choose another headline"
        )
    else:
        vector = vectors[layer + 1 if with_embedding else layer]
    length = np.linalg.norm(vector)
    if not 0 < length < np.inf:
        raise InputError(f"{path}: the direction of layer {layer} is zero, or is not finite")
    return vector / length


def _checked_path(path: Path) -> Path:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: a direction is a .pt, .npy or .safetensors file")
    return path


def _read_array(path: Path) -> np.ndarray:
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    content: Any
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is over the limit of {LARGEST_FILE >> 20} MB")
        if path.suffix.lower() == ".npy":
            content = torch.from_numpy(np.load(path, allow_pickle=False).astype(np.float64))
        elif path.suffix.lower() == ".safetensors":
            content = load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds more than tensors, so it is not opened. Save the tensor alone") from None
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, EOFError, KeyError, IndexError, SafetensorError) as error:
        raise InputError(f"cannot read {path}: {str(error).partition(chr(10))[0]}") from None
    if isinstance(content, Mapping):
        tensors = {str(key): value for key, value in content.items() if isinstance(value, torch.Tensor)}
        if len(tensors) != 1:
            raise InputError(f"{path} holds {len(tensors)} tensors ({', '.join(list(tensors)[:5])}). Save one alone")
        (content,) = tensors.values()
    if not isinstance(content, torch.Tensor):
        raise InputError(f"{path} holds a {type(content).__name__}, not a tensor. Stack the layers into one")
    return content.detach().double().numpy()


def _shape_hint(shape: tuple[int, ...], layers: int, hidden: int) -> str:
    if shape == (layers + 1, hidden):
        return "It has a row more than the model has blocks: is it `hidden_states`, which starts with the embedding?"
    if shape == (layers, hidden):
        return "It has a row for each block: is it `block_outputs`?"
    if len(shape) == 2 and shape[0] == hidden:
        return "Is it transposed?"
    return "" if shape[-1:] == (hidden,) else "Its width differs: is it another model's?"
