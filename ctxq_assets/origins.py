"""Where activations came from. A map fitted on one model, layer or summary is wrong for any other."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Origin:
    model: str
    weights: str  # a hash of the model's weights and precision
    layer: int
    part: str
    summary: str

    def differences(self, expected: Origin) -> list[str]:
        """Says how this differs from what a map expects. A model's name may change, so only its weights count."""
        names = (field.name for field in fields(self) if field.name != "model")
        found = {name: (getattr(self, name), getattr(expected, name)) for name in names}
        if self.weights != expected.weights:
            found["weights"] = f"{self.model} ({self.weights})", f"{expected.model} ({expected.weights})"
        return [f"{name} {own} rather than {wanted}" for name, (own, wanted) in found.items() if own != wanted]


class Activations(np.ndarray):
    """An array that knows its origin. Slices keep it, and the results of arithmetic are plain arrays."""

    origin: Origin | None = None

    @classmethod
    def of(cls, values: np.ndarray, origin: Origin) -> Activations:
        labelled = values.view(cls)
        labelled.origin = origin
        return labelled

    def __array_finalize__(self, source: Any) -> None:
        self.origin = getattr(source, "origin", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)
