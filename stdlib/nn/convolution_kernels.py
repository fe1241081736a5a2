"""The two ways in which kernels read a convolution's input: as the matrix of its patches, or window by window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import mulhi
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import i32, public_type, u32
from shoal.runtime.array.arrays import Array
from shoal.stdlib.algorithms.matmul.indexing import Cursor, ImplicitOperand, unravel, unsigned_divmod
from shoal.stdlib.collectives.mma.layouts import accumulator_type
from shoal.stdlib.core.hints import Number, Shape
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.views import View, element_of
from shoal.stdlib.nn.windows import Window, at_run_time, steps_inside, with_constant_taps

_Reciprocal: TypeAlias = tuple[Any, Any]


def _ravel(first: int, index: Sequence[int], sizes: Sequence[int]) -> int:
    return first if len(index) == 0 else _ravel(first * sizes[0] + index[0], index[1:], sizes[1:])


def _reciprocal(divisor: int) -> _Reciprocal:
    """The multiplier and shift that divide any number below 2**31, after Granlund and Montgomery."""
    shift = (divisor - 1).bit_length()
    return np.uint32(ceil_div(1 << 31 + shift, divisor)), np.uint32(shift)


def _unravel_by(number: int, sizes: Sequence[int], reciprocals: Sequence[_Reciprocal]) -> tuple[int, ...]:
    """`unravel` without divisions, for an inner loop."""
    if len(sizes) == 0:
        return (number,)
    multiplier, shift = reciprocals[-1]
    rest = i32(mulhi(u32(number) << 1, multiplier) >> (shift & 31))
    return (*_unravel_by(rest, sizes[:-1], reciprocals[:-1]), number - rest * sizes[-1])


def _is_inside(index: Sequence[int], sizes: Sequence[int]) -> bool:
    return True if len(index) == 0 else (u32(index[0]) < u32(sizes[0])) & _is_inside(index[1:], sizes[1:])


class Patches(ImplicitOperand):
    """The im2col matrix of each image and group: a row for each channel and tap, and a column for each window.

    If the shape has only one image, the columns run on through all of them. `x` is contiguous.
    """

    def __init__(self, x: Array, windows: Sequence[Window], shape: Shape) -> None:
        super().__init__((x.reshape(-1),), shape, element_of(x))
        self._channels, self._sizes = at_run_time((x.shape[1] // shape[1], x.shape[2:]))
        self._windows, self._taps, self._starts, self._strides, self._dilations = at_run_time(
            [*zip(*windows, strict=True)]
        )
        self._reciprocals = tuple(_reciprocal(window.taps) for window in windows)

    def _row(self, row: int) -> Cursor:
        """A tap's distance from the start of its window: in the flat input, and then along each spatial axis."""
        channel, *tap = _unravel_by(row, self._taps, self._reciprocals)
        index = tuple(tap[k] * self._dilations[k] for k in range(len(tap)))
        return _ravel(channel, index, self._sizes), *index

    def locate(self, batch: Sequence[int], column: int) -> Cursor:
        """Where a window starts: in the flat input, and then along each spatial axis."""
        (image, group), (further, *window) = batch, unravel(column, self._windows)
        index = tuple(self._starts[k] + window[k] * self._strides[k] for k in range(len(window)))
        return _ravel(((image + further) * self.shape[1] + group) * self._channels, index, self._sizes), *index

    def gather(self, row: int, cursor: Cursor) -> Number:
        x, tap = self._sources[0], self._row(row)
        flat, *place = tuple(cursor[k] + tap[k] for k in range(len(tap)))
        value: Number = x[flat] if _is_inside(place, self._sizes) else x.dtype(0)
        return value

    def pack(self, panel: Array, batch: Sequence[int], corner: tuple[int, int], shape: tuple[int, int]) -> None:
        """Neighbouring windows along the last axis give each row a run of the input, which a CPU copies whole."""
        x, stride, length = self._sources[0], assume(self._strides[-1], low=1), self._windows[-1]
        taps, done = assume(self._taps[-1], low=1), 0
        for i in range(shape[0]):
            for j in range(shape[1]):
                panel[i, j] = 0
        while done < shape[1]:
            start, *first = self.locate(batch, corner[1] + done)
            count = min(shape[1] - done, length - unsigned_divmod(corner[1] + done, length)[1])
            for own in range(min(taps, shape[0])):  # rows that lie `taps` apart are cut off at the same columns
                low, high = steps_inside(first[-1] + self._row(corner[0] + own)[-1], stride, count, self._sizes[-1])
                for i in range(own, shape[0], taps):
                    offset, *tap = self._row(corner[0] + i)
                    if _is_inside(tuple(first[k] + tap[k] for k in range(len(tap) - 1)), self._sizes):
                        if stride == 1:
                            for j in range(low, high):
                                panel[i, done + j] = panel.dtype(x[start + offset + j])
                        else:
                            for j in range(low, high):
                                panel[i, done + j] = panel.dtype(x[start + offset + j * stride])
            done += count


class DirectConvolution(View):
    """Each result, summed by its own thread. It suits groups with too few filters to fill a tile, as when depthwise.

    Its first axis counts the planes of all images and filters.
    """

    _is_aligned_with_sources = False

    def __init__(
        self, x: Array, weight: Array, bias: Array | None, windows: Sequence[Window], shape: Shape, element: Scalar
    ) -> None:
        super().__init__((x, weight) if bias is None else (x, weight, bias), shape, element)
        self._windows, self._sum_type = with_constant_taps(windows), public_type(accumulator_type(element))
        (self._filters,) = at_run_time([len(weight) * weight.shape[1] // x.shape[1]])  # in a group

    def _at(self, *index: int) -> Number:
        (plane, *window), channels = index, self._sources[1].shape[1]
        image, own = unsigned_divmod(plane, len(self._sources[1]))
        first = unsigned_divmod(own, self._filters)[0] * channels
        total: Number = self._sum_type(self._sources[2][own] if len(self._sources) > 2 else 0)
        for channel in range(channels):
            total = self._add_taps(total, (image, first + channel), (own, channel), window)
        result: Number = self.dtype(total)
        return result

    def _add_taps(self, total: Number, place: Shape, tap: Shape, window: Sequence[int]) -> Number:
        """Adds the products whose indices in the input and the weights begin with `place` and `tap`."""
        x, weight, axis = self._sources[0], self._sources[1], len(place) - 2
        if axis == len(window):
            value = x[place] if _is_inside(place[2:], x.shape[2:]) else x.dtype(0)
            total += self._sum_type(value) * self._sum_type(weight[tap])
        else:
            _, taps, start, stride, dilation = self._windows[axis]
            for t in range(taps):
                total = self._add_taps(total, (*place, start + window[axis] * stride + t * dilation), (*tap, t), window)
        return total
