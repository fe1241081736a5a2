"""Pooling. A thread reduces one window, and skips its padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from shoal.dsl.intrinsics import assume
from shoal.dsl.scalars import BOOL, I32, Scalar
from shoal.dsl.types import ValueType
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.hints import ArrayLike, Number, OutLike, Shape
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.views import Input, View, element_of
from shoal.stdlib.nn.calls import by_planes, delivered, stored
from shoal.stdlib.nn.floats import compute_type, float_element, real_number, widened
from shoal.stdlib.nn.windows import (
    Padding,
    PerAxis,
    Window,
    at_run_time,
    margins_of,
    per_axis,
    sliding,
    spatial_shape,
    steps_inside,
    with_constant_taps,
)

_State = TypeVar("_State")


class _Pooled(View):
    """A view with an element for each window."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, windows: Sequence[Window], element: ValueType) -> None:
        super().__init__((source,), (*source.shape[: -len(windows)], *(w.windows for w in windows)), element)
        self._windows = with_constant_taps(windows)

    def _fold(self, step: Callable[[_State, Shape], _State], state: _State, index: Shape, place: Shape = ()) -> _State:
        """Applies `step` at each element of the window whose spatial index begins with `place`."""
        if len(place) == len(self._windows):
            return step(state, (*index[: -len(place)], *place))
        axis = len(place) - len(self._windows)
        _, taps, start, stride, dilation = self._windows[axis]
        for t in range(taps):
            at = start + index[axis] * stride + t * dilation
            if 0 <= at < self._sources[0].shape[axis]:
                state = self._fold(step, state, index, (*place, at))
        return state


class _Maxima(_Pooled):
    """Each window's first largest element, or its last NaN; or else where that is in its plane."""

    def __init__(self, source: Input, windows: Sequence[Window], element: Scalar, gives_indices: bool) -> None:
        super().__init__(source, windows, I32 if gives_indices else element)
        self._lowest, self._gives_indices = -math.inf if element.is_float else element.lowest, gives_indices

    def _at(self, *index: int) -> Number:
        source = self._sources[0]

        def step(best: tuple[Number, int], place: Shape) -> tuple[Number, int]:
            value, flat = source[place], 0
            for axis in tuple(k - len(self._windows) for k in range(len(self._windows))):
                flat = flat * source.shape[axis] + place[axis]
            is_best = (value > best[0]) | (value != value) | (self._gives_indices and best[1] < 0)
            return (value, flat) if is_best else best

        largest, position = self._fold(step, (source.dtype(self._lowest), -1), index)
        return position if self._gives_indices else largest


class _Means(_Pooled):
    """Each window's mean. `margins` has the padding that counts towards it, if any does."""

    def __init__(
        self, source: Input, windows: Sequence[Window], margins: Sequence[Shape] | None, divisor: Number | None
    ) -> None:
        super().__init__(source, windows, element_of(source))
        self._margins, self._divisor = at_run_time(margins or [(0, 0)] * len(windows)), divisor

    def _count(self, index: Shape, axis: int) -> int:
        (_, taps, start, stride, dilation), (before, after) = self._windows[axis], self._margins[axis]
        size = before + self._sources[0].shape[axis] + after
        low, high = steps_inside(before + start + index[axis] * stride, assume(dilation, low=1), taps, size)
        return high - low

    def _at(self, *index: int) -> Any:
        source = self._sources[0]
        total = self._fold(lambda total, place: total + widened(source[place]), widened(source.dtype(0)), index)
        count = math.prod(tuple(self._count(index, -1 - k) for k in range(len(self._windows))))
        return self.dtype(total / (count if self._divisor is None else self._divisor))


def _geometry(
    source: Input,
    rank: int,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    dilation: PerAxis,
    ceil_mode: bool,
) -> tuple[tuple[Window, ...], list[Shape]]:
    sizes, taps = spatial_shape(source, rank), per_axis(kernel_size, "kernel_size", rank)
    if not all(sizes):
        raise ValueError(f"input has shape {source.shape}, which leaves nothing to pool")
    strides = taps if stride is None or not np.size(stride) else per_axis(stride, "stride", rank)
    geometry = sizes, taps, strides, per_axis(dilation, "dilation", rank)
    margins = margins_of(padding, *geometry)
    return sliding(*geometry, margins, bool(ceil_mode)), margins


def max_pool(
    rank: int,
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    out: OutLike | None = None,
) -> Any:
    """`max_pool2d`, for `rank` spatial axes."""
    call = LibraryCall({"input": input}, out)
    if not isinstance(element := element_of(call.inputs[0]), Scalar) or element is BOOL:
        raise TypeError(f"input must hold floats or integers, not {element}")
    if return_indices and out is not None:
        raise TypeError("return_indices=True gives two new arrays, and takes no out=")
    source = stored(call, call.inputs[0])
    windows, _ = _geometry(source, rank, kernel_size, stride, padding, dilation, ceil_mode)

    def pooled(gives_indices: bool) -> Any:
        return delivered(call, by_planes(source, rank, lambda x: _Maxima(x, windows, element, gives_indices)), out)

    return (pooled(False), pooled(True)) if return_indices else pooled(False)


def avg_pool(
    rank: int,
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    out: OutLike | None = None,
    dilation: PerAxis = 1,
) -> Any:
    """`avg_pool2d`, for `rank` spatial axes."""
    call = LibraryCall({"input": input}, out)
    compute, source = compute_type(float_element(call.inputs[0], "input")), stored(call, call.inputs[0])
    if divisor_override == 0:
        raise ValueError("divisor_override must not be 0")
    divisor = None if divisor_override is None else real_number(divisor_override, "divisor_override", compute)
    windows, margins = _geometry(source, rank, kernel_size, stride, padding, dilation, ceil_mode)
    counted = margins if count_include_pad else None
    return delivered(call, by_planes(source, rank, lambda x: _Means(x, windows, counted, divisor)), out)


@cached_call
def max_pool2d(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: OutLike | None = None,
) -> Any:
    """The largest element of each window over the last two axes, and with `return_indices` its place in its plane."""
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, out)


@cached_call
def avg_pool2d(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: OutLike | None = None,
) -> Any:
    """The mean of each window over the last two axes."""
    return avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, out)
