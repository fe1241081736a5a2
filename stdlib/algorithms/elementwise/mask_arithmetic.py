"""Arithmetic on masks. A kernel counts with truth values, as Python does, where NumPy's operators are logical."""

from __future__ import annotations

import inspect
import operator
import warnings
from collections.abc import Callable, Sequence

from shoal.dsl.scalars import BOOL
from shoal.dsl.trust import is_trusted_module
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import exact_array, is_python_data, scalars_in
from shoal.stdlib.core.broadcast_map import unchanged

ON_MASKS: dict[Callable[..., object], Callable[..., object]] = {operator.mul: operator.and_, abs: unchanged}


def on_masks(function: Callable[..., object], operands: Sequence[object], out: object) -> Callable[..., object]:
    """What `+`, `*` or `abs` means for these operands. On masks, the last two keep NumPy's boolean result."""
    if not all(map(is_mask, operands)):
        return function
    if function in ON_MASKS:
        return ON_MASKS[function]
    if scalars_in([out]) != {BOOL}:
        warnings.warn(
            "mask + mask counts, and gives i32, where NumPy would give mask | mask: "
            "write a | b for that, or a.astype(i32) + b to count",
            stacklevel=_frames_in_shoal() + 1,
        )
    return function


def is_mask(operand: object) -> bool:
    if type(operand) is Array:
        return operand._layout.element is BOOL or operand._layout.element.dtype.base.kind == "b"
    if is_python_data(operand):
        return exact_array(operand)[0].dtype.kind == "b"
    return scalars_in([operand]) == {BOOL}


def _frames_in_shoal() -> int:
    """How many calls, from this function's caller outwards, are Shoal's own."""
    frame, count = inspect.currentframe(), -1
    while frame and is_trusted_module(frame.f_globals.get("__name__")):
        frame, count = frame.f_back, count + 1
    return count
