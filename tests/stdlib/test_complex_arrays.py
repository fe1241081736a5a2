"""Arrays of complex numbers through the library, against NumPy for value and dtype."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings

import shoal
from shoal import c64, c128, f32, f64
from shoal.testing import strategies

Z = np.random.default_rng(1).normal(size=(6, 10)).astype(f32).view(c64)

EXPRESSIONS = {
    "operators": lambda z: (z * 2j + z.real) / (1 - z) ** 2,
    "parts": lambda z: z.T.real - z.T.imag + abs(z.T),
    "conjugate": lambda z: z.conj() + np.conj(z[::-1]),
    "from reals": lambda z: z.real * 1j + z.imag.astype(c64),
    "ufuncs": lambda z: np.exp(z) * np.isfinite(z),
    "comparisons": lambda z: (z == z[0]) | (z > 0.5j) | ~z.astype(bool),
    "where": lambda z: np.where(z.real > 0, z, 1j),
    "sum": lambda z: z.sum(0) + z.sum(),
    "prod": lambda z: z.prod(1) + np.prod(z, 1, where=z.real > 0),
    "mean": lambda z: z.mean(1),
    "var": lambda z: z.var(1) + z.std(),
    "extremes": lambda z: z.max(0) - z.min(0),
    "argmax": lambda z: z.argmax(1).astype(f32),
    "any": lambda z: (z * (z.real > 1)).any(1),
    "scans": lambda z: z.cumsum(1) + z.cumprod(0),
    "sort": lambda z: np.sort(np.rint(z)),
    "unique": lambda z: np.unique(np.rint(z)),
    "searchsorted": lambda z: np.searchsorted(np.sort(z.ravel()), z[0]).astype(f32),
    "concatenate": lambda z: np.concatenate([z, z.real]),
    "isclose": lambda z: np.isclose(z, z[0] + 1e-7j),
    "matmul": lambda z: z @ z.T + z.real @ z.T - z @ z.imag.T,
    "vector products": lambda z: z @ z[0] + (z[:, 0] @ z)[:1] + z[0] @ z[1],
}
ON_EVERY_DEVICE = ("parts", "sum")


def check(name, z):
    found, expected = np.asarray(EXPRESSIONS[name](shoal.asarray(z))), EXPRESSIONS[name](z)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, 200 * np.finfo(z.dtype).eps)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_as_numpy(sim_device, name):
    check(name, Z)


@pytest.mark.parametrize("name", ["operators", "mean", "var", "concatenate", "matmul"])
def test_double_precision(sim_device, name):
    check(name, Z.astype(c128))


@pytest.mark.parametrize("name", ON_EVERY_DEVICE)
def test_on_every_device(plain_device, name):
    check(name, Z)


def test_python_data(sim_device):
    assert shoal.asarray([1, 2j]).dtype == shoal.full(2, 1j).dtype == shoal.zeros(2, complex).dtype == c64
    assert shoal.asarray([0.1j], c128)[0] == 0.1j
    assert (shoal.zeros(1, f64) + 0.1j)[0] == (shoal.zeros(1, c128) + [0.1j])[0] == 0.1j  # noqa: RUF005
    assert complex(shoal.ones((), c64)) == 1


def test_parts_are_views(sim_device):
    z = shoal.zeros(3, c64)
    z.real, z.imag[1:] = [1, 2, 3], 5
    z[z.real > 2] = 1j
    assert z.tolist() == [1, 2 + 5j, 1j]
    assert z.view(f32).tolist() == [1, 0, 2, 5, 0, 1]


def test_a_cast_to_real_warns_and_a_store_is_refused(sim_device):
    z = shoal.asarray(Z)
    with pytest.warns(np.exceptions.ComplexWarning):
        real = z.astype(f32)
    np.testing.assert_array_equal(real.numpy(), Z.real)
    with pytest.raises(TypeError, match="can't be stored"):
        real += z


def test_nans_sort_as_in_numpy(sim_device):
    z = np.array([complex(np.nan, 1), complex(0, np.nan), 2, complex(np.nan, np.nan), 1 + 1j, 1 - 1j], c64)
    assert shoal.argsort(z).tolist() == np.argsort(z).tolist()


@settings(max_examples=5)
@given(z=strategies.arrays(c64, max_size=50))
def test_strategies_draw_complex_arrays(sim_device, z):
    np.testing.assert_array_equal(shoal.sort(z), np.sort(z), strict=True)


def test_pickles(sim_device):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(shoal.asarray(Z))).numpy(), Z)
