"""Arithmetic on masks. A kernel counts with truth values, as Python does, where NumPy's operators are logical."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from shoal.dsl.scalars import BOOL
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import exact_array, is_python_data, scalars_in
from shoal.stdlib.core.broadcast_map import unchanged
from shoal.stdlib.core.user_warnings import warn

ON_MASKS: dict[Callable[..., object], Callable[..., object]] = {operator.mul: operator.and_, abs: unchanged}


def on_masks(function: Callable[..., object], operands: Sequence[object], out: object) -> Callable[..., object]:
    """What `+`, `*` or `abs` means for these operands. On masks, the last two keep NumPy's boolean result."""
    if not all(map(is_mask, operands)):
        return function
    if function in ON_MASKS:
        return ON_MASKS[function]
    if scalars_in([out]) != {BOOL}:
        warn(
            "mask + mask counts, and gives i32, where NumPy would give mask | mask: "
            "write a | b for that, or a.astype(i32) + b to count"
        )
    return function


def is_mask(operand: object) -> bool:
    if type(operand) is Array:
        return operand._layout.element is BOOL or operand._layout.element.dtype.base.kind == "b"
    if is_python_data(operand):
        return exact_array(operand)[0].dtype.kind == "b"
    return scalars_in([operand]) == {BOOL}
