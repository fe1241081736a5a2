"""The types that variables and expressions take."""

import textwrap

import numpy as np
import pytest

import shoal
from shoal import bool_, f16, f32, f64, global_id, i8, i32, i64, kernel, u8, u32, u64, vec3

CANDIDATES = (bool_, i8, u8, i32, u32, i64, u64, f16, f32, f64, vec3)


def type_of_s(body, dtype):
    """The type that `s` ends with, when `x` is an array of `dtype`."""
    body += "\nout[0] = sum(k * (type(s) == T) for k, T in enumerate(CANDIDATES))"
    probe = shoal.from_source(f"@kernel\ndef probe(out, x):\n{textwrap.indent(body, '    ')}", dict(globals()))
    out = np.zeros(1, i32)
    probe[1](out, shoal.zeros(3, dtype, device="sim"))
    return CANDIDATES[out[0]]


LOOP = "s = 0\nfor k in range(len(x)):\n    s += x[k]"


@pytest.mark.parametrize(
    ("body", "dtype", "expected"),
    [
        *((LOOP, given, wide) for given, wide in [(u8, i32), (i8, i32), (u32, u32), (i64, i64), (u64, u64)]),
        *((LOOP, given, wide) for given, wide in [(f16, f32), (f32, f32), (f64, f64), (bool_, i32), (vec3, vec3)]),
        ("s: f16 = 0\ns += x[0]", f32, f16),
        ("s = 0\ns += 1\ns += x[0]", u32, u32),
        ("s = 2166136261\nfor v in x:\n    s = (s ^ v) * 16777619", u32, u32),
        ("s = False\nif x[0]:\n    s = x[1] > 0", f32, bool_),
        ("t = 0\ns = t\nt = x[0]", f64, f64),
        ("s = x[0]\nif s > 1:\n    s = 0", u8, u8),
        ("s = x[0]\ns = s * 0.5", i32, f32),
        ("s = x[0]\ns = 0\nfor v in x:\n    s = s + v", f32, f32),
        ("if x[0]:\n    s = 1\nelse:\n    s = 0.5", i32, f32),
        ("s, n = 0, 0\nfor v in x:\n    s, n = s + v, n + 1", f32, f32),
        ("p = (0, 0)\nfor v in x:\n    p = (p[0] + v, p[1])\ns = p[0]", f64, f64),
        ("s = x[0] + 1", u8, u8),
        ("s = x[0] + 1.5", i64, f32),
        ("s = x[0] / x[1]", i64, f64),
        ("s = x[0] + x[1]", bool_, i32),
        ("s = 1 << x[0]", u8, i32),
        ("s = x[0] if x[1] >= 0 else 0.5", u8, f32),
    ],
)
def test_types(body, dtype, expected):
    assert type_of_s(body, dtype) is expected


def test_accumulators_that_start_as_literals(shoal_device):
    @kernel
    def total(small, out):
        halves = count = 0
        for _ in range(8):
            halves += 0.5
        for v in small:
            count += v
        out[0], out[1] = halves, count

    out = np.zeros(2, f32)
    total[1](np.full(3, 200, u8), out)
    assert out.tolist() == [4.0, 600.0]


def test_one_kernel_serves_many_types(shoal_device):
    @kernel
    def grow(x, by):
        x[global_id()] += x.dtype(by) + x.dtype(1)

    for dtype in (u8, f32):
        x = np.array([1, 254], dtype)
        grow[2](x, 2)
        assert x.tolist() == (np.array([1, 254], dtype) + dtype(3)).tolist()
