"""Batches of small PCAs against NumPy, on spectra that the quick iteration can and cannot resolve."""

import numpy as np
import pytest
import torch

from ctxq_assets.readout.pca import exact_axes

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
