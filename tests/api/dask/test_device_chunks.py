"""Dask arrays whose chunks are `shoal.numpy.ndarray`s. `cluster_program.py` sends such chunks between workers."""

import numpy as np
import pytest

import shoal.numpy as xp

da = pytest.importorskip("dask.array", reason="needs the extra dask")
pytest.importorskip("shoal.dask")

DATA = np.random.default_rng(0).normal(size=(6, 4))


@pytest.mark.parametrize(
    "expression",
    [
        "(x - x.mean(axis=0)) / x.std(axis=0)",
        "da.exp(x).sum() + x.max()",
        "x.T @ x",
        "x.cumsum(0).rechunk(5)[[4, 0], ::-1]",
        "x.argmin(axis=0)",
        "da.percentile(x[:, 0], [25, 50])",
        "da.where(x > 0, x, 0) * own(DATA)",
        "x.map_overlap(lambda block: block + np.roll(block, 1, 0), depth=1, boundary='reflect')",
    ],
)
def test_results_stay_on_the_device(monkeypatch, expression):
    monkeypatch.setenv("SHOAL_DEVICE", "sim")
    found, wanted = (
        eval(expression, {**globals(), "x": da.from_array(DATA, (3, 2)).map_blocks(own), "own": own}).compute()
        for own in (xp.asarray, np.asarray)
    )
    assert type(found) is xp.ndarray and found.dtype == wanted.dtype
    np.testing.assert_allclose(found.numpy(), wanted)
