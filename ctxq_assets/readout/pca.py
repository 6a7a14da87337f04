"""The top principal axes of centred rows: from their Gram matrix when small, and by block Krylov when large."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from ctxq_resources.products import product

SMALLEST_AXIS = 1e-5  # as a share of the largest singular value
SMALLEST_IN_FLOAT32 = 0.03  # likewise; squared in float32, a smaller one would keep under four digits
EXACT_UP_TO = 400  # rows or columns; past it, an eigendecomposition costs more than iterating
ROWS_AN_AXIS = 7  # with fewer, a whole eigendecomposition of a small matrix is as quick as a part
SUBSPACE_STEPS = 6
RESIDUAL = 1e-4  # the most by which a vector may then miss being an eigenvector, over its eigenvalue
SPARE_AXES = 16
SKETCH_STEPS = 4
PANEL = 128  # columns of a Gram matrix that are computed at once
SETTLED = 0.3  # how far the last step may turn any axis; the next would turn it several times less
MOST_STEPS = 40
NEGLIGIBLE = 0.02  # the most by which a first estimate may miss being an axis, over its variance, and be left as it is
FEWEST_CORRECTIONS = 8  # and their number is a multiple of this, on which products are quickest


@dataclass(frozen=True)
class Components:
    """An axis that is dropped is a column of zeros in both."""

    axes: Tensor  # the right singular vectors: (width, rank), float64
    scores: Tensor  # the rows' coordinates on them: (rows, rank), float64


def is_small(rows: int, width: int, rank: int) -> bool:
    """Says whether an eigendecomposition is the quicker way."""
    return min(rows, width) <= max(EXACT_UP_TO, 4 * (rank + SPARE_AXES))


def exact_axes(rows: Tensor, rank: int) -> Tensor:
    """Returns the right singular vectors of a batch of matrices: (matrices, width, rank) float64, zero if dropped."""
    if rows.shape[1] <= 2 * rank:  # a ridge then nearly interpolates, and its leave-out errors need every digit
        rows = rows.double()
    squares, axes = _exact(rows, rank)
    steep = squares[:, -1] < SMALLEST_IN_FLOAT32**2 * squares[:, 0]
    if rows.dtype != torch.float64 and steep.any():
        squares[steep], axes[steep] = _exact(rows[steep].double(), rank)
    return axes * _signs(squares, axes)


def iterated_components(pieces: Sequence[Tensor], scale: Tensor, rank: int, sketch: Tensor) -> Components:
    """Returns the components of `cat(pieces) * scale`.

    `sketch` is a few rows with roughly the same scatter. It only speeds convergence.
    """
    start = strongest_rows(sketch.float() * scale.float(), rank + SPARE_AXES).T
    squares, axes, scores = _krylov([piece.float() for piece in pieces], scale.float(), rank, start)
    signs = _signs(squares, axes)
    return Components(axes * signs, scores * signs)


def strongest_rows(rows: Tensor, count: int) -> Tensor:
    """Returns `count` mixtures of the rows that hold nearly as much of their scatter as so few can."""
    left = _noise(len(rows), count, 0, rows.device)
    gram = _gram(rows)
    gram /= gram.trace().clamp(min=1e-30)
    for _ in range(SKETCH_STEPS):
        left = torch.linalg.qr(gram @ (gram @ left)).Q
    return torch.nn.functional.pad(product(left.T, rows), (0, 0, 0, count - left.shape[1]))


def _gram(rows: Tensor) -> Tensor:
    """Returns the rows' inner products. They are symmetric, so little more than half are computed."""
    gram = rows.new_empty(len(rows), len(rows))
    for start in range(0, len(rows), PANEL):
        stop = start + PANEL
        panel = product(rows[start:], rows[start:stop].T)
        gram[start:, start:stop], gram[start:stop, start:] = panel, panel.T
    return gram


def _signs(squares: Tensor, axes: Tensor) -> Tensor:
    """Returns the factor that makes each axis's largest entry positive, or zero for an axis that is dropped."""
    signs = (axes.amax(-2, keepdim=True) + axes.amin(-2, keepdim=True) >= 0) * 2 - 1
    return signs * (squares > SMALLEST_AXIS**2 * squares[..., :1])[..., None, :]


def _top(gram: Tensor, count: int) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(gram)
    return values[..., -count:].flip(-1), vectors[..., -count:].flip(-1)


def _top_of_batch(grams: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Acts as `_top`. For a few of many eigenvectors, subspace iteration is quicker, and is kept where it converges."""
    if grams.dtype != torch.float32 or grams.shape[-1] < ROWS_AN_AXIS * count:
        return _top(grams, count)
    block = _noise(grams.shape[-1], 2 * count, 0, grams.device)
    identity = torch.eye(2 * count, dtype=torch.float64, device=grams.device)
    sizes = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None].clamp(min=1e-30)
    scaled = grams / sizes
    squared = product(scaled, scaled)
    for _ in range(SUBSPACE_STEPS):
        block = (squared @ block).double()
        factor, failed = torch.linalg.cholesky_ex(block.mT @ block, upper=True)
        block = (block @ torch.linalg.solve_triangular(factor, identity, upper=True)).float().nan_to_num_(0, 0, 0)
    image = scaled @ block
    values, mixture = _top((block.mT @ image).nan_to_num_(0, 0, 0), count)
    vectors = block @ mixture
    misses = (image @ mixture - vectors * values[:, None]).square().sum(1).sqrt()
    unsettled = (failed > 0) | ~(misses < RESIDUAL * values).all(1)
    values = values * sizes[:, 0]
    if unsettled.any():
        values[unsettled], vectors[unsettled] = _top(grams[unsettled], count)
    return values, vectors


def _exact(rows: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Returns the squared singular values and the axes, in float64."""
    if rows.shape[-2] >= rows.shape[-1]:
        squares, axes = _top_of_batch(product(rows.mT, rows), rank)
        return squares.double(), axes.double()
    squares, left = _top_of_batch(product(rows, rows.mT), rank)
    return squares.double(), (left.mT @ rows).mT * squares.double().clamp(min=1e-100).rsqrt()[..., None, :]


@lru_cache(maxsize=32)
def _noise(rows: int, columns: int, seed: int, device: torch.device) -> Tensor:
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed)).to(device)


def _orthonormal(block: Tensor, basis: Tensor) -> Tensor:
    """Returns rows that extend those of `basis`. A trace of noise keeps them independent if the rank runs out."""
    block = block - product(product(block, basis.T), basis)
    block /= block.abs().amax(1, keepdim=True).clamp(min=1e-30)
    block.add_(_noise(*block.shape, len(basis), block.device), alpha=1e-5)
    identity = torch.eye(len(block)).to(block)
    for dtype in (torch.float64, torch.float32):  # Cholesky QR, twice
        block -= product(product(block, basis.T), basis)
        precise = block.to(dtype)
        factor = torch.linalg.cholesky(product(precise, precise.T))
        block = product(torch.linalg.solve_triangular(factor, identity.to(dtype), upper=False).float(), block)
    return block


def _krylov(pieces: list[Tensor], scale: Tensor, rank: int, start: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the squared singular values, the axes and the rows' scores."""
    block, sizes = start.T, [len(piece) for piece in pieces]
    basis = block[:0]
    images: list[Tensor] = []
    gram = start.new_zeros(0, 0, dtype=torch.float64)
    for step in range(min(MOST_STEPS, min(sum(sizes), len(scale)) // len(block))):
        block = _orthonormal(block, basis)
        basis, width = torch.cat([basis, block]), len(block)
        scaled = block * scale
        image = [product(piece, scaled.T) for piece in pieces]
        # Squaring in float64 keeps singular values down to float32's own precision.
        images.append(torch.cat(image).double())
        gram = torch.nn.functional.pad(gram, (0, width, 0, width))
        gram[-width:] = torch.cat([images[-1].T @ earlier for earlier in images], 1)
        if step:
            squares, mixture = _top(gram, rank)
            turned = mixture[-width:].norm(dim=0)[squares > SMALLEST_AXIS**2 * squares[0]]
            if (turned < SETTLED).all():
                return squares, product(mixture.T.float(), basis).T.double(), torch.cat(images, 1) @ mixture
        block = torch.zeros_like(block)
        for piece, part in zip(pieces, image):
            block += product(part.T, piece)
        block *= scale
        if not step:
            block = _corrections(basis, block, gram)
    rows = torch.cat(pieces).double() * scale
    squares, axes = _exact(rows, rank)
    return squares, axes, rows @ axes


def _corrections(basis: Tensor, scattered: Tensor, gram: Tensor) -> Tensor:
    """Returns the directions in which the best axes within `basis` are off by more than `NEGLIGIBLE`.

    `scattered` is the basis times the rows' scatter matrix, and `gram` is that times the basis again.
    """
    squares, mixture = _top(gram, len(basis))
    relative = mixture / squares.clamp(min=SMALLEST_AXIS**2 * squares[0] + 1e-30)
    misses = product(relative.T.float(), scattered - product(product(scattered, basis.T), basis))
    sizes, directions = _top(product(misses, misses.T).double(), len(basis))
    count = FEWEST_CORRECTIONS * (int((sizes > NEGLIGIBLE**2).sum()) // FEWEST_CORRECTIONS + 1)
    return product(directions[:, :count].T.float(), misses)
