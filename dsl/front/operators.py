"""Unary and binary operators: on Python numbers, scalars, vectors, matrices, tuples, strings and structs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from shoal.dsl.diagnostics import CompileError, NegativePowerError
from shoal.dsl.front import complex_numbers, weak
from shoal.dsl.front.captures import class_attribute
from shoal.dsl.front.context import MAX_UNROLL, Context, StepKind
from shoal.dsl.front.conversions import common_type, convert
from shoal.dsl.front.defaults import default_types
from shoal.dsl.front.guards import Static
from shoal.dsl.front.messages import report
from shoal.dsl.front.size_limits import MAX_CONSTANT_BITS, bounded_text, bounded_tuple
from shoal.dsl.front.tiles import any_tile, call_tile_method, map_tiles
from shoal.dsl.front.values import (
    ArrayRef,
    Composite,
    FormatString,
    LazyRef,
    TileValue,
    Value,
    any_complex,
    as_atom,
    compile_time_int,
    describe,
    is_atom,
    is_complex,
    is_number,
    is_python_number,
    is_shaped,
    is_text,
    is_vector,
    is_weak,
    is_weak_atom,
    make_shaped,
    misuse_hint,
    parts,
)
from shoal.dsl.ir.nodes import Atom, Const
from shoal.dsl.scalars import BOOL, F64, I32, U32, U64, Scalar


def _bounded(function: Callable[[Any, Any], Any], growth: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Wraps `function` to refuse complex results of reals, and integers of too many bits, as `growth` estimates."""

    def checked(a: Any, b: Any) -> Any:
        if isinstance(a, int) and isinstance(b, int) and growth(a, b) > MAX_CONSTANT_BITS:
            raise OverflowError("the result is too large")
        result = function(a, b)
        if isinstance(result, complex) and not (isinstance(a, complex) or isinstance(b, complex)):
            raise ValueError("the result is complex")
        return result

    return checked


class BinaryOperator(NamedTuple):
    on_host: Callable[[Any, Any], Any]
    symbol: str
    stem: str  # of its special methods, such as `__truediv__` and `__rtruediv__`


BINARY = {
    "add": BinaryOperator(operator.add, "+", "add"),
    "sub": BinaryOperator(operator.sub, "-", "sub"),
    "mul": BinaryOperator(_bounded(operator.mul, lambda a, b: a.bit_length() + b.bit_length()), "*", "mul"),
    "div": BinaryOperator(operator.truediv, "/", "truediv"),
    "floordiv": BinaryOperator(operator.floordiv, "//", "floordiv"),
    "mod": BinaryOperator(operator.mod, "%", "mod"),
    "pow": BinaryOperator(_bounded(operator.pow, lambda a, b: (abs(a).bit_length() - 1) * max(b, 0)), "**", "pow"),
    "shl": BinaryOperator(_bounded(operator.lshift, lambda a, b: b), "<<", "lshift"),
    "shr": BinaryOperator(operator.rshift, ">>", "rshift"),
    "and": BinaryOperator(operator.and_, "&", "and"),
    "or": BinaryOperator(operator.or_, "|", "or"),
    "xor": BinaryOperator(operator.xor, "^", "xor"),
    "matmul": BinaryOperator(operator.matmul, "@", "matmul"),
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "neg": operator.neg,
    "pos": operator.pos,
    "abs": abs,
    "invert": lambda value: not value if isinstance(value, bool) else ~value,
}


def special_method(context: Context, value: Value, stem: str) -> Value | None:
    """The struct's `__add__` or the like, if the value is a struct that defines it."""
    if isinstance(value, Composite) and value.type.kind == "struct":
        return class_attribute(context, value.type.host, f"__{stem}__", functions_only=True)
    return None


def componentwise(context: Context, function: Callable[..., Value], *values: Value) -> Value:
    """`function` of scalars, applied across any vectors, matrices or tiles. A tuple counts as a vector."""
    if any_tile(*values):
        return map_tiles(context, function, values)
    shaped = [value for value in values if is_shaped(value)]
    if not shaped:
        return function(*values)
    of = shaped[0].type
    if any(other.type.shape != of.shape for other in shaped):
        raise CompileError(f"the shapes of {' and '.join(str(value.type) for value in shaped)} differ")
    for value in values:
        if isinstance(value, tuple) and (len(value),) != of.shape:
            raise CompileError(f"the shapes of {of} and {describe(value)} differ")
    size = len(of.items)
    operands = [parts(value) if is_shaped(value) or isinstance(value, tuple) else (value,) * size for value in values]
    results = [weak.materialize(context, function(*column)) for column in zip(*operands, strict=True)]
    if any(isinstance(value, tuple) for value in values):  # whose numbers may differ in type
        common = common_type(context, results)
        results = [convert(context, result, common) for result in results]
    return make_shaped(of.shape, results)


def is_componentwise(a: Value, b: Value) -> bool:
    """Whether an operator applies by component: to numbers, vectors, matrices and tiles, or a vector and a tuple."""
    if any_tile(a, b):
        return all(is_number(side) or any_tile(side) for side in (a, b))
    if isinstance(a, tuple) or isinstance(b, tuple):
        return is_vector(a) or is_vector(b)
    return all(is_number(side) or is_shaped(side) for side in (a, b))


def binary(context: Context, name: str, a: Value, b: Value) -> Value:
    python, symbol, stem = BINARY[name]
    if is_python_number(a) and is_python_number(b):
        return context.guards.derive(python, a, b)
    if name != "matmul" and is_number(a) and is_number(b):
        return _scalar_binary(context, name, a, b)
    if any_complex(a, b):
        return complex_numbers.binary(context, name, symbol, a, b)
    if method := special_method(context, a, stem):
        return context.call(method, a, b)
    if method := special_method(context, b, f"r{stem}"):
        return context.call(method, b, a)
    if name == "matmul":
        if is_shaped(a) and is_shaped(b):
            return _matrix_product(context, a, b)
        if isinstance(a, TileValue) and isinstance(b, TileValue):
            return call_tile_method(context, a, "__matmul__", b)
    elif is_componentwise(a, b):
        return componentwise(context, lambda x, y: _scalar_binary(context, name, x, y), a, b)
    elif name == "add" and isinstance(a, tuple) and isinstance(b, tuple):
        return _within_limit(a + b)
    elif name == "add" and is_text(a) and is_text(b):
        return context.guards.derive(lambda left, right: bounded_text(left + right), a, b)
    elif name == "mul" and isinstance(a, tuple) != isinstance(b, tuple):
        items, count = (a, b) if isinstance(a, tuple) else (b, a)
        assert isinstance(items, tuple)
        return _within_limit(items * max(0, min(compile_time_int(count, "the number of repeats"), MAX_UNROLL + 1)))
    is_array = isinstance(a, ArrayRef | LazyRef) or isinstance(b, ArrayRef | LazyRef)
    hint = "a kernel works on elements: index the array, as in x[i]" if is_array else misuse_hint(a, b)
    raise CompileError(f"{symbol} doesn't work on {describe(a)} and {describe(b)}", hint=hint)


def _within_limit(items: tuple[Value, ...]) -> tuple[Value, ...]:
    if len(items) > MAX_UNROLL:
        raise CompileError(f"a tuple is limited to {MAX_UNROLL} items", hint="use an array")
    return bounded_tuple(items)


def arithmetic_type(context: Context, values: Sequence[Value]) -> Scalar:
    result = common_type(context, values)
    return I32 if result is BOOL else result


def float_type(context: Context, values: Sequence[Value]) -> Scalar:
    """The type in which true division and the math functions work."""
    types = [value.type for value in values if is_atom(value)]
    if any(scalar.is_float for scalar in types) or not all(map(is_number, values)):
        return common_type(context, [value for value in values if not is_atom(value) or value.type.is_float])
    return F64 if any(scalar.bits == 64 for scalar in types) else default_types().real


def _scalar_binary(context: Context, name: str, a: Value, b: Value) -> Atom:
    if name in ("shl", "shr"):
        return _shift(context, name, a, b)
    if name in weak.MODULAR and any(is_atom(side) and side.type is U64 for side in (a, b)):  # sign is irrelevant
        a, b = (
            convert(context, side, U64, True) if is_weak_atom(side) and side.type is I32 else side for side in (a, b)
        )
    if name in ("and", "or", "xor"):
        of = common_type(context, (a, b))
        if of.is_float:
            hint = "put comparisons in parentheses, as in (x > 0) & (x < 1), or use bitcast"
            raise CompileError(f"{BINARY[name].symbol} needs integers or booleans, not {of}", hint=hint)
    else:
        of = float_type(context, (a, b)) if name == "div" else arithmetic_type(context, (a, b))
    if name != "pow":
        return weak.apply(context, name, of, a, b)
    if of.is_int:
        _refuse_negative_exponent(context, b)
    return weak.compute(context, of, (a, b), partial(_power, context))


def _refuse_negative_exponent(context: Context, exponent: Value) -> None:
    message, hint = "an integer can't be raised to a negative power", "make the base a float: f32(x)"
    if is_weak(exponent):
        if context.guards.derive(operator.lt, exponent, Static(0)).value:
            raise NegativePowerError(message, hint=hint)
    elif context.checked and is_atom(exponent) and exponent.low < 0:
        text = FormatString(f"{message}, and this exponent is {{}}; {hint}", (exponent,))
        report(context, context.builder.with_number("ge", exponent, 0), "value", text)


def _power(context: Context, base: Atom, exponent: Atom) -> Atom:
    if isinstance(exponent, Const) and exponent.value in (0, 1, 2, 3, 4):
        return reduce(partial(context.builder.op, "mul"), [base] * int(exponent.value) or [Const(base.type, 1)])
    return context.builder.op("pow", base, exponent)


def _shift(context: Context, name: str, value: Value, count: Value) -> Atom:
    builder = context.builder
    of = arithmetic_type(context, (value,))
    if of.is_float or arithmetic_type(context, (count,)).is_float:
        raise CompileError(f"{BINARY[name].symbol} needs integers", hint="multiply or divide, or use bitcast")
    if is_weak(count):
        count = convert(context, context.guards.derive(lambda n: n if 0 <= n < 64 else 64, count), U32)
    elif is_atom(count) and count.type.bits == 64:
        count = builder.with_number("min", builder.cast(count, U64), 64)
    bits = builder.cast(as_atom(count), U32)
    kind: StepKind = "modular" if name == "shl" else "arithmetic"
    return weak.compute(context, of, [value], lambda atom: builder.op(name, atom, bits), kind, bits)


def _matrix_product(context: Context, a: Composite, b: Composite) -> Value:
    inner = a.type.shape[-1]
    if inner != b.type.shape[0]:
        raise CompileError(f"the shapes of {a.type} and {b.type} don't match for @")
    columns = len(b.items) // inner
    items = tuple(
        reduce(
            lambda x, y: binary(context, "add", x, y),
            [binary(context, "mul", a.items[row * inner + k], b.items[k * columns + column]) for k in range(inner)],
        )
        for row in range(len(a.items) // inner)
        for column in range(columns)
    )
    shape = a.type.shape[:-1] + b.type.shape[1:]
    return make_shaped(shape, items) if shape else items[0]


def unary(context: Context, name: str, value: Value) -> Value:
    if is_python_number(value):
        return context.guards.derive(UNARY[name], value)
    if is_complex(value):
        return complex_numbers.unary(context, name, value)
    if method := special_method(context, value, name):
        return context.call(method, value)
    if is_shaped(value) or any_tile(value):
        return componentwise(context, lambda item: unary(context, name, item), value)
    if name == "invert":
        if (of := common_type(context, (value,))).is_float:
            raise CompileError(f"~ needs an integer or a boolean, not {of}")
        return weak.apply(context, "not", of, value)
    of = arithmetic_type(context, (value,))
    return weak.materialize(context, value, of) if name == "pos" else weak.apply(context, name, of, value)
