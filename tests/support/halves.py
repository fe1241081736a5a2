"""Arithmetic on f16, against NumPy, bit for bit."""

import numpy as np

from shoal import Array, f16, f32, fma, global_id, kernel, load


@kernel
def half_arithmetic(x: Array[f16], out: Array[f16]):
    i = global_id()
    a, b = load(x, 2 * i, 2)
    out[0, i], out[1, i], out[2, i], out[3, i] = a + b, a - b, a * b, f32(a) * 2 - f32(b) * 4
    out[4, i] = fma(a, b, -(a * b))


def check_half_arithmetic():
    rng = np.random.default_rng(0)
    edges = np.array([0, -0.0, 6e-8, -6e-5, 1, 1.001, 2048, 65504, np.inf, np.nan], f16)
    pairs = np.stack(np.meshgrid(edges, edges), -1).ravel()
    x = np.concatenate([pairs, rng.integers(0, 1 << 16, 1 << 14, np.uint16).view(f16)])
    a, b, out = x[::2], x[1::2], np.zeros((5, len(x) // 2), f16)
    half_arithmetic[len(a)](x, out)
    with np.errstate(all="ignore"):
        error = (a.astype(f32) * b - a * b).astype(f16)
        expected = np.stack([a + b, a - b, a * b, (a.astype(f32) * 2 - b.astype(f32) * 4).astype(f16), error])
    for name, found, wanted in zip(("+", "-", "*", "f32", "fma"), out, expected, strict=True):
        np.testing.assert_array_equal(found, wanted, name)
    is_number = ~np.isnan(expected[:3])
    np.testing.assert_array_equal(np.signbit(out[:3][is_number]), np.signbit(expected[:3][is_number]))
