"""Centre, standardise and project one array for many training sets, each from its own cells alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.basis import Basis, clamped, scale_of
from ctxq_assets.readout.blocks import Blocks
from ctxq_assets.readout.parallel import default_device, each
from ctxq_assets.readout.pca import exact_axes, is_small, iterated_components
from ctxq_assets.readout.splits import Cells, Layout, Split

BATCH_VALUES = {"cpu": 2**20, "cuda": 2**25}  # of the training rows that are reduced together


@dataclass(frozen=True)
class Reduced:
    """One array under one training set."""

    basis: Basis
    coordinates: Tensor  # (contexts or 1, queries or 1, rank), zero at missing cells


@dataclass
class _Problem:
    """One weighting of the rows. On a complete grid, many training sets weigh a per-query part's rows alike."""

    weights: np.ndarray  # (rows,), which sum to 1
    keys: set[str] = field(default_factory=set)  # of those training sets
    tests: list[Cells] = field(default_factory=list)

    @property
    def size(self) -> int:
        """Counts the training rows."""
        return int(np.count_nonzero(self.weights))


class PartRows:
    """The targets or a part: (contexts or 1, queries or 1, width). A row's weight is its valid training cells."""

    def __init__(self, values: np.ndarray, layout: Layout, rank: int, standardise: bool) -> None:
        self.values, self.layout, self.rank, self.standardise = values, layout, rank, standardise
        self.per_cell = 1 not in values.shape[:2]
        self._shared_axes = tuple(axis for axis in (0, 1) if values.shape[axis] == 1)
        self._blocks: Blocks | None = None

    def reduce(self, splits: Iterable[Split]) -> dict[str, Reduced]:
        """Returns a result by the key of each training set. Cells that neither train nor test may be left at zero."""
        problems: dict[bytes, _Problem] = {}
        by_key: dict[str, _Problem] = {}
        for split in splits:
            if split.train.key not in by_key:
                weights = self._weights(split.train)
                by_key[split.train.key] = problems.setdefault(weights.tobytes(), _Problem(weights))
            by_key[split.train.key].keys.add(split.train.key)
            by_key[split.train.key].tests += split.test

        if self._blocks is None and any(self._takes_blocks(problem.size) for problem in problems.values()):
            labels = self.layout.query_fold * (self.layout.family_fold.max() + 1) + self.layout.family_fold[:, None]
            self._blocks = Blocks(self.values, self.layout.valid, labels, self.rank, self.standardise)

        def reduce_batch(batch: list[_Problem]) -> dict[str, Reduced]:
            results = (Reduced(basis, rows.view(*self.values.shape[:2], -1)) for basis, rows in self._solve(batch))
            return {key: result for problem, result in zip(batch, results) for key in problem.keys}

        return {key: one for done in each(reduce_batch, self._batches(problems.values())) for key, one in done.items()}

    def distances(self, mean: Tensor, cells: Cells) -> np.ndarray:
        """Returns the squared distances of a rectangle's unreduced rows from `mean`."""
        rows = torch.from_numpy(self.values[cells.index]).to(mean)
        return np.where(self.layout.valid[cells.index], rows.sub_(mean).square_().sum(2).cpu().numpy(), 0)

    def _weights(self, train: Cells) -> np.ndarray:
        counts = self.layout.mask(train).sum(self._shared_axes).ravel()
        return counts / counts.sum()

    def _batches(self, problems: Iterable[_Problem]) -> list[list[_Problem]]:
        """Groups the small problems that have equally many rows. The largest come first."""
        by_size: dict[int, list[_Problem]] = {}
        for problem in problems:
            by_size.setdefault(problem.size, []).append(problem)
        batches, width = [], self.values.shape[2]
        for size, alike in sorted(by_size.items(), reverse=True):
            most = 1
            if is_small(size, width, self.rank):
                most = max(1, BATCH_VALUES[default_device().type] // (size * width))
            batches += [alike[start : start + most] for start in range(0, len(alike), most)]
        return batches

    def _takes_blocks(self, size: int) -> bool:
        return self.per_cell and not is_small(size, self.values.shape[2], self.rank)

    @cached_property
    def _rows(self) -> Tensor:
        return torch.from_numpy(self.values.copy()).to(default_device()).flatten(0, 1).nan_to_num_(0, 0, 0)

    @cached_property
    def _precise_rows(self) -> Tensor:
        return self._rows.double()

    def _solve(self, batch: Sequence[_Problem]) -> list[tuple[Basis, Tensor]]:
        """Returns each problem's basis, and its coordinates: (rows, rank)."""
        if not self._takes_blocks(batch[0].size):
            return self._solve_whole(np.stack([problem.weights for problem in batch]))
        (problem,) = batch
        valid = self.layout.valid
        train, wanted = (problem.weights > 0).reshape(valid.shape), np.zeros_like(valid)
        for test in problem.tests:
            wanted[test.index] = True
        blocks = self._blocks
        if blocks is None or blocks.divides(train):
            labels = np.where(train, 1 + self.layout.family_fold[:, None], 0)
            blocks = Blocks(self.values, valid, labels, self.rank, self.standardise)
        return [blocks.reduce(train, wanted)]

    def _solve_whole(self, weights: np.ndarray) -> list[tuple[Basis, Tensor]]:
        """Takes weights, (problems, rows), of which each row has equally many that are not zero."""
        # A part with few rows is cheap in float64, and its smallest axes are all kept.
        source = self._rows if self.per_cell else self._precise_rows
        chosen = torch.from_numpy(np.nonzero(weights)[1]).to(source.device)
        rows = source.index_select(0, chosen).view(len(weights), -1, source.shape[1])
        shares = torch.from_numpy(weights[weights > 0]).to(source).view(len(weights), 1, -1)
        # Less one of their own, the rows are small enough for float32 to find their mean.
        origin = rows[:, :1].clone()
        shift = shares @ rows.sub_(origin)
        mean = origin.double() + shift
        scale = scale_of(mean, shares @ rows.sub_(shift).square(), self.standardise)
        rows.mul_(scale.to(rows))
        if not self.per_cell:
            rows.mul_(shares.sqrt().mT)
        _, size, width = rows.shape
        rank = clamped(self.rank, size, width)
        if is_small(size, width, self.rank):
            axes = exact_axes(rows, rank)
        else:
            axes = torch.stack([iterated_components([one], one.new_ones(width), rank, one).axes for one in rows])

        scaled = axes.mT * scale
        coordinates = ((scaled @ self._precise_rows.T).mT - mean @ scaled.mT).float()
        if self.per_cell:
            coordinates *= torch.from_numpy(self.layout.valid).to(coordinates).reshape(-1, 1)
        return [(Basis(*basis), own) for *basis, own in zip(mean[:, 0], scale[:, 0], axes, coordinates.contiguous())]


def reduce_feature(values: np.ndarray, layout: Layout, rank: int, splits: Iterable[Split]) -> dict[str, Tensor]:
    """Returns a part's coordinates, (contexts or 1, queries or 1, rank), by the key of each training set."""
    reduced = PartRows(values, layout, rank, standardise=True).reduce(splits)
    return {key: one.coordinates for key, one in reduced.items()}


def coordinates_of(parts: Mapping[str, Mapping[str, Reduced]]) -> dict[str, dict[str, Tensor]]:
    """Returns the coordinates alone, by part and then by the key of the training set."""
    return {part: {key: one.coordinates for key, one in by_set.items()} for part, by_set in parts.items()}
