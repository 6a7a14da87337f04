"""Batches of small PCAs, and large ones, against NumPy, on spectra that an iteration can and cannot resolve."""

import numpy as np
import pytest
import torch

from ctxq_assets.readout.pca import exact_axes
from ctxq_assets.readout.reduction import PartRows
from ctxq_assets.readout.splits import Layout

SPECTRA = {
    "falling": np.arange(1.0, 61) ** -0.8,
    "nearly flat": np.linspace(1, 0.9, 60),
    "too steep for float32": 10.0 ** -np.linspace(0, 40, 60),
    "of lower rank than the iteration's block": np.array([5, 4, 3, 2, 1] + [0.0] * 55),
    "of lower rank than is asked": np.array([3, 2] + [0.0] * 58),
}


@pytest.mark.parametrize("size", [1e-6, 1e4])
@pytest.mark.parametrize("shape", [(60, 90), (90, 60)])
def test_each_matrix_of_a_batch_gets_its_own_top_axes(shape, size):
    rng, rank = np.random.default_rng(0), 4
    left, right = (np.linalg.qr(rng.standard_normal((side, 60))).Q for side in shape)
    rows = np.stack([size * (left * spectrum) @ right.T for spectrum in SPECTRA.values()] + [np.zeros(shape)])
    *found, of_zeros = exact_axes(torch.tensor(rows, dtype=torch.float32), rank).numpy()
    for axes, (name, spectrum) in zip(found, SPECTRA.items()):
        expected = np.diag(spectrum[:rank] > 0)
        np.testing.assert_allclose(np.abs(right[:, :rank].T @ axes), expected, atol=3e-4, err_msg=name)
    assert not of_zeros.any()


LARGE_SPECTRA = {
    "falling": np.arange(1.0, 501) ** -0.6,
    "nearly flat": np.arange(1.0, 501) ** -0.1,
    "with a few huge axes": np.arange(1.0, 501) ** -0.4 * np.where(np.arange(500) < 3, 1e3, 1),
    "falling a thousandfold within the rank": 10.0 ** -np.linspace(0, 62, 500),
    "of a rank within the spare axes": np.arange(1.0, 501) ** -0.6 * (np.arange(500) < 30),
    "of lower rank than is asked": np.arange(1.0, 501) ** -0.6 * (np.arange(500) < 10),
}


@pytest.mark.parametrize("standardise", [False, True])
@pytest.mark.parametrize("name", LARGE_SPECTRA)
def test_each_axis_of_a_large_pca_holds_the_variance_of_the_exact_one(name, standardise):
    rng, rank = np.random.default_rng(0), 24
    right = np.linalg.qr(rng.standard_normal((640, 500))).Q
    causes = sum(rng.standard_normal((*shape, 500)) for shape in [(28, 48), (28, 48), (1, 48)])
    values = ((causes * LARGE_SPECTRA[name]) @ right.T).astype(np.float32)
    layout = Layout.of(np.ones((28, 48), bool), np.repeat(range(4), [12, 8, 6, 2]), np.arange(48) % 4)
    split = layout.folds("both_unseen")[1].split
    found = PartRows(values, layout, rank, standardise).reduce([split])[split.train.key]

    rows = values[layout.mask(split.train)].astype(float)
    rows = (rows - rows.mean(0)) / (rows.std(0) if standardise else 1)
    exact = np.linalg.svd(rows, compute_uv=False)[:rank] ** 2
    exact *= exact > 1e-10 * exact[0]
    held = np.square(rows @ found.basis.axes.cpu().numpy()).sum(0)
    np.testing.assert_allclose(held, exact, rtol=0.01)
    assert held.sum() == pytest.approx(exact.sum(), rel=1e-3)
