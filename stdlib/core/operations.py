"""The table of array operations: what answers each of NumPy's ufuncs, and each of Python's operators.

A ufunc that has no row is applied as the kernel language defines it. NumPy's other functions are in `stdlib/numpy/`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ON_THE_HOST = "to compute it on the host, pass a.numpy() in place of the Array a"


class Operation(NamedTuple):
    """What is known about one ufunc or operator."""

    function: Callable[..., object]  # of elements
    int_must_fit: bool = False  # a Python int takes the other operand's type, so one beyond its range is an error
    is_shift: bool = False  # the result has the left operand's type
    is_comparison: bool = False
    is_logical_on_masks: bool = False  # in NumPy; a kernel counts with booleans, as Python does
    reduction: Callable[..., object] | None = None  # the NumPy function that its `reduce` amounts to


OPERATIONS: dict[Callable[..., object], Operation] = {
    np.add: Operation(operator.add, int_must_fit=True, is_logical_on_masks=True, reduction=np.sum),
    np.multiply: Operation(operator.mul, int_must_fit=True, is_logical_on_masks=True, reduction=np.prod),
    np.minimum: Operation(np.minimum, int_must_fit=True, reduction=np.min),
    np.maximum: Operation(np.maximum, int_must_fit=True, reduction=np.max),
    np.bitwise_and: Operation(operator.and_, int_must_fit=True),
    np.bitwise_or: Operation(operator.or_, int_must_fit=True),
    np.bitwise_xor: Operation(operator.xor, int_must_fit=True),
    np.logical_and: Operation(np.logical_and, reduction=np.all),
    np.logical_or: Operation(np.logical_or, reduction=np.any),
    np.subtract: Operation(operator.sub, int_must_fit=True),
    np.floor_divide: Operation(operator.floordiv, int_must_fit=True),
    np.remainder: Operation(operator.mod, int_must_fit=True),
    np.divmod: Operation(divmod, int_must_fit=True),
    np.divide: Operation(operator.truediv),
    np.power: Operation(operator.pow),
    np.left_shift: Operation(operator.lshift, is_shift=True),
    np.right_shift: Operation(operator.rshift, is_shift=True),
    np.less: Operation(operator.lt, is_comparison=True),
    np.less_equal: Operation(operator.le, is_comparison=True),
    np.greater: Operation(operator.gt, is_comparison=True),
    np.greater_equal: Operation(operator.ge, is_comparison=True),
    np.equal: Operation(operator.eq, is_comparison=True),
    np.not_equal: Operation(operator.ne, is_comparison=True),
    np.negative: Operation(operator.neg),
    np.positive: Operation(operator.pos),
    np.absolute: Operation(abs, is_logical_on_masks=True),
    np.invert: Operation(operator.invert),
}
OPERATIONS |= {operation.function: operation for operation in OPERATIONS.values()}  # `a + b` has the row of `np.add`


def operation_of(function: Callable[..., object]) -> Operation:
    """The row of a function of elements. One that has none gets the defaults."""
    return OPERATIONS.get(function) or Operation(function)
