"""Powers, ranges and functions of matrices give Python's and NumPy's answers, or say why they can't."""

import itertools
import math  # noqa: F401  (the expressions use it)
import textwrap

import numpy as np
import pytest

import shoal
from shoal import CompileError, atomic, f16, f32, i8, i32, i64, kernel, mat2, mat3, u32, u64

NAMES = {name: getattr(shoal, name) for name in ("global_id", "vec3", "mat3", "u64")}


def kernel_of(parameters, body, **options):
    text = f"def probe({parameters}):\n{textwrap.indent(body, '    ')}"
    return kernel(**options)(shoal.from_source(text, globals() | NAMES))


@pytest.mark.parametrize("dtype", [i8, i32, i64])
def test_a_negative_exponent_is_a_value_error(shoal_device, dtype):
    power, out = kernel_of("out, n", "out[0] = 2 ** n[0]"), np.zeros(1, dtype)
    with pytest.raises(ValueError, match="negative power, and this exponent is -2"):
        power[1](out, np.array([-2], dtype))
    power[1](out, np.array([5], dtype))
    assert out[0] == 32


@pytest.mark.parametrize(
    "text", ["pow(3, n)", "np.power(out[0], n)", "(shoal.vec(2, i32)(1, 2) ** n).x", "n ** i32(-1)"]
)
def test_every_spelling_of_a_power_is_checked(sim_device, text):
    with pytest.raises(ValueError, match="negative power"):
        kernel_of("out, n", f"out[0] = {text}")[1](np.ones(1, i32), -1)


def test_powers_of_arrays_are_checked(plain_device):
    a = shoal.asarray(np.array([2, -1], i32))
    for power in (lambda: a**a, lambda: 2**a, lambda: a**-1, lambda: np.power(a, -3)):
        with pytest.raises(ValueError, match="negative power"):
            power().numpy()


@pytest.mark.parametrize("exponent", ["5", "n & 7", "n % 5", "u32(n)", "global_id()"])
def test_an_exponent_that_cant_be_negative_isnt_checked(exponent):
    def source(exponent):
        return kernel_of("out, n", f"out[()] = i64(n) ** ({exponent})").source("ir", np.zeros((), i64), 1)

    assert "negative" in source("n")
    assert "negative" not in source(exponent)


RANGES = """
i = global_id()
a, b, step = bounds[i, 0], bounds[i, 1], bounds[i, 2]
for k in reversed(range(a, b, 4)):
    out[i, 0] = out[i, 0] * 3 + i32(k)
for k in reversed(range(a, b, step)):
    out[i, 1] = out[i, 1] * 3 + i32(k)
for k in reversed(range(a, b)):
    out[i, 2] = out[i, 2] * 3 + i32(k)
for j, (k, m) in enumerate(zip(range(a, b, step), reversed(range(b, a, -2)))):
    out[i, 3] += j * i32(k) + i32(m)
for j, k in enumerate(range(a, b, step), 1):
    out[i, 4] += j * i32(k)
out[i, 5] = sum(i32(k) * 2 for k in range(a, b, 3))
out[i, 6] = len(range(a, b, step)) + 100 * any(k == 5 for k in range(a, b, step))
out[i, 7] = sum(range(1, 9, i32(step)))
"""


@pytest.mark.parametrize("dtype", [i32, u32, i64])
def test_ranges_with_run_time_bounds_and_steps(plain_device, dtype):
    ends, steps = ((0, 2, 11), (1, 3)) if dtype is u32 else ((-4, 0, 9), (-3, -1, 1, 5))
    bounds = list(itertools.product(ends, ends, steps))
    got, expected = np.zeros((2, len(bounds), 8), i32)
    kernel_of("out, bounds", RANGES)[len(bounds)](got, np.array(bounds, dtype))
    for i in range(len(bounds)):
        exec(RANGES, {"global_id": lambda i=i: i, "i32": int, "out": expected, "bounds": np.array(bounds, object)})
    assert np.array_equal(got, expected)


def test_reversed_ranges_beyond_32_bits_and_beyond_unrolling(sim_device):
    body = "for k in reversed(range(x[0], x[1])):\n    x[2] = k\n"
    body += "for k in reversed(range(3, 50_000, 10)):\n    x[3] += u64(k)"
    x = np.array([2**40, 2**40 + 3, 0, 0], u64)
    kernel_of("x", body)[1](x)
    assert x[2:].tolist() == [2**40, sum(range(3, 50_000, 10))]


OF_MATRICES = [
    *(f"np.{name}(m)" for name in ("linalg.norm", "sum", "prod", "min", "max", "any", "all")),
    *(f"np.{name}(m, {axis})" for name in ("sum", "prod", "min", "any") for axis in ("0", "axis=-1")),
    *("np.dot(m, m)", "np.dot(m[0], m)", "shoal.dot(m, m[1])", "sum(m)", "math.prod(m)", "np.sum((m[0], m[1]))"),
    *(
        "np.sum(m[0], 0)",
        "np.max((m[1], m[0]))",
        "max(m, key=lambda row: row[1])",
        "shoal.length(m)",
        "shoal.normalize(m)",
    ),
]


def test_functions_of_a_matrix(plain_device):
    m = np.array([[1, -2], [3, 4]], f32)
    body = "m = given\n" + "\n".join(f"out[{k}] = mat2(0) + whole({text})" for k, text in enumerate(OF_MATRICES))
    whole = "def whole(r):\n    return mat2(r, r) if isinstance(r, (shoal.vec2, shoal.vec(2, bool))) else r\n"
    out = shoal.zeros(len(OF_MATRICES), mat2)
    kernel_of("out, given", whole + body)[1](out, mat2(m))
    for text, got in zip(OF_MATRICES, out.numpy(), strict=True):
        assert np.allclose(got, eval(text), rtol=1e-6, atol=0), text


def test_the_norm_of_small_integers_doesnt_wrap(sim_device):
    out = np.zeros(1, f32)
    kernel_of("out", "out[0] = np.linalg.norm(shoal.vec(2, i8)(30, 40))")[1](out)
    assert out[0] == 50


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ("np.cross(mat3(1), mat3(2))", "cross takes two vectors", "one row at a time"),
        ("shoal.cross(mat2(1), mat2(2))", "cross takes two vectors", "one row at a time"),
        ("np.sum(vec3(1), 1)", "has no axis 1", "second argument is the axis"),
        ("np.linalg.eig(mat2(1))", "numpy.linalg.eig isn't available", "kernels have det, inv"),
        ("np.median(vec3(1))", "numpy.median isn't available", "plain function"),
        ("np.zeros_like(out)", "numpy.zeros_like isn't available", "local(dtype, n)"),
    ],
)
def test_what_kernels_lack_is_named(text, message, hint):
    with pytest.raises(CompileError, match=message) as caught:
        kernel_of("out", f"r = {text}").source("ir", np.zeros(1, f32))
    assert hint in caught.value.hint


def test_a_function_of_scipy_points_to_its_twin():
    special = pytest.importorskip("scipy.special")

    @kernel
    def smooth(x):
        x[0] = special.erf(x[0])

    with pytest.raises(CompileError, match=r"(?s)scipy.special.erf isn't available.*write math.erf"):
        smooth.source("ir", np.zeros(1, f32))


TILES = "acc, a = shoal.matrix.accumulator(f32, (32, 16)), shoal.matrix.load(x, (0, 0), (16, 48))\n"


def test_a_tile_has_a_shape(sim_device):
    out, x = np.zeros(3, i32), np.ones((16, 16), f16)
    body = TILES + "if global_id() == 0:\n    out[0], out[1], out[2] = len(acc), len(a), a.shape[1]"
    kernel_of("out, x", body, group_size=32).groups[1](out, x)
    assert out.tolist() == [32, 16, 48]


@pytest.mark.parametrize(
    "misuse",
    [
        *("r = acc[0]", "r = a[:1]", "acc[0, 0] = 1", "r, s = acc", "for r in a:\n    pass", "r = sum(acc)"),
        *("r = 1 if a else 0", "x[0, 0] = acc", "print(acc)"),
    ],
)
def test_a_tile_is_no_tuple(misuse):
    with pytest.raises(CompileError, match=r"a matrix tile|an accumulator"):
        kernel_of("x", TILES + misuse, group_size=32).source("ir", np.ones((16, 16), f16))


def test_what_the_constructors_of_a_matrix_make(sim_device):
    out = shoal.zeros(2, mat3)
    kernel_of("out", "out[0], out[1] = mat3(1), mat3(vec3(0, 1, 2), vec3(3, 4, 5), vec3(6, 7, 8))")[1](out)
    assert np.array_equal(out.numpy(), [np.ones((3, 3)), np.arange(9).reshape(3, 3)])


def test_atomic_extremes_store_a_nan_and_keep_it(plain_device):
    @kernel
    def extremes(out, x):
        for value in x:
            atomic.min(out, 0, value)
            atomic.max(out, 1, value)

    out = np.zeros(2, f32)
    extremes[1](out, np.array([1, np.nan, -5, 5], f32))
    assert np.isnan(out).all()
