"""A Python number keeps all its digits on its way to a 64-bit type, however it gets there."""

import math  # noqa: F401  (the routes use it)
import textwrap

import numpy as np
import pytest

import shoal
from shoal import CompileError, atomic, f32, f64, global_id, i32, i64, kernel, struct, u64, vec

TABLE = [k / 10 for k in range(1, 1500)]
dvec2 = vec(2, f64)


@struct
class Sample:
    value: f64
    weight: f64 = 0.1


def early(c, a, b):
    if c:
        return a
    return b


def function_of(bodies):
    """One function in which body k sets `out[k]` to its `r`. It runs as plain Python too."""
    parts = [
        f"def part{k}(x, c, n, a, pair):\n{textwrap.indent(body, '    ')}\n    return r"
        for k, body in enumerate(bodies)
    ]
    calls = [f"    out[{k}] = part{k}(x[0], x[0] > 0, len(x), a, pair)" for k in range(len(bodies))]
    return shoal.from_source("\n".join([*parts, "def routes(out, x, a, pair):", *calls]), dict(globals()))


def check(bodies, dtype, *args):
    function, x = function_of(bodies), np.ones(3, dtype)
    got, expected = np.zeros(len(bodies), dtype), np.zeros(len(bodies), dtype)
    kernel(function)[1](got, x, *args)
    function(expected, x, *args)
    assert dict(zip(bodies, got.tolist(), strict=True)) == dict(zip(bodies, expected.tolist(), strict=True))


FLOAT_ROUTES = [
    "r = x * (0.1 if c else 0.3)",
    "r = 0.1 if c else 0.10000000001",
    "r = x * float(a) + float(0.1) + 1 / float(7 if c else 3)",
    "r = float(16777217 if c else 1) + float(2**53 + 2) + int(a * 1e12)",
    "r = float(0)\nfor _ in range(n):\n    r += 0.1",
    "r = x * (1e300 if c else 1)",
    "if c:\n    s = 0.1\nelse:\n    s = 0.3\nr = x * s",
    "s = 0.3\nif c:\n    s = 0.1\nr = s",
    "s = 0.1\ns *= 3\nr = x * s",
    "r = x * early(c, 0.1, 0.3)",
    "r = x * early(c, (0.1, 1), (0.3, 2))[0]",
    "r = 0\nfor _ in range(n):\n    r += 0.1",
    "r = 0.0\nwhile r < 1:\n    r += 0.1",
    "r, s = 0.1, 0.7\nfor _ in range(n):\n    r, s = s, r",
    "r = 0.3\nfor k in range(n):\n    if k == 1:\n        r = 0.1\n        break",
    "r = 0.1 if c else 0.3\nfor _ in range(n):\n    r = r * x",
    "r = sum(0.1 if c else 0.3 for _ in range(n))",
    "r = x * (0.1, 0.2, 0.3, 0.7)[n]",
    "r = x * [(1, 0.1), (2, 0.3)][n - 2][1]",
    "r = TABLE[n]",
    "r = max(k * 0.1 for k in range(n))",
    "t = [0.1, 0.3]\nt[1] = 0.7\nr = t[0] + t[1]",
    "t = [0.0, 0.0]\nfor k in range(n):\n    t[k % 2] += 0.1\nr = t[0]",
    "r = x * (c and 0.1 or 0.3)",
    "r = x * min(a, 0.3) + max(a, 0)",
    "r = x * np.where(c, 0.1, 0.3)",
    "r = x * np.clip(a, 0.01, 0.3)",
    "r = (dvec2(x, x) * np.where(dvec2(x, x), 0.1, 0.3))[1]",
    "r = dvec2(a, 0.1 if c else 0.3)[1]",
    "r = Sample(a).value + Sample(a).weight",
    "r = f64(a)",
    "r = x * -(a * 3)",
    "r = x * a**2",
    "r = n * 0.1",
    "r = x * pair[0] * pair[1]",
    "r = x / 10 == a",
    "r = a\nif not c:\n    r = x",
    "r = f64(f32(a))",
    "r = f32(1) * a",
    "r = f64(2**40 + 1 if c else 0)",
]
INTEGER_ROUTES = [
    "r = x + (2**40 if c else 1)",
    "r = x + (1, 2, 3, 2**40 + 1)[n]",
    "r = x + early(c, 2**40, 0)",
    "r = x + a",
    "r = x + a // 3 + pair[0] * pair[0]",
    "r = x + pair[1]",
    "r = x + (a if a > 2**35 else 0)",
    "r = x + (1 << (n + 37))",
    "r = x < a",
    "r = 1\nfor _ in range(n * 13):\n    r *= 2",
    "r = 1\nwhile r < 2**40:\n    r *= 3",
    "r = 2**40\nif c:\n    r += 1",
    "r = max(a, 5)",
    "r = x + a + (a in (1, 2**40 + 3))",
    "r = min(x + 5, 2**40 if c else 1)",
    "r = 7 if (2**40 if c else 1) < 2**35 else 9",
    "p, r = 0, 1\nfor _ in range(n * 20):\n    p, r = r, p + r",
    "r = a and 7",
    "r = x + int(a) + int(2**40 if c else 1) + int(1e12)",
]


def test_floats(shoal_device):
    if "f64" not in shoal_device.features:
        with pytest.raises(shoal.UnsupportedError, match="f64"):
            check(FLOAT_ROUTES[:1], f64, 0.1, (0.7, 2))
        return
    check(FLOAT_ROUTES, f64, 0.1, (0.7, 2))


@pytest.mark.parametrize("dtype", [i64, u64])
def test_integers(shoal_device, dtype):
    check(INTEGER_ROUTES, dtype, 2**40 + 3, (100_000, 2**50))


def test_the_largest_unsigned_integers(shoal_device):
    routes = ["r = a", "r = x ^ (2**64 - 1 if c else 0)", "r = x + (a - 9)", "r = x + 2**63 + 4 == a"]
    check(routes, u64, 2**63 + 5, ())


def test_floats_cast_to_integers(shoal_device):
    check(["r = i64(a)", "r = i64(1e10 + 1 if c else 0.5)"], i64, 1e10 + 3, ())


def test_pythons_casts_still_give_32_bits_where_nothing_is_wider(sim_device):
    ones = 0xFFFFFFFF

    @kernel
    def casts(small, out):
        out[0], out[1], out[2] = small[0] + int(100.5), int(ones), shoal.bitcast(float(1), i32)

    out = np.zeros(3, i32)
    casts[1](np.array([200], np.uint8), out)
    assert out.tolist() == [300, -1, 0x3F800000]


def test_special_functions_of_arguments(sim_device):
    calls = ["math.gamma(a)", "math.lgamma(a + 3)", "math.remainder(7.3, a)", "math.gamma((a, 2.1)[1])", "round(a, 9)"]
    function, x = function_of([f"r = x * {call}" for call in calls]), np.ones(3)
    got, expected = np.zeros(len(calls)), np.zeros(len(calls))
    kernel(function)[1](got, x, 0.123456789012, ())
    function(expected, x, 0.123456789012, ())
    np.testing.assert_allclose(got, expected, rtol=1e-13)


def test_functions_of_arguments(sim_device):
    check(["r = x * math.sqrt(a)", "r = x * math.floor(a * 1e12)", "r = x * round(a, 1)"], f64, 0.123456789012, ())


def test_atomics_and_captures_that_change(plain_device):
    if not {"f64", "atomic_i64"} <= plain_device.features:
        pytest.skip("the device has no atomics on f64")
    step = 0.5

    @kernel
    def add(total, amount):
        chosen = step
        if total[1] > 0:
            chosen = 0.0
        atomic.add(total, 0, amount)
        total[2] = chosen

    for step in (0.5, 0.1, 0.3):
        total = np.zeros(3)
        add[1](total, step / 7)
        assert total.tolist() == [step / 7, 0, step]


def test_a_variable_that_is_given_a_typed_value_wraps_as_that_type(shoal_device):
    @kernel
    def last(out, x):
        value = 0
        for item in x:
            value = item
        out[0] = value * 100_000

    out = np.zeros(1, i64)
    last[1](out, np.full(2, 100_000, i32))
    assert out[0] == 10**10 % 2**32


def test_without_a_wide_type_they_stay_32_bits():
    @kernel
    def scale(x, a, n):
        total = 0.1 if n > 2 else 0.3
        for _ in range(n):
            total += a
        x[global_id()] *= total

    assert not {"f64", "i64"} & set(scale.source("ir", np.ones(1, f32), 0.1, 3).replace(":", " ").split())


def test_one_that_is_needed_in_32_bits_has_to_fit(sim_device):
    with pytest.raises(CompileError, match="1099511627776 doesn't fit in i32"):
        check(["r = x + (2**40 if c else 1)"], i32, 0, ())
    with pytest.raises(OverflowError, match="doesn't fit in i32"):
        check(["r = x + a + (n + a)"], i64, 2**40, ())
