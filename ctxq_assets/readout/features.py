"""Several parts' coordinates on one rectangle of cells, side by side."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ctxq_assets.readout.splits import Cells, Layout

KINDS = ("context", "query", "cell")


def kind_of(coordinates: Tensor) -> str:
    """Says what one row of a part stands for."""
    if coordinates.shape[1] == 1:
        return "context"
    return "query" if coordinates.shape[0] == 1 else "cell"


class Features:
    """The columns of every part, and one of zeros at the end, with which narrow designs are padded.

    Attributes:
        rows: (cells, columns), float64, and zero at missing cells.
        columns: by part, where its columns are.
        stacks: by kind, where its parts' columns are, and their values with no row repeated: (columns, rows).
        positions: each cell's flat position in the whole grid.
    """

    def __init__(self, layout: Layout, cells: Cells, coordinates: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        device = next(iter(coordinates.values())).device
        self.valid = torch.from_numpy(layout.valid[cells.index]).to(device)
        self.count = layout.count(cells)
        contexts, queries = (torch.from_numpy(index).to(device) for index in (cells.contexts, cells.queries))
        self.positions = (contexts[:, None] * layout.valid.shape[1] + queries).flatten()
        wanted = {"context": contexts[:, None], "query": queries[None], "cell": self.positions.view_as(self.valid)}

        width = sum(values.shape[2] for values in coordinates.values())
        rows = torch.zeros(*self.valid.shape, width + 1, dtype=torch.float64, device=device)
        self.columns: dict[str, slice] = {}
        self.stacks: dict[str, tuple[slice, Tensor]] = {}
        end = 0
        for kind in KINDS:
            start, pieces = end, []
            for part, values in coordinates.items():
                if kind_of(values) == kind:
                    self.columns[part] = slice(end, end + values.shape[2])
                    end += values.shape[2]
                    pieces.append(values.flatten(0, 1).index_select(0, wanted[kind].flatten()))
            if pieces:
                stack = torch.cat(pieces, 1)
                self.stacks[kind] = slice(start, end), stack.T.to(dtype).contiguous()
                rows[..., start:end] = stack.view(*wanted[kind].shape, -1)
        if self.count < self.valid.numel():
            rows *= self.valid[..., None]
        self.rows = rows.flatten(0, 1)
