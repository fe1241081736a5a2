"""Sends NumPy's own functions to the library when they are given an `Array`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal.stdlib as stdlib
from shoal.dsl.arguments import LazyArray
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.numpy_protocols import ON_THE_HOST, call_as
from shoal.runtime.device.error_ownership import library_call

_SAME_NAMES = (
    "sum prod min max mean argmin argmax any all array_equal cumsum flatnonzero sort argsort unique searchsorted "
    "where concatenate repeat take bincount histogram matmul"
)
TWINS = {name: name for name in _SAME_NAMES.split()} | {"amin": "min", "amax": "max"}  # NumPy's name, and ours
_REDUCTIONS = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_or: "any",
    np.logical_and: "all",
}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_UPDATES = (np.add, np.multiply, np.minimum, np.maximum, *_BITWISE)
_SORT_HINTS = ("kind", "stable")  # every sort here is stable


@library_call
def array_function(function: Callable[..., Any], types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `__array_function__`."""
    if function is np.count_nonzero:
        return stdlib.count_if(args[0], bool, **kwargs, **({"axis": args[1]} if args[1:] else {}))
    name = function.__name__
    if name not in TWINS or getattr(np, name) is not function:
        from shoal.stdlib.numpy.composites import RECIPES

        if function in RECIPES:
            return call_as(f"numpy.{name}", RECIPES[function], args, kwargs)
        if not all(issubclass(kind, Array | LazyArray | np.ndarray) for kind in types):
            return NotImplemented  # another library's array may have one
        raise _missing(f"{function.__module__}.{name}")
    if name in ("sort", "argsort"):
        named = dict(_signature(function).bind(*args, **kwargs).arguments)
        args = (named.pop("a"),)
        kwargs = {
            key: value for key, value in named.items() if key not in _SORT_HINTS and (key, value) != ("order", None)
        }
    return call_as(f"numpy.{name}", getattr(stdlib, TWINS[name]), args, kwargs)


@library_call
def ufunc_method(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `__array_ufunc__`, with the methods `reduce`, `accumulate` and `at`."""
    name = f"{ufunc.__name__}.{method}"
    if method == "at" and ufunc in _UPDATES:
        from shoal.stdlib.numpy.composites import update_at

        return update_at(ufunc, *inputs)
    if method not in ("reduce", "accumulate") or (ufunc not in _REDUCTIONS and ufunc not in _BITWISE):
        raise _missing(name)
    (x,) = inputs
    named: dict[str, Any] = {"axis": 0} | {
        key: value for key, value in kwargs.items() if value is not None or key == "axis"
    }
    if "out" in named:
        (named["out"],) = named["out"]
    if method == "accumulate":
        return call_as(name, _accumulate, (ufunc, x), named)
    if ufunc in _BITWISE:
        return call_as(name, _reduce_bits, (ufunc, x), named)
    return call_as(name, getattr(stdlib, _REDUCTIONS[ufunc]), (x,), named)


def _missing(name: str) -> TypeError:
    return TypeError(f"Shoal has no implementation of {name}: {ON_THE_HOST}")


@functools.cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _accumulate(ufunc: np.ufunc, x: Any, axis: Any, dtype: Any = None, out: Any = None) -> Any:
    from shoal.stdlib.algorithms.reduce.numpy_api import widened

    if ufunc in (np.logical_or, np.logical_and):
        ufunc, dtype = np.bitwise_or if ufunc is np.logical_or else np.bitwise_and, np.bool_
    elif dtype is None and ufunc in (np.add, np.multiply):
        dtype = widened(x._array_type.element) if out is None else out.dtype
    return stdlib.inclusive_scan(x, ufunc, axis=axis, dtype=dtype, out=out)


def _reduce_bits(
    ufunc: np.ufunc, x: Any, axis: Any, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None
) -> Any:
    from shoal.stdlib.algorithms.reduce.dispatch import Lines, reduce_lines
    from shoal.stdlib.core.arguments import reduction_arguments
    from shoal.stdlib.core.operands import LibraryCall

    call = LibraryCall({"array": x}, out)
    source, op, init = reduction_arguments(call.inputs[0], ufunc, initial, dtype, call.device)
    return reduce_lines(call, Lines(source, axis, keepdims), op, out, init)
