"""What a training set makes of one part: its mean, its scale and its principal axes."""

from dataclasses import dataclass

import torch
from torch import Tensor

CONSTANT = 1e-6  # a dimension whose deviation is at most this share of its mean contributes nothing


@dataclass(frozen=True)
class Basis:
    """coordinates = ((x - mean) * scale) @ axes, all float64."""

    mean: Tensor  # (width,)
    scale: Tensor  # (width,)
    axes: Tensor  # (width, rank)

    def project(self, rows: Tensor) -> Tensor:
        return ((rows.double() - self.mean) * self.scale) @ self.axes


def scale_of(mean: Tensor, variance: Tensor, standardise: bool) -> Tensor:
    """Returns what each centred dimension is multiplied by."""
    if not standardise:
        return torch.ones_like(mean)
    deviation = variance.double().sqrt()
    return torch.where(deviation > CONSTANT * mean.abs(), 1 / deviation, 0)


def clamped(rank: int, rows: int, width: int) -> int:
    """Returns `rank`, or the number of axes that so many centred rows can span, if that is less."""
    return max(1, min(rank, rows - 1, width))
