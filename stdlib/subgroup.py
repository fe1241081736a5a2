"""Cooperation among the lanes of a subgroup, inside a kernel, on any value type."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins.lanes import (
    all,
    any,
    ballot,
    barrier,
    broadcast,
    id,
    lane,
    shuffle,
    shuffle_down,
    shuffle_up,
    shuffle_xor,
    size,
)
from shoal.dsl.intrinsics import from_scalars, scalars_of, subgroup_uniform, type_of
from shoal.stdlib.collectives.reduce_scan import as_operand, initial_value, subgroup_reduce, subgroup_scan
from shoal.stdlib.core.element_ops import combine
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operator_traits import Operator

__all__ = [
    "all",
    "any",
    "ballot",
    "barrier",
    "broadcast",
    "exclusive_scan",
    "id",
    "inclusive_scan",
    "lane",
    "reduce",
    "shuffle",
    "shuffle_down",
    "shuffle_up",
    "shuffle_xor",
    "size",
]


def reduce(v: object, op: Operator = add) -> Any:
    """The values of all lanes combined in order, in every lane."""
    aggregate = subgroup_reduce(as_operand(v, op), op, size(), size())
    return from_scalars(type_of(aggregate), tuple(subgroup_uniform(scalar) for scalar in scalars_of(aggregate)))


def inclusive_scan(v: object, op: Operator = add) -> Any:
    """The values of the lanes up to and including this one, combined in order."""
    return subgroup_scan(as_operand(v, op), op, size(), size(), size())[1]


def exclusive_scan(v: object, op: Operator = add, init: object = None) -> Any:
    """`init`, by default the operator's identity, combined with the values of the lanes before this one."""
    exclusive = subgroup_scan(as_operand(v, op), op, size(), size(), size())[0]
    result = initial_value(op, type_of(exclusive), init)
    if lane() > 0:
        result = combine(op, result, exclusive)
    return result
