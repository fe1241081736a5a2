"""Constant folding and algebraic identities, applied as each operation is built."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal.dsl.ir.nodes import FALSE, TRUE, Atom, Const
from shoal.dsl.ir.operations import Operation
from shoal.dsl.scalars import BOOL, U32, Scalar

if TYPE_CHECKING:
    from shoal.dsl.ir.builder import Builder

# On integers these are Python's own and a wrap, which is much quicker than going through NumPy.
_EXACT: dict[str, Callable[..., Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "cast": lambda value: value,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "eq", "ne", "lt", "le", "gt", "ge")},
}


def fold(operation: Operation, args: tuple[Any, ...], result: Scalar) -> Const:
    if operation.name in _EXACT and not args[0].type.is_float and not result.is_float:
        return Const(result, _EXACT[operation.name](*[arg.value for arg in args]))
    assert operation.reference is not None
    values: list[Any] = [np.array([arg.value], arg.type.dtype) for arg in args]
    if operation.signature.endswith("R"):
        values.append(result.dtype)
    with np.errstate(all="ignore"):
        return Const(result, operation.reference(*values)[0])


def _power_of_two(atom: Atom) -> int | None:
    is_power = isinstance(atom, Const) and atom.value > 0 and atom.value & atom.value - 1 == 0
    return atom.zeros if is_power else None


def _add(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    if not isinstance(b, Const):
        return None
    if b.value == 0:
        return a
    # Constants gather at the end of a sum, where addressing can use them.
    base, constant = builder.split_constant(a)
    return builder.op("add", base, Const(a.type, constant + b.value)) if constant else None


def _zero_is_identity(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    return a if b.low == b.high == 0 else None


def _mul(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    return a if b.low == b.high == 1 else None


def _and(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    if not isinstance(b, Const):
        return a if a is b else None
    mask = int(b.value)
    if mask >= 0 and mask >> a.zeros == 0:
        return Const(a.type, 0)
    covers = mask == -1 or (mask & mask + 1 == 0 and a.low >= 0 and a.high <= mask)
    return a if covers else None


def _or(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    return a if b.low == b.high == 0 or a is b else TRUE if b == TRUE else None


def _quotient(shift_name: str) -> Callable[[Builder, Atom, Atom], Atom | None]:
    def rule(builder: Builder, a: Atom, b: Atom) -> Atom | None:
        shift = _power_of_two(b)
        return None if shift is None else builder.op(shift_name, a, Const(U32, shift))

    return rule


def _mod(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    if a.low >= 0 and a.high < b.low:
        return a
    return None if _power_of_two(b) is None else builder.op("and", a, Const(a.type, b.low - 1))


def _less(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    return TRUE if a.high < b.low else FALSE if a.low >= b.high or a is b else None


def _less_or_equal(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    return TRUE if a.high <= b.low or a is b else FALSE if a.low > b.high else None


def _equal(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    return TRUE if a is b else FALSE if a.high < b.low or b.high < a.low else None


def _unequal(builder: Builder, a: Atom, b: Atom) -> Atom | None:
    return FALSE if a is b else TRUE if a.high < b.low or b.high < a.low else None


def _not(builder: Builder, a: Atom) -> Atom | None:
    source = builder.definitions.get(a)
    return source.args[0] if source and source.name == "not" else None


_FOR_INTEGERS: dict[str, Callable[..., Atom | None]] = {
    "add": _add,
    "mul": _mul,
    "and": _and,
    "or": _or,
    "not": _not,
    "lt": _less,
    "le": _less_or_equal,
    "gt": lambda builder, a, b: _less(builder, b, a),
    "ge": lambda builder, a, b: _less_or_equal(builder, b, a),
    "eq": _equal,
    "ne": _unequal,
    "min": lambda _, a, b: a if a.high <= b.low else b if b.high <= a.low else None,
    "max": lambda _, a, b: a if a.low >= b.high else b if b.low >= a.high else None,
    "abs": lambda _, a: a if a.low >= 0 else None,
    "floordiv": _quotient("shr"),
    "native_div": _quotient("native_shr"),
    **dict.fromkeys(("mod", "native_rem"), _mod),
    **dict.fromkeys(("sub", "xor", "shl", "shr", "native_shl", "native_shr"), _zero_is_identity),
}
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne"})


def simplify(builder: Builder, name: str, args: tuple[Atom, ...], result: Scalar) -> Atom | None:
    """A simpler way to get the result, if there is one."""
    first = args[0]
    if name == "select":
        _, chosen, other = args
        if isinstance(first, Const):
            return chosen if first.value else other
        if chosen == other:
            return chosen
        if result is BOOL and other == FALSE:
            return builder.op("and", first, chosen)
        return builder.op("or", first, other) if result is BOOL and chosen == TRUE else None
    if name in ("cast", "bitcast"):
        return _conversion(builder, name, first, result)
    rule = _FOR_INTEGERS.get(name)
    if rule is None or first.type.is_float:
        return None
    if isinstance(first, Const) and name in _COMMUTATIVE:
        return builder.op(name, args[1], first)
    return rule(builder, *args)


def _conversion(builder: Builder, name: str, value: Atom, result: Scalar) -> Atom | None:
    if value.type is result:
        return value
    if result is BOOL:  # a float is tested on its bits, later, since a comparison may flush denormals
        return None if value.type.is_float else builder.op("ne", value, Const(value.type, 0))
    if name == "bitcast" and value.type.is_int and result.is_int:
        return builder.op("cast", value, to=result)
    source = builder.definitions.get(value)
    if source and source.name == name and source.args[0].type is result:
        lossless = name == "bitcast" or (result.is_int and value.type.is_int and value.type.bits >= result.bits)
        return source.args[0] if lossless else None
    return None
