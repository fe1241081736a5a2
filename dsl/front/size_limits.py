"""Limits on the size of compile-time values, which can grow exponentially, as when `a = (a, a)` is repeated."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.values import Composite
from shoal.dsl.types import MAX_PARTS

MAX_CONSTANT_BITS = 1 << 16
MAX_TEXT = 1 << 20  # characters

_MIN_TABLE = 16  # a row of this many numbers from the host is cheap to read, and counts as one item

_Value = TypeVar("_Value")
_PADDING_METHODS = ("ljust", "rjust", "center", "zfill", "expandtabs", "to_bytes")


def bounded_tuple(value: _Value, name: str = "this tuple") -> _Value:
    """The value, unless it is a tuple or a list with too many parts."""
    if isinstance(value, tuple | list) and _count_parts(value, {}) > MAX_PARTS:
        raise CompileError(
            f"{name} has over {MAX_PARTS:,} items, counting those of the tuples and structs inside it",
            hint="use an array",
        )
    return value


def _count_parts(items: Sequence[object], known: dict[int, int]) -> int:
    """Counts a tuple each time that it appears, but looks inside it only once."""
    if len(items) >= _MIN_TABLE and all(type(item) in (int, float, bool) for item in items):
        return len(items) // _MIN_TABLE
    total = len(items)
    for item in items:
        if isinstance(item, tuple | list):
            if id(item) not in known:
                known[id(item)] = _count_parts(item, known)
            total += known[id(item)]
        elif type(item) is Composite:
            total += item.type.parts
    return total


def bounded_text(text: str) -> str:
    _check_length(len(text))
    return text


def _check_length(length: int) -> None:
    if length > MAX_TEXT:
        raise CompileError(f"a string is limited to {MAX_TEXT:,} characters")


def check_format(spec: str) -> None:
    if any(len(digits) > 7 or int(digits) > MAX_TEXT for digits in re.findall(r"[1-9][0-9]*", spec)):
        raise CompileError(f"a format's width and precision are limited to {MAX_TEXT:,}")


def bounded_call(function: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """Calls one of Python's own functions, unless its result would be too large to work out."""
    numbers = [arg for arg in (*args, *named.values()) if isinstance(arg, int)]
    name = getattr(function, "__name__", "")
    if name == "format":
        for spec in args[1:] if function is format else re.findall(r":[^{}]*}", getattr(function, "__self__", "")):
            check_format(str(spec))
    if name in _PADDING_METHODS:
        _check_length(max(numbers, default=0))
    elif name == "replace" and len(args) == 2 and all(isinstance(arg, str) for arg in args):
        _check_length(getattr(function, "__self__", "").count(args[0]) * len(args[1]))
    if _min_result_bits(function, numbers) > MAX_CONSTANT_BITS:
        raise OverflowError("the result is too large")
    result = function(*args, **named)
    return bounded_text(result) if isinstance(result, str) else result


def _min_result_bits(function: Callable[..., Any], numbers: Sequence[int]) -> int:
    """A rough lower bound on the bits in the result of `comb`, `perm` or `factorial`. 0 for other functions."""
    if function is math.comb and len(numbers) == 2:
        return min(numbers[1], numbers[0] - numbers[1])
    if (function is math.factorial or function is math.perm) and numbers:
        return numbers[-1] if numbers[-1] <= numbers[0] else 0
    return 0
