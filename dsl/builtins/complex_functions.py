"""`complex`, `cmath`, and what NumPy's functions do with complex numbers."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shoal.dsl import complex_math
from shoal.dsl.builtins.registry import compiles
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.complex_numbers import make_complex, promoted
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import complex_parts, truth, zero
from shoal.dsl.front.guards import Static
from shoal.dsl.front.operators import binary, unary
from shoal.dsl.front.values import Value, describe, is_complex, is_numeric, is_python_number, is_text, type_of

_ELEMENTARY = ("exp", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_INVERSE = ("asin", "acos", "atan", "asinh", "acosh", "atanh")
_ZERO, _FALSE = Static(0), Static(False)

# The kernel code that answers a function of NumPy's when an argument is complex.
_ON_COMPLEX: dict[object, Callable[..., object]] = {
    **{
        getattr(np, name): getattr(complex_math, name)
        for name in (*_ELEMENTARY, *_INVERSE, "exp2", "expm1", "log", "log2", "log1p", "sign")
    },
    np.square: lambda z: z * z,
    np.reciprocal: lambda z: 1 / z,
    np.rint: lambda z: complex(np.rint(z.real), np.rint(z.imag)),
    np.isnan: lambda z: math.isnan(z.real) | math.isnan(z.imag),
    np.isinf: lambda z: math.isinf(z.real) | math.isinf(z.imag),
    np.isfinite: lambda z: math.isfinite(z.real) & math.isfinite(z.imag),
    np.fmin: lambda a, b: b if np.isnan(a) else a if np.isnan(b) else np.minimum(a, b),
    np.fmax: lambda a, b: b if np.isnan(a) else a if np.isnan(b) else np.maximum(a, b),
}


def call_on_complex(context: Context, host: Any, args: Sequence[Value]) -> Value:
    """A call of a function of `math` or NumPy, with a complex argument."""
    name = host.__name__
    if host not in _ON_COMPLEX:
        hint = f"write cmath.{name}" if hasattr(cmath, name) else "take .real, .imag or abs(...) first"
        raise CompileError(f"{name} doesn't work on complex numbers", hint=hint)
    return context.call(Static(_ON_COMPLEX[host]), *promoted(context, args))


def _declare(host: Callable[..., object], function: Callable[..., object], takes_reals: bool = False) -> None:
    """Registers a function of `cmath`, which takes a real number as a complex one."""

    def compile(context: Context, *args: Value) -> Value:
        if len(numbers := [arg for arg in args if is_python_number(arg)]) == len(args):
            return context.guards.derive(host, *numbers)
        return context.call(Static(function), *(args if takes_reals else promoted(context, args)))

    compiles(host)(compile)


def _log(z: complex, base: complex | None = None) -> complex:
    return complex_math.log(z) if base is None else complex_math.log(z) / complex_math.log(base)


for _name in (*_ELEMENTARY, *_INVERSE, "isnan", "isinf", "isfinite"):
    _declare(getattr(cmath, _name), _ON_COMPLEX[getattr(np, _name)])
_declare(cmath.log, _log)
_declare(cmath.phase, lambda z: math.atan2(z.imag, z.real))
_declare(cmath.polar, lambda z: (abs(z), math.atan2(z.imag, z.real)))
_declare(cmath.rect, complex_math.rect, takes_reals=True)


def _require_numeric(name: str, *values: Value) -> None:
    for value in values:
        if not is_numeric(value):
            raise CompileError(f"{name} takes numbers, not {describe(value)}")


@compiles(complex)
def _complex(context: Context, real: Value = _ZERO, imag: Value | None = None) -> Value:
    if is_text(real) and imag is None:
        return context.guards.derive(complex, real)
    _require_numeric("complex", real, _ZERO if imag is None else imag)
    if imag is None:
        return make_complex(context, *complex_parts(context, real))
    if is_complex(real) or is_complex(imag):
        return binary(context, "add", real, binary(context, "mul", imag, Static(1j)))
    return make_complex(context, real, imag)


@compiles(np.real)
def _real(context: Context, val: Value) -> Value:
    _require_numeric("real", val)
    return complex_parts(context, val)[0]


@compiles(np.imag)
def _imag(context: Context, val: Value) -> Value:
    _require_numeric("imag", val)
    return complex_parts(context, val)[1] if is_complex(val) or is_python_number(val) else zero(type_of(val))


@compiles(np.conjugate)
def _conjugate(context: Context, z: Value) -> Value:
    _require_numeric("conjugate", z)
    real, imag = complex_parts(context, z)
    return make_complex(context, real, unary(context, "neg", imag)) if is_complex(z) else z


@compiles(np.angle)
def _angle(context: Context, z: Value, deg: Value = _FALSE) -> Value:
    _require_numeric("angle", z)
    radians = context.call(Static(np.arctan2), *reversed(complex_parts(context, z)))
    return context.call(Static(_in_unit), radians, truth(context, deg))


def _in_unit(radians: float, is_degrees: bool) -> float:
    return math.degrees(radians) if is_degrees else radians
