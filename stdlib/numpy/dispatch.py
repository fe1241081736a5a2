"""Answers `__array_function__` (NEP 18) and `__array_ufunc__` (NEP 13) from the table of operations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.operations import ON_THE_HOST, OPERATIONS, operation_of
from shoal.stdlib.numpy import manipulation, mathematics, searching, ufunc_methods  # noqa: F401 (they fill the table)


def array_function(
    function: Callable[..., object], types: Collection[type], args: tuple[object, ...], named: Mapping[str, object]
) -> object:
    if operation := OPERATIONS.get(function):
        return _call_as(f"numpy.{function.__name__}", operation.function, args, named)
    if not all(issubclass(kind, Array | LazyArray | np.ndarray) for kind in types):
        return NotImplemented  # another library's array may have one
    raise _missing(f"{function.__module__}.{function.__name__}")


def ufunc_method(ufunc: np.ufunc, method: str, inputs: tuple[object, ...], named: dict[str, Any]) -> object:
    """Whatever isn't an elementwise call: a method such as `reduce`, or a generalised ufunc such as `matmul`."""
    name, operation = f"{ufunc.__name__}.{method}", operation_of(ufunc)
    named = {key: value for key, value in named.items() if value is not None or key == "axis"}
    if "out" in named:
        named["out"] = named["out"][0]
    if method == "__call__":
        if ufunc not in OPERATIONS:
            raise _missing(f"the ufunc {ufunc.__name__}")
        return array_function(ufunc, (), inputs, named)
    if method == "at" and operation.is_commutative_monoid:
        return _call_as(name, ufunc_methods.at, (ufunc, *inputs), named)
    named = {"axis": 0} | named
    if method == "reduce" and operation.reduction:
        return _call_as(name, OPERATIONS[operation.reduction].function, inputs, named)
    if method == "reduce" and operation.is_commutative_monoid:
        return _call_as(name, ufunc_methods.reduce, (ufunc, *inputs), named)
    if method == "accumulate" and (operation.reduction or operation.is_commutative_monoid):
        return _call_as(name, ufunc_methods.accumulate, (ufunc, *inputs), named)
    raise _missing(name)


def _call_as(
    name: str, function: Callable[..., object], args: tuple[object, ...], named: Mapping[str, object]
) -> object:
    """Calls Shoal's version of NumPy's function `name`. Arguments that it lacks are refused under that name."""
    try:
        result = function(*args, **named)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **named)
        except TypeError as mismatch:
            raise TypeError(f"on an Array, {name} takes fewer arguments ({mismatch}): {ON_THE_HOST}") from None
        raise
    if result is NotImplemented:
        kinds = ", ".join(type(arg).__name__ for arg in (*args, *named.values()))
        raise TypeError(f"{name} takes arrays and numbers, not {kinds}")
    return result


def _missing(name: str) -> TypeError:
    return TypeError(f"Shoal has no implementation of {name}: {ON_THE_HOST}")
