"""Mathematical functions that aren't ufuncs: rounding, clipping, differences, interpolation, parts and bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from shoal.dsl.language import opaque
from shoal.dsl.scalars import float_info, kind_of
from shoal.runtime.array.arrays import Array
from shoal.stdlib.algorithms.transform.api import transform
from shoal.stdlib.collectives.merge_path import partition_point
from shoal.stdlib.core.broadcast_map import unchanged
from shoal.stdlib.core.hints import ArrayLike, Axes, DTypeLike
from shoal.stdlib.core.ordering import is_less
from shoal.stdlib.numpy.creation import arange, empty
from shoal.stdlib.numpy.functions import (
    Out,
    asarray,
    axes_of,
    flat_or_along,
    implements,
    inexact,
    into,
    mapped,
    promoted_operands,
    scalar,
    slice_along,
)
from shoal.stdlib.numpy.joining import concatenate
from shoal.stdlib.numpy.manipulation import moveaxis
from shoal.stdlib.numpy.ndarray import ndarray, store
from shoal.stdlib.numpy.padding import pad
from shoal.stdlib.numpy.promotion import default_float, result_type
from shoal.stdlib.numpy.searching import where

_Result = TypeVar("_Result")


@implements("round", "around")
def round_(a: ArrayLike, decimals: int = 0, out: Out = None) -> ndarray:
    x = asarray(a)
    if x.dtype.kind == "c":
        result = x.copy()
        result.real, result.imag = round_(x.real, decimals), round_(x.imag, decimals)
    elif x.dtype.kind in "iu" and decimals >= 0:
        result = x.copy()
    elif x.dtype.kind in "iu":
        result = round_(inexact(x), decimals).astype(x.dtype)
    else:
        scale = 10.0 ** abs(decimals)
        result = asarray(
            np.rint(x) if not decimals else np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
        )
    return into(out, result)


@implements("fix")
def fix(x: ArrayLike, out: Out = None) -> ndarray:
    return into(out, asarray(np.trunc(asarray(x))))


def _clipped(value: float, low: float, high: float) -> object:
    return np.minimum(np.maximum(value, low), high)


def clip_with(apply: Callable[..., _Result], x: object, low: object, high: object) -> _Result:
    """`clip`, where `apply(function, *operands)` promotes the operands and applies a function to each element."""
    if isinstance(x, Array) and x.dtype.kind in "iu":
        # A bound beyond the type's range limits nothing, so it needn't fit.
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    if low is None:
        return apply(unchanged, x) if high is None else apply(np.minimum, x, high)
    return apply(np.maximum, x, low) if high is None else apply(_clipped, x, low, high)


@implements("clip")
def clip(
    a: ArrayLike,
    min: Any = None,
    max: Any = None,
    out: Out = None,
    *,
    a_min: Any = None,
    a_max: Any = None,
    dtype: DTypeLike | None = None,
) -> ndarray:
    x, low, high = asarray(a), min if a_min is None else a_min, max if a_max is None else a_max
    result = clip_with(lambda function, *operands: mapped(function, *promoted_operands(*operands)), x, low, high)
    result = asarray(result, dtype)
    if out is not None:
        store(out, result, "clip")
    return result if out is None else out  # type: ignore[return-value]


def _finite(x: float, nan: float, highest: float, lowest: float) -> float:
    return nan if np.isnan(x) else x if np.isfinite(x) else highest if x > 0 else lowest


@implements("nan_to_num")
def nan_to_num(x: ArrayLike, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> ndarray:
    array = asarray(x)
    if kind_of(array.dtype) == "f":
        limit = float_info(array.dtype).max
        numbers = nan, limit if posinf is None else posinf, -limit if neginf is None else neginf
        result = mapped(_finite, array, *map(array.dtype.type, numbers))
        return result if copy else into(array, result)
    result = array.copy() if copy else array
    for part in (result.real, result.imag) if array.dtype.kind == "c" else ():
        nan_to_num(part, False, nan, posinf, neginf)
    return result


@implements("real")
def real(val: ArrayLike) -> ndarray:
    return asarray(val).real


@implements("imag")
def imag(val: ArrayLike) -> ndarray:
    return asarray(val).imag


@implements("angle")
def angle(z: ArrayLike, deg: bool = False) -> ndarray:
    x = asarray(z)
    radians = asarray(np.arctan2(x.imag if x.dtype.kind == "c" else 0, x.real))
    return radians * (180 / math.pi) if deg else radians


@implements("real_if_close")
def real_if_close(a: ArrayLike, tol: float = 100) -> ndarray:
    x = asarray(a)
    if x.dtype.kind != "c":
        return x
    return x.real if (abs(x.imag) < (tol * float(float_info(x.dtype).eps) if tol > 1 else tol)).all() else x


@implements("sinc")
def sinc(x: ArrayLike) -> ndarray:
    turned = math.pi * inexact(x)
    return where(turned == 0, 1, np.sin(turned) / turned)


@implements("diff")
def diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> ndarray:
    if n < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    x = asarray(a)
    axis = normalize_axis_index(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        parts = [asarray(part) for part in (prepend, x, append) if part is not None]
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = concatenate([part if part.ndim else part._broadcast(edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = slice_along(x, axis, slice(1, None)), slice_along(x, axis, slice(-1))
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements("ediff1d")
def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> ndarray:
    x = asarray(ary).reshape(-1)
    return concatenate([part for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None], None, dtype=x.dtype)


@implements("gradient")
def gradient(f: ArrayLike, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    y = inexact(f)
    axes = axes_of(y, axis)
    spacings = varargs * len(axes) if len(varargs) == 1 and not np.ndim(varargs[0]) else varargs or (1.0,) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient takes one spacing, or one for each of its {len(axes)} axes, not {len(varargs)}")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    slopes = tuple(_slope(y, along, spacing, edge_order) for along, spacing in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: ndarray, axis: int, spacing: Any, edge_order: int) -> ndarray:
    """The derivative of the parabola through each three points, written in the slopes of their two chords."""
    result = empty(f.shape, f.dtype)
    y, slope = moveaxis(f, axis, 0), moveaxis(result, axis, 0)
    if len(y) <= edge_order:
        raise ValueError(f"a gradient of order {edge_order} needs more than {edge_order} elements on axis {axis}")
    if np.ndim(spacing):
        if np.shape(spacing) != (len(y),):
            raise ValueError(f"axis {axis} has {len(y)} elements, but its coordinates have shape {np.shape(spacing)}")
        steps = diff(inexact(spacing)).reshape(-1, *[1] * (y.ndim - 1))
        chords = (y[1:] - y[:-1]) / steps
        slope[1:-1] = (chords[:-1] * steps[1:] + chords[1:] * steps[:-1]) / (steps[:-1] + steps[1:])
    else:
        slope[1:-1] = (y[2:] - y[:-2]) / (2.0 * spacing)
    for end, direction in ((slice(1), 1), (slice(-1, None), -1)):
        near = y[::direction]
        first, second = (steps[::direction][:1], steps[::direction][1:2]) if np.ndim(spacing) else (spacing, spacing)
        chord = (near[1:2] - near[:1]) / first
        if edge_order == 2:
            chord = chord - ((near[2:3] - near[1:2]) / second - chord) * (first / (first + second))
        slope[end] = direction * chord
    return result


@implements("trapezoid", "trapz")
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: Any = 1.0, axis: int = -1) -> ndarray:
    heights = moveaxis(y, axis, -1)
    if x is not None:
        points = asarray(x)
        dx = diff(points if points.ndim == 1 else moveaxis(points, axis, -1))
    areas: ndarray = (heights[..., 1:] + heights[..., :-1]) * dx / 2.0
    return areas.sum(-1)


@implements("unwrap")
def unwrap(p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi) -> ndarray:
    phases = moveaxis(p, axis, -1)
    result = phases.astype(result_type(phases, period))
    half, is_ambiguous = (period // 2, period % 2 == 0) if result.dtype.kind in "iu" else (period / 2, True)
    steps = diff(phases)
    wrapped = (steps + half) % period - half
    if is_ambiguous:
        wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    result[..., 1:] += where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps).cumsum(-1)
    return moveaxis(result, -1, axis)


def _interpolated(x: float, x0: float, x1: float, y0: float, y1: float) -> float:
    """As in NumPy, a value at a point is exact, and an infinite one doesn't make its neighbours NaN needlessly."""
    slope = (y1 - y0) / (x1 - x0)
    from_left, from_right = opaque(slope * (x - x0)) + y0, opaque(slope * (x - x1)) + y1
    between = from_left if not np.isnan(from_left) else y0 if y0 == y1 else from_right
    return x if np.isnan(x) else y0 if x == x0 else between


def _looked_up(x: float, points: Array, values: Array) -> float:
    """The piecewise linear function at `x`, by binary search. It is constant beyond both ends."""
    last = len(points) - 1
    if x < points[0] or x > points[last]:
        return values[last if x > points[last] else 0]  # type: ignore[no-any-return]
    low = max(partition_point(0, last + 1, lambda i: not is_less(x, points[i])) - 1, 0)
    high = min(low + 1, last)
    return _interpolated(x, points[low], points[high], values[low], values[high])


@implements("interp")
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: float | None = None
) -> ndarray:
    values = asarray(fp)
    if values.dtype.kind == "c":
        real_part, imaginary_part = (
            interp(x, xp, getattr(values, part), getattr(left, part, None), getattr(right, part, None), period)
            for part in ("real", "imag")
        )
        return real_part + imaginary_part * 1j
    at, points, values = (asarray(each, default_float()) for each in (x, xp, values))
    if points.ndim != 1 or points.shape != values.shape or not points.size:
        raise ValueError(f"xp and fp must have one axis, of one length above 0, not {points.shape} and {values.shape}")
    if period is not None:
        if period == 0:
            raise ValueError("period must not be zero")
        at, points, left, right = at % abs(period), points % abs(period), None, None
        order = points.argsort()
        points, values = pad(points[order], 1, "wrap"), pad(values[order], 1, "wrap")
        points[:1] -= abs(period)
        points[-1:] += abs(period)
    table = points._plain, values._plain
    result = scalar(transform(at._plain.reshape(-1), lambda v: _looked_up(v, *table)).reshape(at.shape))
    result = result if left is None else where(at < points[0, ...], left, result)
    return result if right is None else where(at > points[-1, ...], right, result)


def _bit_places(bitorder: str) -> ndarray:
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder must be 'big' or 'little', not {bitorder!r}")
    return arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


@implements("packbits")
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> ndarray:
    x, along = flat_or_along(a, axis)
    if x.dtype.kind not in "biu":
        raise TypeError(f"packbits takes integers or booleans, not {x.dtype}")
    bits = moveaxis(x != 0, along, -1)
    bits = pad(bits, [(0, 0)] * (x.ndim - 1) + [(0, -bits.shape[-1] % 8)])
    octets = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8) << _bit_places(bitorder)
    return moveaxis(octets.sum(-1, np.uint8), -1, along)


@implements("unpackbits")
def unpackbits(a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> ndarray:
    x, along = flat_or_along(a, axis)
    if x.dtype != np.uint8:
        raise TypeError(f"unpackbits takes uint8, not {x.dtype}")
    octets = moveaxis(x, along, -1)
    bits = (octets[..., None] >> _bit_places(bitorder) & 1).reshape(*octets.shape[:-1], 8 * octets.shape[-1])
    if count is not None and count > bits.shape[-1]:
        bits = pad(bits, [(0, 0)] * (x.ndim - 1) + [(0, count - bits.shape[-1])])
    return moveaxis(bits[..., :count], -1, along)
