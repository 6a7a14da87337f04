"""The top principal axes of centred rows: exactly when small, by block Krylov iteration when large."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

SMALLEST_AXIS = 1e-5  # as a share of the largest singular value
EXACT_UP_TO = 400  # rows or columns; past it, an eigendecomposition costs more than iterating
SPARE_AXES = 16
SETTLED = 0.3  # how far the last step may turn any axis; the next would turn it several times less
MOST_STEPS = 40


def principal_axes(pieces: Sequence[Tensor], scale: Tensor, rank: int, sketch: Callable[[], Tensor]) -> Tensor:
    """Returns the right singular vectors of `cat(pieces) * scale`: (width, rank) float64, zero where dropped.

    `sketch` gives a few rows with roughly the same scatter. It only speeds convergence.
    """
    size = min(sum(len(piece) for piece in pieces), len(scale))
    if size <= max(EXACT_UP_TO, 4 * (rank + SPARE_AXES)):
        squares, axes = _exact(torch.cat([piece.double() for piece in pieces]) * scale, rank)
    else:
        start = _rough_axes(sketch().float() * scale.float(), rank + SPARE_AXES)
        squares, axes = _krylov([piece.float() for piece in pieces], scale.float(), rank, start, size)
    signs = axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    return axes * (signs * (squares > SMALLEST_AXIS**2 * squares[0]))


def _top(gram: Tensor, count: int) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(gram)
    return values[-count:].flip(0), vectors[:, -count:].flip(1)


def _exact(rows: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    if len(rows) >= rows.shape[1]:
        return _top(rows.T @ rows, rank)
    squares, left = _top(rows @ rows.T, rank)
    return squares, rows.T @ (left * squares.clamp(min=1e-100).rsqrt())


@lru_cache(maxsize=16)
def _noise(rows: int, columns: int, seed: int, device: torch.device) -> Tensor:
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed)).to(device)


def _rough_axes(rows: Tensor, count: int) -> Tensor:
    left = _noise(len(rows), count, 0, rows.device)
    gram = rows @ rows.T
    for _ in range(4):
        left = torch.linalg.qr(gram @ left).Q
    return torch.nn.functional.pad(rows.T @ left, (0, count - left.shape[1]))


def _orthonormal(block: Tensor, basis: Tensor) -> Tensor:
    """Returns columns that extend `basis`. A trace of noise keeps them independent if the data's rank runs out."""
    block = block - basis @ (basis.T @ block)
    block /= block.abs().amax(0).clamp(min=1e-30)
    block.add_(_noise(len(block), block.shape[1], basis.shape[1], block.device), alpha=1e-5)
    identity = torch.eye(block.shape[1]).to(block)
    for dtype in (torch.float64, torch.float32):  # Cholesky QR, twice
        block = (block - basis @ (basis.T @ block)).to(dtype)
        factor = torch.linalg.cholesky(block.T @ block, upper=True)
        block = (block @ torch.linalg.solve_triangular(factor, identity.to(dtype), upper=True)).float()
    return block


def _krylov(pieces: list[Tensor], scale: Tensor, rank: int, start: Tensor, size: int) -> tuple[Tensor, Tensor]:
    width = start.shape[1]
    basis, block = start[:, :0], start
    images: list[Tensor] = []
    gram = start.new_zeros(0, 0, dtype=torch.float64)
    for step in range(min(MOST_STEPS, size // width)):
        block = _orthonormal(block, basis)
        basis = torch.cat([basis, block], 1)
        scaled = block * scale[:, None]
        image = [piece @ scaled for piece in pieces]
        # Squaring in float64 keeps singular values down to float32's own precision.
        images.append(torch.cat(image).double())
        gram = torch.nn.functional.pad(gram, (0, width, 0, width))
        gram[-width:] = torch.cat([images[-1].T @ earlier for earlier in images], 1)
        if step:
            squares, mixture = _top(gram, rank)
            turned = mixture[-width:].norm(dim=0)[squares > SMALLEST_AXIS**2 * squares[0]]
            if (turned < SETTLED).all():
                return squares, basis.double() @ mixture
        block = (torch.stack([part.T @ piece for piece, part in zip(pieces, image)]).sum(0) * scale).T
    return _exact(torch.cat(pieces).double() * scale, rank)
