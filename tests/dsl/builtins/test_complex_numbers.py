"""Complex numbers in kernels: operators, promotion, and the functions against NumPy's, special values included."""

import cmath
import itertools
import math

import numpy as np
import pytest

import shoal
from shoal import Array, CompileError, c64, c128, f32, global_id, i32, kernel
from shoal.testing import check_gradients

PARTS = [0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 1e-4, 30.0, math.inf, -math.inf, math.nan]
FUNCTIONS = [
    *(np.sqrt, np.exp, np.log, np.sinh, np.cosh, np.tanh, np.sin, np.cos, np.tan),
    *(np.asin, np.acos, np.atan, np.asinh, np.acosh, np.atanh),
]


def samples(dtype, count=64):
    return np.random.default_rng(0).normal(size=(count, 2)).view(c128)[:, 0].astype(dtype)


def each(functions, z):
    @kernel
    def apply_all(z, out):
        for k, function in enumerate(functions):
            out[k, global_id()] = function(z[global_id()])

    out = np.empty((len(functions), len(z)), z.dtype)
    apply_all[len(z)](z, out)
    return out


def test_functions_have_the_values_of_annex_g(sim_device):
    check_special_values(FUNCTIONS, c64)
    check_special_values(FUNCTIONS, c128)


def test_drivers_keep_the_special_values(plain_device):
    check_special_values([np.sqrt, np.exp, np.log], c64)


def check_special_values(functions, dtype):
    z = np.array([*itertools.starmap(complex, itertools.product(PARTS, PARTS)), *samples(dtype)], dtype)
    for function, found in zip(functions, each(functions, z), strict=True):
        with np.errstate(all="ignore"):
            expected = function(z.astype(c128)).astype(dtype)
        # Where one part is NaN, the standard mostly leaves the sign of the other open.
        is_signed = ~np.isnan(expected) & np.isfinite(z)
        for part in (np.real, np.imag):
            tolerance = 8 * np.finfo(dtype).eps
            np.testing.assert_allclose(abs(part(found)), abs(part(expected)), tolerance, 1e-30, err_msg=str(function))
            wrong = is_signed & (np.signbit(part(found)) != np.signbit(part(expected)))
            assert not z[wrong].tolist(), function


def test_operators_and_numpy_functions(sim_device):
    functions = (
        lambda z: (z + 1j) * (2 - z) / (z.conjugate() - 0.5),
        lambda z: -z * z.real / 3 + z.imag,
        lambda z: z**3 + z**-2,
        lambda z: 2**z + z ** (0.5 + 1j),
        lambda z: abs(z) + np.angle(z) * 1j,
        lambda z: np.sign(z) + np.square(z) + np.round(z, 1),
        lambda z: np.expm1(z) + np.log1p(z) + np.log2(z),
        lambda z: np.maximum(z, 0.1j) + np.where(z == z, z, 0) + (z < 1j),
    )
    z = samples(c64)
    np.testing.assert_allclose(each(functions, z), [function(z.astype(c128)) for function in functions], 2e-5)


def test_cmath_takes_real_and_complex_numbers(sim_device):
    functions = (
        lambda z: cmath.sqrt(-abs(z)) + cmath.exp(2j * math.pi / 3),
        lambda z: cmath.rect(*cmath.polar(z)) + cmath.phase(z),
        lambda z: cmath.log(z, 2) + cmath.isnan(z) + cmath.isfinite(z),
        lambda z: complex(z.imag, 1) + complex(z, z) + complex(2),
    )
    z = samples(c128)
    np.testing.assert_allclose(each(functions, z), [[f(complex(item)) for item in z] for f in functions], 1e-14)


@pytest.mark.parametrize("dtype", [c64, c128])
def test_variables_that_start_as_python_numbers_take_the_complex_type(sim_device, dtype):
    @kernel
    def horner(coefficients, x, out):
        total, power, last = 0, 1 + 0j, coefficients[0]
        for coefficient in coefficients:
            total += coefficient * power
            power *= x * coefficients.dtype(1)
            last = 0 if coefficient.real > 0 else coefficient
        out[0], out[1] = total, last
        out[2].imag = 7

    coefficients, out = samples(dtype, 5), np.zeros(3, dtype)
    for x in (0.1 + 0.7j, 0.3 - 0.2j):
        horner[1](coefficients, x, out)
        last = 0 if coefficients[-1].real > 0 else coefficients[-1]
        np.testing.assert_allclose(out, [np.polyval(coefficients[::-1], x), last, 7j], 8 * np.finfo(dtype).eps)


def test_a_python_complex_is_not_rounded_on_its_way_to_c128(sim_device):
    @kernel
    def twiddles(out: Array[c128], n):
        k = global_id()
        out[k] = 0.1j * k / n + (0.1 + 0.2j if k else 0)

    out = np.empty(4, c128)
    twiddles[4](out, 7)
    np.testing.assert_allclose(out, [0.1j * k / 7 + (0.1 + 0.2j if k else 0) for k in range(4)], 1e-15)


def test_mandelbrot_with_structs_shared_memory_and_atomics(plain_device):
    @shoal.struct
    class Orbit:
        z: c64
        steps: i32

    @kernel(group_size=8)
    def escape(c: Array[c64], shift: c64, orbits: Array[Orbit], total: Array[c64]):
        i, tile = global_id(), shoal.shared(c64, 8)
        tile[7 - i] = c[i]
        shoal.barrier()
        z, steps = 0j, 0
        while abs(z) < 2 and steps < 4:
            z, steps = z * z + tile[i] + shift, steps + 1
        orbits[i] = Orbit(z, steps)
        shoal.atomic.add(total, 0, z)

    c, orbits, total = samples(c64, 8), np.zeros(8, Orbit), np.zeros(1, c64)
    escape.groups[1](c, 0.25j, orbits, total)
    for start, orbit in zip(c[::-1], orbits, strict=True):
        z, steps = 0j, 0
        while abs(z) < 2 and steps < 4:
            z, steps = z * z + start + 0.25j, steps + 1
        assert (orbit["z"], orbit["steps"]) == (pytest.approx(z, 1e-5), steps)
    assert total[0] == pytest.approx(orbits["z"].sum(), 1e-5)


def test_printing(sim_device, capsys):
    @kernel
    def show(z: c64):
        print(z, f"{z:.2f}")

    show[1](1.5 - 2j)
    sim_device.synchronize()
    assert capsys.readouterr().out == "(1.5-2.0j) 1.50-2.00j\n"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: f32(z), "take .real"),
        (lambda z: z // 2, "// doesn't work on complex"),
        (lambda z: math.sqrt(z), "write cmath.sqrt"),
        (lambda z: np.floor(z), "floor doesn't work on complex"),
        (lambda z: z[0], "can't be indexed"),
    ],
)
def test_what_is_only_for_reals_is_refused(sim_device, function, message):
    with pytest.raises(CompileError, match=message):
        each((function,), samples(c64, 1))


def test_functions_can_be_differentiated_on_the_axes(sim_device):
    functions = (np.sqrt, np.exp, np.log, np.cosh, np.tanh, np.acos, np.asinh, np.atanh, lambda z: (z + 1) ** (2 * z))

    @kernel
    def total(parts, out):
        z = complex(parts[global_id(), 0], parts[global_id(), 1])
        w = sum(function(z) for function in functions) + np.acosh(z + 2)
        out[global_id()] = w.real + 2 * w.imag

    def f(parts):
        out = shoal.zeros(len(parts), parts.dtype)
        total[len(parts)](parts, out)
        return out.sum()

    check_gradients(f, shoal.asarray(np.array([[0.5, 0], [0, 0.5], [0.7, 0.7]])))
