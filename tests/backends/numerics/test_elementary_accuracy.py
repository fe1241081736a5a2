"""The math functions against higher precision, within the bounds that docs/reference/accuracy.md states."""

import dataclasses
import functools
import os
import re
from pathlib import Path

import numpy as np
import pytest
from support.ulps import BINARY, FUNCTIONS, HAS_LONG_DOUBLE, UNARY, arguments, errors_in_ulp, true_values

import shoal
from shoal import global_id, kernel, unroll
from shoal.dsl.ir.operations import OPERATIONS
from shoal.runtime.device.api import simulator

PAGE = (Path(__file__).parents[3] / "docs/reference/accuracy.md").read_text()
BOUNDS = {
    name: float(bound)
    for names, bound in re.findall(r"^\| (`.*?`) \| ([\d.]+) \|", PAGE, re.MULTILINE)
    for name in re.findall(r"`(\w+)`", names)
}
COUNT = 1 << (18 if os.environ.get("SHOAL_TEST_THOROUGH") else 13)
ONE_ARGUMENT, TWO_ARGUMENTS = tuple(UNARY.values()), tuple(BINARY.values())


@kernel
def evaluate(x, y, out):
    i = global_id()
    for k in unroll(len(ONE_ARGUMENT)):
        out[k, i] = ONE_ARGUMENT[k](x[k, i])
    for k in unroll(len(TWO_ARGUMENTS)):
        row = len(ONE_ARGUMENT) + k
        out[row, i] = TWO_ARGUMENTS[k](x[row, i], y[row, i])


def results(given):
    """From each function's (x, y), all of one length, its results."""
    x, y = (np.stack([given[name][k] for name in FUNCTIONS]) for k in range(2))
    out = np.zeros_like(x)
    evaluate[x.shape[1]](x, y, out)
    return dict(zip(FUNCTIONS, out, strict=True))


@functools.cache
def cases(dtype):
    given = arguments(dtype, COUNT)
    return given, {name: true_values(name, *given[name]) for name in FUNCTIONS}


def assert_within(dtype, bounds):
    given, true = cases(dtype)
    faults = []
    for name, found in results(given).items():
        errors = errors_in_ulp(found, true[name])
        if name == "erf" and dtype is not np.float16:
            errors[(found == 0) & (abs(given[name][0]) < np.finfo(dtype).tiny)] = 0
        at = errors.argmax()
        shown = ", ".join(repr(values[at]) for values in given[name][: 1 + (name in BINARY)])
        line = f"{name}({shown}) = {found[at]!r}, not {true[name][at]}: {errors[at]:.2f} ulp"
        print(line)
        if errors[at] > bounds[name]:
            faults.append(f"{line}; {(errors > bounds[name]).sum()} are over the bound")
    assert not faults, "\n".join(faults)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request, shoal_device):
    if request.param is np.float64 and "f64" not in shoal_device.features:
        pytest.skip("the device has no f64")
    return request.param


def test_the_page_has_a_bound_for_every_function():
    assert BOUNDS.keys() == FUNCTIONS.keys()


def test_errors_are_within_the_documented_bounds(dtype):
    if dtype is np.float64 and not HAS_LONG_DOUBLE:
        pytest.skip("this platform has no float wider than f64 to measure against")
    assert_within(dtype, BOUNDS)


@pytest.mark.parametrize("fuses", [False, True])
def test_the_bounds_hold_on_a_careless_gpu(monkeypatch, fuses):
    rng, least = np.random.default_rng(0), np.finfo(np.float32).tiny

    def flushed(x):
        return np.where(abs(x) < least, np.copysign(0, x), x).astype(x.dtype) if x.dtype.kind == "f" else x

    def flushing(function):
        return lambda *args: flushed(function(*map(flushed, args)))

    def reciprocal(x):
        true = 1 / x.astype(np.float64)
        blur = rng.uniform(-0.5, 0.5, np.shape(x)) * np.spacing(true.astype(np.float32))
        return flushed(np.where((np.frexp(true)[0] == 0.5) | np.isinf(true), true, true + blur).astype(np.float32))

    careless = {name: flushing(OPERATIONS[name].reference) for name in ("add", "sub", "mul")}
    careless["native_fma"] = flushing(
        OPERATIONS["native_fma"].reference if fuses else lambda a, b, c: flushed(a * b) + c
    )
    careless["native_rsqrt"] = flushing(lambda x: reciprocal(careless["native_sqrt"](x)))
    careless["div"] = flushing(lambda a, b: a * reciprocal(b))
    careless["native_sqrt"] = flushing(lambda x: reciprocal(reciprocal(np.sqrt(x.astype(np.float64)))))
    for name, reference in careless.items():
        monkeypatch.setitem(OPERATIONS, name, dataclasses.replace(OPERATIONS[name], reference=reference))
    target = shoal.device("sim+portable")._target
    with simulator(dataclasses.replace(target, traits=target.traits | {"reliable_fma"}) if fuses else target):
        assert_within(np.float32, BOUNDS)
        assert results({name: np.full((2, 1), 1e-40, np.float32) for name in FUNCTIONS})["sin"] == 0


def test_f16_is_rounded_from_f32():
    with shoal.device("sim+portable"):
        assert_within(np.float16, dict.fromkeys(FUNCTIONS, 0.501))


def test_results_that_people_count_on_are_exact(dtype):
    whole = np.arange(1.0, 257.0)
    bases, powers = np.array(
        [(b, p) for b in range(-300, 4097) for p in range(2 * (abs(b) > 40), 25) if abs(b) ** p <= 2**24]
    ).T
    exact = {
        "exp": ([0, -1000], 0, [1, 0]),
        "exp2": (whole[:250] - 125, 0, 2 ** (whole[:250] - 125)),
        "expm1": ([-50, -np.inf], 0, -1),
        "log2": (2 ** (whole - 140), 0, whole - 140),
        "log10": ([10**k for k in range(11)], 0, range(11)),
        "cbrt": (-(whole**3), 0, -whole),
        "cos": (0, 0, 1),
        "cosh": (0, 0, 1),
        "tanh": ([50, -50, np.inf], 0, [1, -1, 1]),
        "erf": ([7, -7, np.inf], 0, [1, -1, 1]),
        "erfc": ([0, -7, -np.inf], 0, [1, 2, 2]),
        "pow": ([*bases, 2, 4, 0.5, -1], [*powers, -3, 0.5, -20, np.inf], [*bases**powers, 0.125, 2, 2**20, 1]),
    }

    def padded(values):
        return np.resize(np.array(values, dtype), COUNT)

    found = results({name: [padded(v) for v in exact.get(name, (1, 1))[:2]] for name in FUNCTIONS})
    for name, (_, _, wanted) in exact.items():
        np.testing.assert_array_equal(found[name], padded(wanted), err_msg=name)


@kernel(fast_math=True)
def evaluate_fast(x, out):
    i = global_id()
    v = x[i]
    values = np.exp(v), np.exp2(v), np.log(abs(v)), np.log2(abs(v)), np.log10(abs(v)), np.sin(v), np.cos(v)
    for k, value in enumerate((*values, np.tan(v / 4), np.tanh(v * 20), v ** np.rint(v), abs(v) ** v)):
        out[k, i] = value


def test_fast_math_is_close(shoal_device):
    x = np.linspace(-3.1, 3.1, 1000, dtype=np.float32)
    out = np.zeros((11, len(x)), np.float32)
    evaluate_fast[len(x)](x, out)
    v = x.astype(np.float64)
    wanted = [np.exp(v), np.exp2(v), np.log(abs(v)), np.log2(abs(v)), np.log10(abs(v)), np.sin(v), np.cos(v)]
    wanted += [np.tan(v / 4), np.tanh(v * 20), v ** np.rint(v), abs(v) ** v]
    np.testing.assert_allclose(out, wanted, rtol=1e-3, atol=1e-3)


def test_fast_math_uses_the_hardware():
    x, out = np.zeros(4, np.float32), np.zeros((11, 4), np.float32)
    native = re.compile(r"\bexp2\(\w+\);")
    assert native.search(evaluate_fast.source("wgsl", x, out))
    assert not native.search(evaluate_fast.options(fast_math=False).source("wgsl", x, out))
