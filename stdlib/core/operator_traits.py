"""What is known about the named operators: their aliases in Python and NumPy, their identities, and which commute."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from shoal.dsl.scalars import BOOL, Scalar
from shoal.dsl.types import Aggregate, ValueType, has_struct, host_value
from shoal.stdlib.core.named_operators import add, and_, maximum, minimum, mul, or_, sub, xor

Operator: TypeAlias = Callable[[Any, Any], Any]
Function: TypeAlias = Callable[..., Any]

_ALIASES: tuple[tuple[Operator, ...], ...] = (
    (add, operator.add, operator.iadd, np.add),
    (sub, operator.sub, operator.isub, np.subtract),
    (mul, operator.mul, operator.imul, np.multiply),
    (minimum, min, np.minimum),
    (maximum, max, np.maximum),
    (and_, operator.and_, operator.iand, np.bitwise_and),
    (or_, operator.or_, operator.ior, np.bitwise_or),
    (xor, operator.xor, operator.ixor, np.bitwise_xor),
)
ADDITIONS = _ALIASES[0]
OPERATOR_ALIASES = tuple(alias for aliases in _ALIASES for alias in aliases)
NAMED: dict[int, Operator] = {id(alias): aliases[0] for aliases in _ALIASES for alias in aliases}
_ON_BOOLS: dict[int, Operator] = {id(np.logical_and): and_, id(np.logical_or): or_, id(np.logical_xor): xor}


def canonical(op: Operator) -> Operator:
    """The named operator that `op` is an alias of, or else `op`."""
    return NAMED.get(id(op), op)


def commutes(op: Operator, element: ValueType) -> bool:
    """Whether operands are known to be free to change places."""
    return id(op) in NAMED and _commutes(NAMED[id(op)], element)


@functools.cache
def _commutes(op: Operator, element: ValueType) -> bool:
    return _is_named_for(op, element) and not (is_tuple(element) and op in (minimum, maximum))


def identity(op: Operator, element: ValueType) -> Any:
    """The host value that leaves others unchanged, or None if none is known."""
    op = _ON_BOOLS.get(id(op), canonical(op)) if element is BOOL else canonical(op)
    if not _is_named_for(op, element):
        return None
    return host_value(element, iter(_identity_scalars(op, element)))


def is_tuple(element: ValueType) -> TypeGuard[Aggregate]:
    return isinstance(element, Aggregate) and element.kind == "tuple"


def _is_named_for(op: Operator, element: ValueType) -> bool:
    return id(op) in NAMED and op is not sub and not has_struct(element)


def _identity_scalars(op: Operator, element: ValueType) -> list[object]:
    """The identity, as its scalars in order."""
    if isinstance(element, Scalar):
        return [_scalar_identity(op, element)]
    if element.kind == "complex" and op is mul:
        return [1, 0]
    return [scalar for item in element.items for scalar in _identity_scalars(op, item)]


@functools.cache
def _scalar_identity(op: Operator, scalar: Scalar) -> object:
    lowest, highest = (-math.inf, math.inf) if scalar.is_float else (scalar.lowest, scalar.highest)
    known: dict[Operator, float] = {
        mul: 1,
        minimum: highest,
        maximum: lowest,
        and_: -1 if scalar.is_signed else highest,
    }
    return scalar.dtype.type(known.get(op, 0))
