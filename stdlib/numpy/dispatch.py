"""Answers `__array_function__` (NEP 18) and `__array_ufunc__` (NEP 13) from the table of functions.

A call on plain `Array`s goes to the library's function of that name, if there is one. Otherwise it runs the same code
as `shoal.numpy` does, with the kernel language's default types, and its results are plain `Array`s and NumPy scalars.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from types import NoneType
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.builtins.registry import compiles, find_builtin
from shoal.dsl.scalars import BOOL, F64, Scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import scalars_in
from shoal.stdlib.algorithms.elementwise.array_operators import operate, require_fit, unknown_ufunc
from shoal.stdlib.algorithms.histogram.api import bincount, histogram
from shoal.stdlib.algorithms.indexing.gather_api import concatenate, take
from shoal.stdlib.algorithms.indexing.repeat_api import repeat
from shoal.stdlib.algorithms.indexing.where_api import single_type, where
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.algorithms.reduce import numpy_api as library
from shoal.stdlib.algorithms.reduce.api import count_if
from shoal.stdlib.algorithms.reduce.variance import std, var
from shoal.stdlib.algorithms.scan.api import cumsum
from shoal.stdlib.algorithms.scan.select import flatnonzero
from shoal.stdlib.algorithms.search.binary_search import searchsorted
from shoal.stdlib.algorithms.search.unique_api import unique
from shoal.stdlib.algorithms.sort.api import argsort, sort
from shoal.stdlib.core.creation import asarray, empty_like, full_like, ones_like, zeros_like
from shoal.stdlib.core.hints import ArrayLike, OutLike
from shoal.stdlib.core.operands import finish_reading_operands
from shoal.stdlib.core.operations import ON_THE_HOST, operation_of
from shoal.stdlib.core.python_numbers import together
from shoal.stdlib.core.views import View
from shoal.stdlib.numpy import (  # noqa: F401 (they fill the table)
    creation,
    data_types,
    einsum,
    fft,
    files,
    functional,
    histograms,
    indexing,
    joining,
    linalg,
    logic,
    manipulation,
    mathematics,
    matrices,
    padding,
    polynomials,
    products,
    quantiles,
    reductions,
    searching,
    sets,
    signals,
    statistics,
)
from shoal.stdlib.numpy.functions import FUNCTIONS
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import (
    INT32,
    INT64,
    Defaults,
    NotDataError,
    defaults,
    device_of,
)
from shoal.stdlib.numpy.special import special_function
from shoal.stdlib.numpy.ufuncs import UFUNCS

_OWN_TYPES = (Array, LazyArray, np.ndarray)
_UNTYPED = (int, float, bool, NoneType)
_known_defaults: dict[tuple[object, ...], Defaults] = {}  # by the elements of the arrays, and the types of the others


def _sort_with(
    function: Callable[..., object],
    /,
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: object = None,
    *,
    stable: bool | None = None,
    **options: object,
) -> object:
    """Every sort here is stable, so `kind` and `stable` change nothing. `options` are those of Shoal's own function."""
    return function(a, axis=axis, **options) if order is None else NotImplemented


def _clip(
    a: object, a_min: object = None, a_max: object = None, out: object = None, *, min: object = None, max: object = None
) -> object:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max

    def apply(function: Callable[..., object], x: object, *bounds: object) -> object:
        for bound in bounds:
            require_fit(bound, x)
        return operate(function, x, *bounds, out=out, name="clip")

    return mathematics.clip_with(apply, a, low, high)


def _dot(a: Any, b: Any, out: OutLike | None = None) -> object:
    a_rank, b_rank = [x.ndim if isinstance(x, Array) else 0 if single_type(x) else np.ndim(x) for x in (a, b)]
    if not (a_rank and b_rank):
        return operate(operator.mul, a, b, out=out, name="dot")
    return matmul(a, b, out) if b_rank <= 2 or a_rank == 1 else NotImplemented


@functools.wraps(matmul)
def _matmul(a: ArrayLike, b: ArrayLike, *args: Any, **named: Any) -> object:
    result = matmul(a, b, *args, **named)
    finish_reading_operands(a, b)
    return result


def _outer(a: ArrayLike, b: ArrayLike, out: object = None) -> object:
    x, y = (asarray(each, device=device_of((a, b))) for each in together((a, b)))
    return operate(operator.mul, x.reshape(x.size, 1), y.reshape(y.size), out=out, name="outer")


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: object = None, append: object = None) -> object:
    """Beside floats, a Python number at either end takes their type."""
    if isinstance(a, Array) and a.dtype.kind == "f":
        prepend, append = (a.dtype.type(end) if type(end) in (int, float) else end for end in (prepend, append))
    return _call_as("numpy.diff", FUNCTIONS["diff"], (a, n, axis, prepend, append), {}, False)


def _result_type(*given: Any) -> object:
    return np.result_type(*(x.dtype if isinstance(x, Array | View) else x for x in given))


# These follow an `Array`'s rules already, and take vectors, structs and lazy views as they are. One that
# gives `NotImplemented` leaves those arguments to the table.
_LIBRARY: dict[Callable[..., object], Callable[..., object]] = {
    getattr(np, function.__name__): function
    for function in (
        *(library.sum, library.prod, library.mean, library.min, library.max, library.any, library.all, var, std),
        *(library.argmin, library.argmax, library.array_equal, cumsum, bincount, histogram),
        *(unique, searchsorted, where, flatnonzero, concatenate, repeat, take),
        *(empty_like, zeros_like, ones_like, full_like),
    )
} | {
    np.amin: library.min,
    np.amax: library.max,
    np.sort: functools.partial(_sort_with, sort),
    np.argsort: functools.partial(_sort_with, argsort),
    np.count_nonzero: lambda a, axis=None: count_if(a, bool, axis=axis),
    np.clip: _clip,
    np.diff: _diff,
    np.dot: _dot,
    np.matmul: _matmul,
    np.ndim: lambda a: a.ndim if isinstance(a, Array) else NotImplemented,
    np.shape: lambda a: a.shape if isinstance(a, Array) else NotImplemented,
    np.outer: _outer,
    np.result_type: _result_type,
    np.nonzero: lambda a: where(a) if type(a) is Array and a.ndim and a._layout.element is BOOL else NotImplemented,
}


def array_function(
    function: Callable[..., object], types: Collection[type], args: tuple[object, ...], named: Mapping[str, object]
) -> object:
    is_numpy = ndarray in types or ndarray in map(type, args)
    if not is_numpy and (own := _LIBRARY.get(function)):
        try:
            if (result := own(*args, **named)) is not NotImplemented:
                return result
        except TypeError:
            if _mismatch(own, args, named) is None:
                raise
    name = _name_of(function)
    if (is_numpy or name not in FUNCTIONS) and not all(issubclass(kind, _OWN_TYPES) for kind in types):
        return NotImplemented  # another library's array may have one
    if name not in FUNCTIONS:
        raise _missing(f"numpy.{name}" if name != function.__name__ or hasattr(np, name) else name)
    return _call_as(f"numpy.{name}", FUNCTIONS[name], args, named, is_numpy)


def array_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[object, ...], named: dict[str, Any]) -> object:
    """Any use of a ufunc on an `ndarray`. On a plain `Array`, all but the calls that are the library's operators."""
    operands = (*inputs, *named.get("out", ()), named.get("where"))
    if any(hasattr(x, "__array_ufunc__") and not isinstance(x, _OWN_TYPES) for x in operands):
        return NotImplemented
    is_numpy = ndarray in map(type, operands)
    named = {key: value for key, value in named.items() if value is not None or key == "axis"}
    if len(named.get("out", ())) == 1:
        named["out"] = named["out"][0]
    if ufunc.signature and method == "__call__":
        return array_function(ufunc, (ndarray,) * is_numpy, inputs, named)
    if method == "reduce" and (reduction := operation_of(ufunc).reduction) and not is_numpy:
        return array_function(reduction, (), inputs, {"axis": 0} | named)
    if is_numpy and method == "__call__" and ufunc not in UFUNCS and (special := special_function(ufunc)):
        return _call_as(ufunc.__name__, special, inputs, named, is_numpy)
    if ufunc not in UFUNCS:
        raise unknown_ufunc(ufunc.__name__)
    return _call_as(f"{ufunc.__name__}.{method}", getattr(UFUNCS[ufunc], method), inputs, named, is_numpy)


def namespace(package: str = "") -> dict[str, Any]:
    """The functions of `numpy`, or of one of its packages. Kernels take each for NumPy's, if they know that one."""
    found = {name.rpartition(".")[2]: f for name, f in FUNCTIONS.items() if name.rpartition(".")[0] == package}
    module = functools.reduce(getattr, package.split("."), np) if package else np
    for name, function in found.items():
        if builtin := find_builtin(getattr(module, name, None)):
            compiles(function)(builtin.compile)
    return found


@functools.cache
def _name_of(function: Callable[..., object]) -> str:
    """Its name under `numpy`. Ufuncs have no module before NumPy 2.2."""
    return f"{getattr(function, '__module__', 'numpy')}.{function.__name__}".removeprefix("numpy.")


def _call_as(
    name: str, function: Callable[..., object], args: tuple[object, ...], named: Mapping[str, object], is_numpy: bool
) -> object:
    """Calls Shoal's version of NumPy's function `name`. Arguments that it lacks are refused under that name."""
    try:
        if is_numpy:
            return function(*args, **named)
        token = defaults.set(_kernel_defaults((*args, *named.values())))
        try:
            return _as_plain(function(*args, **named), (*args, *named.values()))
        finally:
            defaults.reset(token)
    except NotDataError as error:
        raise TypeError(str(error).replace("shoal.numpy", name)) from None
    except TypeError:
        if (mismatch := _mismatch(function, args, named)) is None:
            raise
        raise TypeError(f"on a device, {name} takes fewer arguments ({mismatch}): {ON_THE_HOST}") from None


def _mismatch(function: Callable[..., object], args: Iterable[object], named: Mapping[str, object]) -> str | None:
    """Why the arguments don't fit the function's signature, or None if they do."""
    try:
        inspect.signature(function).bind(*args, **named)
    except TypeError as error:
        return str(error)
    return None


def _kernel_defaults(arguments: tuple[object, ...]) -> Defaults:
    """32 bits, but Python's numbers and types are not narrowed beside 64-bit data."""
    kinds = tuple([x._layout.element if type(x) is Array else type(x) for x in arguments])
    if found := _known_defaults.get(kinds):
        return found
    flat = [item for x in arguments for item in (x if isinstance(x, list) and _holds_arrays(x) else [x])]
    scalars = scalars_in(flat)
    is_double = F64 in scalars or any(getattr(x, "dtype", None) is np.dtype(np.complex128) for x in flat)
    found = Defaults(is_double, INT64 if any(scalar.bits == 64 for scalar in scalars) else INT32, INT32)
    if all(isinstance(kind, Scalar) or kind in _UNTYPED for kind in kinds):
        _known_defaults[kinds] = found
    return found


def _holds_arrays(items: list[object]) -> bool:
    return any(isinstance(item, _OWN_TYPES) for item in items)


def _as_plain(result: Any, arguments: tuple[object, ...]) -> object:
    """A result for a caller that passed plain `Array`s: those again, or NumPy scalars."""
    if isinstance(result, ndarray):
        if not result._is_scalar:
            return result._array
        # An element or a reduction is read back. Arithmetic on arrays that have no axes stays on the device.
        arrays = [x for x in arguments if isinstance(x, Array)]
        stays = arrays and (not any(x.shape for x in arrays) or any(x is result._array for x in arrays))
        return result._array if stays else result._array._scalar()
    if isinstance(result, list | tuple):
        items = [_as_plain(item, arguments) for item in result]
        return getattr(result, "_make", type(result))(items)  # a named tuple has `_make`
    return result


def _missing(name: str) -> TypeError:
    return TypeError(f"Shoal has no implementation of {name}: {ON_THE_HOST}")
