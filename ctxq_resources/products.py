"""Large float32 matrix products, on the quicker of the two CPU libraries that torch ships.

torch gives them to MKL, which can leave AVX-512 unused on AMD's processors. oneDNN is then twice as quick. On a
processor without AVX-512, MKL is the quicker.
"""

import torch
from torch import Tensor

FEWEST_MULTIPLICATIONS = 2**21  # in a smaller product, oneDNN's dearer call outweighs its speed
PREFERS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def product(left: Tensor, right: Tensor) -> Tensor:
    """Returns `left @ right`, for two matrices or for two equally long batches of them."""
    if not _suits_onednn(left, right, left.shape[-2]):
        return left @ right
    if left.dim() == 2:
        return _on_onednn(left, right.T, None)
    each = [_on_onednn(a, b.T, None) for a, b in zip(left, right, strict=True)]
    return each[0][None] if len(each) == 1 else torch.stack(each)


class QuickLinear(torch.nn.Linear):
    """A linear layer whose large products go to oneDNN."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not _suits_onednn(input, self.weight, input.shape[:-1].numel()):
            return super().forward(input)
        return _on_onednn(input, self.weight, self.bias)


def quicken(network: torch.nn.Module) -> None:
    """Turns a network's plain linear layers into quick ones, in place and with the same weights."""
    for module in network.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = QuickLinear


def _suits_onednn(left: Tensor, right: Tensor, rows: int) -> bool:
    is_large = rows * right.shape[-2] * right.shape[-1] >= FEWEST_MULTIPLICATIONS
    return is_large and left.is_cpu and left.dtype == right.dtype == torch.float32 and PREFERS_ONEDNN


def _on_onednn(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not weight.T.is_contiguous():  # it has quick code only for a matrix with no gaps
        weight = weight.contiguous()
    # This is the call that `torch.compile` emits for a linear layer.
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
