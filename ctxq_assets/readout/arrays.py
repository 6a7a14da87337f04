"""Accept arrays from any capture tool, and explain what is wrong with them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ctxq_resources.errors import InputError


def as_array(values: object) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().contiguous()
        return (values if values.dtype == torch.float64 else values.float()).numpy()
    array = np.asarray(values, order="C")
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)


def as_labels(name: str, values: object, count: int, each: str) -> np.ndarray:
    labels = np.asarray(values.cpu() if isinstance(values, torch.Tensor) else values)
    if labels.shape != (count,):
        raise InputError(f"`{name}` has shape {labels.shape}; it needs one label for each of {count} {each}")
    return labels


def checked_grid(
    targets: object, features: Mapping[str, object], parts: Sequence[str]
) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """Returns the targets, the parts in use, and which cells are valid."""
    grid = as_array(targets)
    if grid.ndim == 2:
        grid = grid[..., None]
    if grid.ndim != 3:
        raise InputError(
            f"`targets` has shape {grid.shape}; it must be (contexts, queries, hidden), of one layer, or "
            "(contexts, queries)"
        )
    (contexts, queries), problems, arrays = grid.shape[:2], [], {}
    valid = np.isfinite(grid.sum(2))
    if not np.isnan(grid[~valid]).all():
        cell = np.argwhere(~valid & ~np.isnan(grid).all(2))[0].tolist()
        problems.append(f"`targets` cell {cell} is partly NaN or infinite; a missing cell is all NaN")
    for part in parts:
        if part not in features:
            problems.append(f"an arm reads `{part}`, but `features` has only {list(features)}")
            continue
        arrays[part] = values = as_array(features[part])
        if values.ndim != 3 or values.shape[:2] not in {(contexts, 1), (1, queries), (contexts, queries)}:
            problems.append(
                f"`{part}` has shape {values.shape}; it must be ({contexts}, 1, h) for a row a context, "
                f"(1, {queries}, h) for a row a query, or ({contexts}, {queries}, h) for a row a cell"
            )
        elif len(broken := np.argwhere(valid & ~np.isfinite(values.sum(2)))):
            problems.append(f"`{part}` is NaN or infinite at cell {broken[0].tolist()}, which has a target")
    if problems:
        raise InputError(problems)
    return grid, arrays, valid


def side_by_side(first: np.ndarray, second: np.ndarray, queries: tuple[int, int]) -> np.ndarray:
    """Joins one part of two genres along the query axis."""
    if first.shape[1] == 1 == second.shape[1] and np.array_equal(first, second, equal_nan=True):
        return first
    contexts = max(len(first), len(second))
    pair = (np.broadcast_to(x, (contexts, count, x.shape[2])) for x, count in zip((first, second), queries))
    return np.concatenate(list(pair), 1)


def checked_permutations(permutations: object, cells: int) -> np.ndarray:
    order = np.asarray(permutations.cpu() if isinstance(permutations, torch.Tensor) else permutations)
    if order.ndim != 2 or order.shape[1] != cells or order.dtype.kind not in "iu":
        raise InputError(f"`permutations` has shape {order.shape}; it must be integers, (draws, {cells} valid cells)")
    if len(wrong := np.flatnonzero((np.sort(order, 1) != np.arange(cells)).any(1))):
        raise InputError(f"row {wrong[0]} of `permutations` is not a permutation of 0 to {cells - 1}")
    return order
