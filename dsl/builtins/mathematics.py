"""The functions of `math`, NumPy and `operator` that kernels know."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from shoal.dsl import complex_math
from shoal.dsl.builtins import bits, geometry, special_functions
from shoal.dsl.builtins.complex_functions import call_on_complex
from shoal.dsl.builtins.registry import compiles
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.comparisons import compare
from shoal.dsl.front.complex_numbers import make_complex, promoted
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import common_type, complex_parts, convert, convert_number, truth
from shoal.dsl.front.defaults import default_types
from shoal.dsl.front.expressions import negation
from shoal.dsl.front.guards import Static
from shoal.dsl.front.joins import select
from shoal.dsl.front.operators import binary, componentwise, float_type, unary
from shoal.dsl.front.size_limits import MAX_CONSTANT_BITS
from shoal.dsl.front.tiles import any_tile
from shoal.dsl.front.values import (
    NONE,
    Composite,
    Value,
    any_complex,
    as_atom,
    compile_time_int,
    describe,
    is_complex,
    is_none,
    is_number,
    is_python_number,
    is_shaped,
    is_weak,
    misuse_hint,
)
from shoal.dsl.ir.nodes import Atom, Const, Var
from shoal.dsl.scalars import BOOL, F32, I32, I64, scalar_of

Compile = Callable[..., Value]
_ALGEBRAIC = ("sqrt", "cbrt", "exp", "exp2", "expm1", "log2", "log10", "log1p")
_CIRCULAR = ("sin", "cos", "tan", "asin", "acos", "atan")
_ZERO = Static(0)


def _declare(hosts: list[Any], arity: int | None, scalar: Compile) -> None:
    """Registers a function of numbers, which works on vectors by component. On Python numbers it is the host's own."""
    for host in hosts:

        def on_host(*numbers: Any, host: Any = host) -> Any:
            with np.errstate(all="ignore"):
                result = host(*numbers)
            return result.item() if isinstance(result, np.generic | np.ndarray) else result

        def compile(context: Context, *args: Value, host: Any = host, on_host: Any = on_host) -> Value:
            if not args or len(args) != (arity or len(args)):
                raise CompileError(f"in a kernel, {host.__name__} takes {arity or 'some'} argument{'s' * (arity != 1)}")
            if len(numbers := [arg for arg in args if is_python_number(arg)]) == len(args):
                return context.guards.derive(on_host, *numbers)
            if any_complex(*args):
                return call_on_complex(context, host, args)
            return componentwise(context, lambda *values: scalar(context, *values), *args)

        compiles(host)(lambda context, *args, compile=compile: compile(context, *args))


def _on_floats(name: str) -> Compile:
    def scalar(context: Context, *values: Value) -> Value:
        return weak.apply(context, name, float_type(context, values), *values)

    return scalar


def _in_kernel_language(function: Any) -> Compile:
    return lambda context, *args: context.call(Static(function), *args)


def _as_float(context: Context, value: Value) -> Value:
    return weak.materialize(context, value, float_type(context, [value]))


for _name in (*_ALGEBRAIC, *_CIRCULAR, *[f"{name}h" for name in _CIRCULAR]):
    _declare([getattr(math, _name), getattr(np, _name)], 1, _on_floats(_name))
for _name in ("atan2", "copysign"):
    _declare([getattr(math, _name), getattr(np, _name)], 2, _on_floats(_name))
_declare([math.erf], 1, _on_floats("erf"))
_declare([math.erfc], 1, _on_floats("erfc"))
_declare([np.log], 1, _on_floats("log"))
_declare([math.fabs, np.fabs], 1, _on_floats("abs"))
_declare([np.hypot], 2, _on_floats("hypot"))
_declare([math.fmod], 2, _on_floats("fmod"))
_declare([np.rint], 1, _on_floats("rint"))
_declare([math.pow], 2, lambda context, x, y: binary(context, "pow", x if is_weak(x) else _as_float(context, x), y))
_declare(
    [math.degrees, np.degrees, np.rad2deg], 1, lambda c, x: binary(c, "mul", _as_float(c, x), Static(180 / math.pi))
)
_declare(
    [math.radians, np.radians, np.deg2rad], 1, lambda c, x: binary(c, "mul", _as_float(c, x), Static(math.pi / 180))
)
_declare([np.square], 1, lambda context, x: binary(context, "mul", x, x))
_declare([np.reciprocal], 1, lambda context, x: binary(context, "div", Static(1), x))
_declare([np.bitwise_count], 1, lambda context, x: bits.on_integers(context, "popcount", unary(context, "abs", x)))
if hasattr(math, "fma"):
    _declare([math.fma], 3, bits.fused)


def _special(function: Callable[..., object], least_bits: int = 32) -> Compile:
    """Kernel code for floats of one type, which it computes in at least that many bits."""

    return lambda context, *values: _call_on_floats(context, function, values, least_bits=least_bits)


def _call_on_floats(
    context: Context, function: Callable[..., object], floats: Sequence[Value], *options: Value, least_bits: int = 32
) -> Atom:
    """The whole call is one step, so that on Python's numbers it is made again in 64 bits if the result meets them."""

    def call(*atoms: Atom) -> Atom:
        of = atoms[0].type
        operands = [convert_number(context, atom, of if of.bits >= least_bits else F32) for atom in atoms]
        return convert_number(context, context.call(Static(function), *operands, *options), of)

    return weak.compute(context, float_type(context, floats), floats, call)


def _of_an_integer(name: str, function: Callable[..., object]) -> Compile:
    def scalar(context: Context, value: Value) -> Value:
        if not (of := common_type(context, [value])).is_int:
            raise CompileError(f"{name} needs an integer, not {of}", hint="use bitcast")
        return context.call(Static(function), convert(context, value, of))

    return scalar


_declare([math.gamma], 1, _special(special_functions.gamma))
_declare([math.lgamma], 1, _special(special_functions.lgamma))
_declare([math.remainder], 2, _special(special_functions.remainder))
_declare([math.nextafter, np.nextafter], 2, _special(special_functions.nextafter, least_bits=16))
_declare([int.bit_count], 1, _of_an_integer("bit_count", special_functions.bit_count))
_declare([int.bit_length], 1, _of_an_integer("bit_length", special_functions.bit_length))


@compiles(bits.bit_reverse)
def _bit_reverse(context: Context, v: Value) -> Value:
    return componentwise(context, partial(_of_an_integer("bit_reverse", special_functions.reversed_bits), context), v)


def _log(context: Context, x: Value, *base: Value) -> Value:
    if len(base) > 1:
        raise CompileError("log takes a number and a base")
    logarithms = [context.call(Static(np.log), value) for value in (x, *base)]
    return reduce(lambda a, b: binary(context, "div", a, b), logarithms)


def _hypot(context: Context, first: Value, *rest: Value) -> Value:
    return reduce(lambda a, b: context.call(Static(np.hypot), a, b), rest or (Static(0),), first)


_declare([math.log], None, _log)
_declare([math.hypot], None, _hypot)


def _classified(name: str) -> Compile:
    def scalar(context: Context, x: Value) -> Value:
        if not common_type(context, [x]).is_float:
            return Const(BOOL, name == "isfinite")
        return weak.predicate(context, [as_atom(x)], lambda atom: context.builder.op(name, atom))

    return scalar


def _rounded(name: str, to_integer: bool) -> Compile:
    def scalar(context: Context, x: Value) -> Value:
        if not (of := common_type(context, [x])).is_float:
            return x

        if to_integer and default_types().integer is I64:
            return convert(context, weak.apply(context, name, of, x), I64, explicit=True)

        def rounded(atom: Atom) -> Atom:
            whole = atom if to_integer and name == "trunc" else context.builder.op(name, atom)
            return context.builder.cast(whole, I32 if atom.type is of else I64) if to_integer else whole

        return weak.compute(context, of, [x], rounded)

    return scalar


for _name in ("isnan", "isinf", "isfinite"):
    _declare([getattr(math, _name), getattr(np, _name)], 1, _classified(_name))
for _name in ("floor", "ceil", "trunc"):
    _declare([getattr(math, _name)], 1, _rounded(_name, to_integer=True))
    _declare([getattr(np, _name)], 1, _rounded(_name, to_integer=False))


def _round(context: Context, x: Value, digits: Value, to_integer: bool) -> Value:
    if is_complex(x) and not to_integer:
        return make_complex(context, *(_round(context, part, digits, False) for part in complex_parts(context, x)))
    if is_weak(x) and not isinstance(digits, Var):
        # Python works out 10 ** -digits, and every compile-time number rounds to 0 long before this.
        wanted = None if to_integer else max(compile_time_int(digits, "the digits"), -MAX_CONSTANT_BITS)
        return context.guards.derive(round, x, Static(wanted))
    if not to_integer and not common_type(context, [digits]).is_int:
        raise CompileError(f"the number of digits must be an integer, not {describe(digits)}")
    places = 0 if to_integer else None if isinstance(digits, Var) else compile_time_int(digits, "the number of digits")

    def scalar(value: Value) -> Value:
        of = common_type(context, [value])
        if places == 0 or of is BOOL:
            return _rounded("rint", to_integer)(context, value)
        given = digits if places is None else Static(max(-400, min(places, 400)))
        if of.is_int:
            return context.call(Static(special_functions.round_integer), convert(context, value, of), given)
        scale = NONE if places is None else Static(10.0 ** abs(places) if abs(places) <= 308 else math.inf)
        return _call_on_floats(context, special_functions.round_float, [value], given, scale)

    return componentwise(context, scalar, x)


compiles(round)(lambda context, number, ndigits=NONE: _round(context, number, ndigits, is_none(ndigits)))
compiles(np.round, np.around)(lambda context, a, decimals=_ZERO: _round(context, a, decimals, False))


def extreme(context: Context, name: str, a: Value, b: Value) -> Value:
    """`min` or `max` of two values. A NaN wins, as in NumPy."""
    if is_weak(a) and is_weak(b):
        choose = min if name == "min" else max
        return context.guards.derive(lambda x, y: x if x != x else y if y != y else choose(x, y), a, b)
    if is_number(a) and is_number(b):
        of = common_type(context, (a, b))
        operation = {"min": "and", "max": "or"}[name] if of is BOOL else name
        return weak.apply(context, operation, of, a, b)
    if any_complex(a, b):
        return context.call(Static(complex_math.extreme), *promoted(context, (a, b)), Static(name == "min"))
    if is_shaped(a) or is_shaped(b) or any_tile(a, b):
        return componentwise(context, lambda x, y: extreme(context, name, x, y), a, b)
    return select(context, truth(context, compare(context, "lt" if name == "min" else "gt", b, a)), b, a)


compiles(np.minimum)(lambda context, a, b: extreme(context, "min", a, b))
compiles(np.maximum)(lambda context, a, b: extreme(context, "max", a, b))


@compiles(np.clip)
def _clip(context: Context, a: Value, min: Value = NONE, max: Value = NONE) -> Value:
    a = a if is_none(min) else extreme(context, "max", a, min)
    return a if is_none(max) else extreme(context, "min", a, max)


@compiles(np.where)
def _where(context: Context, condition: Value, x: Value, y: Value) -> Value:
    if isinstance(x, Composite | tuple) and not is_shaped(x):
        return select(context, truth(context, condition), x, y)
    return componentwise(context, lambda c, a, b: select(context, truth(context, c), a, b), condition, x, y)


def _signbit(context: Context, x: Value) -> Value:
    of = common_type(context, [x])
    signed = context.builder.bitcast(as_atom(x), scalar_of("i", of.bits)) if of.is_float else x
    return compare(context, "lt", signed, Static(0))


def _sign(x: Any) -> Any:
    return x if np.isnan(x) else type(x)((x > 0) - (x < 0))


def _fmin(a: Any, b: Any) -> Any:
    return b if np.isnan(a) else a if np.isnan(b) else np.minimum(a, b)


def _fmax(a: Any, b: Any) -> Any:
    return b if np.isnan(a) else a if np.isnan(b) else np.maximum(a, b)


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + (math.log(2) if a == b else np.log1p(np.exp(-abs(a - b))))


def _fmod(context: Context, a: Value, b: Value) -> Value:
    if common_type(context, (a, b)).is_float:
        return _on_floats("fmod")(context, a, b)
    return context.call(Static(_truncated_remainder), a, b)


def _truncated_remainder(a: Any, b: Any) -> Any:
    floored = a % b
    return floored - b if floored != 0 and (a < 0) != (b < 0) else floored


_declare([np.signbit], 1, _signbit)
_declare([np.fmod], 2, _fmod)
for _host, _function in ((np.sign, _sign), (np.fmin, _fmin), (np.fmax, _fmax), (np.logaddexp, _logaddexp)):
    _declare([_host], _host.nin, _in_kernel_language(_function))
compiles(np.dot, geometry.dot)(lambda context, a, b: binary(context, "matmul", a, b))


@compiles(np.cross, geometry.cross)
def _cross(context: Context, a: Value, b: Value) -> Value:
    if not (is_shaped(a) and is_shaped(b) and a.type.shape == b.type.shape and a.type.shape in ((2,), (3,))):
        raise CompileError(
            f"cross takes two vectors of 3 components, or two of 2, not {describe(a)} and {describe(b)}",
            hint="for a matrix, take one row at a time: cross(m[0], v)",
        )
    return context.call(Static(geometry.cross_product), a, b)


@compiles(geometry.length)
def _length(context: Context, v: Value) -> Value:
    if not is_shaped(v):
        hint = misuse_hint(v) or "make a vector, as in vec2(x, y), or use abs for a number"
        raise CompileError(f"only a vector or a matrix has a norm, not {describe(v)}", hint=hint)
    squares = [binary(context, "mul", x, x) for x in (_as_float(context, item) for item in v.items)]
    return context.call(Static(np.sqrt), reduce(lambda a, b: binary(context, "add", a, b), squares))


compiles(geometry.normalize)(lambda context, v: binary(context, "div", v, _length(context, v)))


def _operator(function: Compile, name: str, *hosts: Any) -> None:
    if function is unary:
        compiles(*hosts)(lambda context, a: unary(context, name, a))
    else:
        compiles(*hosts)(lambda context, a, b: function(context, name, a, b))


def _logical(context: Context, name: str, a: Value, b: Value) -> Value:
    return componentwise(context, lambda x, y: context.builder.op(name, truth(context, x), truth(context, y)), a, b)


_operator(binary, "add", operator.add, np.add)
_operator(binary, "sub", operator.sub, np.subtract)
_operator(binary, "mul", operator.mul, np.multiply)
_operator(binary, "div", operator.truediv, np.divide)
_operator(binary, "floordiv", operator.floordiv, np.floor_divide)
_operator(binary, "mod", operator.mod, np.remainder)
_operator(binary, "pow", operator.pow, np.power, pow)
_operator(binary, "shl", operator.lshift, np.left_shift)
_operator(binary, "shr", operator.rshift, np.right_shift)
_operator(binary, "matmul", operator.matmul, np.matmul)
for _name in ("and", "or", "xor"):
    _operator(binary, _name, getattr(operator, f"__{_name}__"), getattr(np, f"bitwise_{_name}"))
    _operator(_logical, _name, getattr(np, f"logical_{_name}"))
for _name, _ufunc in zip(
    ("eq", "ne", "lt", "le", "gt", "ge"),
    (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    strict=True,
):
    _operator(compare, _name, getattr(operator, _name), _ufunc)
_operator(unary, "neg", operator.neg, np.negative)
_operator(unary, "pos", operator.pos, np.positive)
_operator(unary, "abs", operator.abs, np.absolute, abs)
_operator(unary, "invert", operator.invert, operator.inv, np.invert)
compiles(operator.not_, np.logical_not)(lambda context, a: componentwise(context, lambda x: negation(context, x), a))
compiles(operator.truth)(lambda context, a: truth(context, a))
compiles(divmod, np.divmod)(lambda context, a, b: (binary(context, "floordiv", a, b), binary(context, "mod", a, b)))
