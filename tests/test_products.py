"""Large products against NumPy's in float64, in each layout that callers pass."""

import copy
import platform

import numpy as np
import pytest
import torch

from ctxq_resources.products import FEWEST_MULTIPLICATIONS, product, quicken

LAYOUTS = {
    "by rows": lambda matrix: matrix,
    "by columns": lambda matrix: matrix.mT.contiguous().mT,
    "with gaps": lambda matrix: torch.cat([matrix, matrix], -1)[..., : matrix.shape[-1]],
    "with one row repeated": lambda matrix: matrix[..., :1, :].expand_as(matrix),
}


@pytest.fixture(autouse=True)
def on_onednn(monkeypatch):
    """Takes that path on every x86 processor, though only some prefer it."""
    monkeypatch.setattr("ctxq_resources.products.PREFERS_ONEDNN", platform.machine() == "x86_64")


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("batch", [(), (1,), (3,)])
@pytest.mark.parametrize("shape", [(130, 257, 70), (1, 2100, 1001), (1001, 2100, 1), (1500, 1, 1500)])
def test_a_large_product_is_right_in_every_layout(batch, shape):
    rows, inner, columns = shape
    assert rows * inner * columns >= FEWEST_MULTIPLICATIONS
    for first in LAYOUTS.values():
        for second in LAYOUTS.values():
            left, right = first(normal(*batch, rows, inner)), second(normal(*batch, inner, columns))
            np.testing.assert_allclose(product(left, right), left.double().numpy() @ right.double().numpy(), atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_quickened_network_computes_and_learns_as_before(dtype):
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(256, 200), torch.nn.Linear(200, 300, bias=False)).to(dtype)
    quick, given = copy.deepcopy(plain), normal(3, 50, 256).to(dtype)
    quicken(quick)
    with torch.inference_mode():
        torch.testing.assert_close(quick(given), plain(given))
    for network in (plain, quick):
        network(given).sum().backward()
    torch.testing.assert_close(quick[0].weight.grad, plain[0].weight.grad)
