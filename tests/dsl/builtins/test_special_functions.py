"""The functions that ports from Numba need, against Python's and NumPy's own."""

import math

import numpy as np
import pytest

from shoal import bit_reverse, f16, f32, f64, global_id, i8, i32, i64, kernel, u32


def on_device(function, *columns):
    @kernel
    def apply(out, columns):
        out[global_id()] = function(*[column[global_id()] for column in columns])

    out = np.zeros_like(columns[0])
    apply[len(out)](out, columns)
    return out


def float_types(device):
    return (f32, f64) if "f64" in device.features else (f32,)


def test_gamma_and_its_logarithm(plain_device):
    for dtype in float_types(plain_device):
        eps, rng = np.finfo(dtype).eps, np.random.default_rng(0)
        x = np.array([*rng.uniform(-30, 34, 200), *rng.uniform(0, 3, 50), 1e-20, 1.0001, 1.9999], dtype)
        np.testing.assert_allclose(on_device(math.gamma, x), list(map(math.gamma, x)), rtol=24 * eps)
        x = np.append(x, np.array([1e5, 1e30, -1000.5], dtype))
        np.testing.assert_allclose(on_device(math.lgamma, x), list(map(math.lgamma, x)), rtol=8 * eps, atol=8 * eps)
        inf, nan = np.inf, np.nan
        x = np.array([1, 2, 0, -0.0, -3, inf, -inf, nan, 11, 1000], dtype)
        np.testing.assert_array_equal(on_device(math.gamma, x), [1, 1, inf, -inf, nan, inf, nan, nan, 3628800, inf])
        np.testing.assert_array_equal(on_device(math.lgamma, x[:8]), [0, 0, inf, inf, inf, inf, inf, nan])


def test_nextafter(plain_device):
    for dtype in (f16, *float_types(plain_device)):
        limits = np.finfo(dtype)
        values = np.array([0, -0.0, 1, -1, limits.max, limits.tiny, np.inf, -np.inf, np.nan], dtype)
        x, y = (np.ascontiguousarray(grid.ravel()) for grid in np.meshgrid(values, values))
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(on_device(math.nextafter, x, y), np.nextafter(x, y))


def test_remainder(plain_device):
    x = np.array([5, 7, -5, 6, 1e20, 0.3, 3, 3e38, -7.5], f32)
    y = np.array([2, 2, 2, -4, 3.7, 0.1, np.inf, 2e38, 5], f32)
    assert on_device(math.remainder, x, y).tolist() == list(map(math.remainder, x, y))


def test_round_to_digits(plain_device):
    x, digits = np.array([1.2345, -1234.5, 2.5, 1e38, 123, 7], f32), np.array([2, -2, 0, 5, -50, 50], i32)
    np.testing.assert_allclose(on_device(round, x, digits), [1.23, -1200, 2, 1e38, 0, 7], rtol=3e-7)
    np.testing.assert_allclose(on_device(lambda v: round(v, 1), x), [1.2, -1234.5, 2.5, 1e38, 123, 7], rtol=3e-7)
    n, digits = np.array([15, 25, -35, 1249, 7, 2**30], i32), np.array([-1, -1, -1, -2, 3, -30], i32)
    assert on_device(round, n, digits).tolist() == list(map(round, n.tolist(), digits.tolist()))


@pytest.mark.parametrize("dtype", [i8, u32, i64])
def test_the_bits_of_integers(plain_device, dtype):
    limits = np.iinfo(dtype)
    x = np.array([0, 1, 6, limits.max, limits.min, limits.min // 3], dtype)
    assert on_device(lambda v: v.bit_count(), x).tolist() == [v.bit_count() for v in x.tolist()]
    assert on_device(lambda v: v.bit_length(), x).tolist() == [v.bit_length() for v in x.tolist()]
    mirrored = [np.binary_repr(v, limits.bits)[::-1] for v in x.tolist()]
    assert [np.binary_repr(v, limits.bits) for v in on_device(bit_reverse, x).tolist()] == mirrored
