"""Logic functions: truth values, closeness, and tests of the elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.intrinsics import type_of
from shoal.dsl.scalars import float_info, kind_of
from shoal.dsl.types import u64
from shoal.stdlib.algorithms.reduce import numpy_api as library
from shoal.stdlib.core.hints import ArrayLike, Axes
from shoal.stdlib.numpy.functions import Out, asarray, implements, into, mapped, promoted_operands, reduced
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import FLOAT32, has_double_default
from shoal.stdlib.numpy.ufunc_loops import typed_scalar


@implements("all")
def all_(
    a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: bool = False, *, where: ArrayLike = True
) -> ndarray:
    return into(out, reduced(library.all, asarray(a, bool), axis, keepdims, where=where))


@implements("any")
def any_(
    a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: bool = False, *, where: ArrayLike = True
) -> ndarray:
    return into(out, reduced(library.any, asarray(a, bool), axis, keepdims, where=where))


@implements("array_equal")
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    x, y = asarray(a1), asarray(a2)
    return x.shape == y.shape and bool(((x == y) | (x != x) & (y != y) if equal_nan else x == y).all())


@implements("array_equiv")
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    x, y = asarray(a1), asarray(a2)
    is_broadcastable = all(
        1 in sizes or len(set(sizes)) == 1 for sizes in zip(x.shape[::-1], y.shape[::-1], strict=False)
    )
    return is_broadcastable and bool((x == y).all())


def _floats_are_close(a: float, b: float, rtol: float, atol: float, equal_nan: bool) -> object:
    is_near = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)
    return is_near | (a == b) | (equal_nan & np.isnan(a) & np.isnan(b))


def _integers_are_close(a: int, b: int, rtol: float, atol: float, equal_nan: bool) -> object:
    gap = u64(a) - u64(b) if a > b else u64(b) - u64(a)  # exact, unlike a difference of floats
    return type_of(atol)(gap) <= atol + rtol * abs(type_of(rtol)(b))


@implements("isclose")
def isclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> ndarray:
    operands: list[Any] = [x if type(x) in (float, complex) else asarray(x) for x in (a, b)]
    if any(isinstance(x, ndarray) and kind_of(x.dtype) == "V" for x in operands):
        raise TypeError(f"a and b must hold numbers, not {' and '.join(str(np.result_type(x)) for x in operands)}")
    if all(isinstance(x, ndarray) and x.dtype.kind in "biu" for x in operands):
        test: Any = _integers_are_close
        real = np.dtype(np.float64 if has_double_default(operands[0].device) else np.float32)
    else:
        test, operands = _floats_are_close, promoted_operands(a, b, FLOAT32.type(0))[:2]
        real = float_info(operands[0].dtype).dtype
    tolerances = [typed_scalar(x, real) if np.isscalar(x) else asarray(x, real) for x in (rtol, atol)]
    return mapped(test, *operands, *tolerances, np.bool_(equal_nan))


@implements("allclose")
def allclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@implements("isposinf")
def isposinf(x: ArrayLike, out: Out = None) -> ndarray:
    return into(out, asarray(x) == np.inf)


@implements("isneginf")
def isneginf(x: ArrayLike, out: Out = None) -> ndarray:
    return into(out, asarray(x) == -np.inf)


@implements("isreal")
def isreal(x: ArrayLike) -> ndarray:
    return asarray(x).imag == 0


@implements("iscomplex")
def iscomplex(x: ArrayLike) -> ndarray:
    return asarray(x).imag != 0
