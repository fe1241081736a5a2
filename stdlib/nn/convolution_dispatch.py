"""Convolution and its two adjoints, on checked arrays with a batch and any number of spatial axes.

All three are one product, of each group's filters with its `Patches`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import cast

from shoal.dsl.scalars import Scalar
from shoal.dsl.types import public_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.algorithms.matmul.implicit import implicit_matmul
from shoal.stdlib.algorithms.matmul.shapes import common_type
from shoal.stdlib.core.broadcast_map import materialised
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import Number, Shape
from shoal.stdlib.core.views import element_of
from shoal.stdlib.nn.convolution_kernels import DirectConvolution, Patches
from shoal.stdlib.nn.windows import Window

_MAX_DIRECT_FILTERS = 4  # in a group
_MAX_DIRECT_TERMS = 1 << 10  # longer sums are worth splitting among groups of threads
# An image with no more windows fills its tiles badly, so the batch makes one matrix, at the price of a transposition.
_MAX_JOINED_WINDOWS = 1 << 10
_MAX_JOINED_POINTS = 1 << 8  # the same for pointwise filters, whose input is otherwise a matrix as it stands
_MAX_STORED_COLUMNS = 8  # so few patches are stored, for `matmul`'s skinny kernel


def _result_element(x: Array, weight: Array) -> Scalar:
    return common_type(element_of(x), element_of(weight))


def _contiguous(x: Array) -> Array:
    return x if x._is_contiguous else x.copy()


def _swapped(x: Array, first: int, second: int) -> Array:
    """A view with two axes exchanged."""
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return x.transpose(*order)


def _fill_with_bias(out: Array, bias: Array | None) -> None:
    out[...] = 0 if bias is None else bias.reshape(-1, *(1,) * (out.ndim - 2))


def _bias_epilogue(bias: Array, element: Scalar) -> Callable[..., Number]:
    result = public_type(element)
    return lambda total, image, group, own: result(total + total.dtype(bias[group, own]))


@library_call
def convolve(x: Array, weight: Array, bias: Array | None, windows: Sequence[Window], groups: int) -> Array:
    """The convolution, as a new array. `weight` has the axes (filter, channel in its group, *taps)."""
    element, counts = _result_element(x, weight), tuple(window.windows for window in windows)
    shape = (len(x), len(weight), *counts)
    if not (x.size and weight.size and all(counts)):
        out = empty(shape, element, device=x.device)
        _fill_with_bias(out, bias)
        return out
    filters, terms, columns = len(weight) // groups, weight.size // len(weight), math.prod(counts)
    if filters <= _MAX_DIRECT_FILTERS and terms <= _MAX_DIRECT_TERMS and x.device._target.kind != "cpu":
        planes = DirectConvolution(x, weight, bias, windows, (len(x) * len(weight), *counts), element)
        return materialised(planes, x.device).reshape(shape)

    x, matrices = _contiguous(x), _contiguous(weight).reshape(1, groups, filters, terms)
    is_pointwise = counts == x.shape[2:] and all((w.taps, w.start, w.stride) == (1, 0, 1) for w in windows)
    images = 1 if columns <= (_MAX_JOINED_POINTS if is_pointwise else _MAX_JOINED_WINDOWS) else len(x)
    patches = Patches(x, windows, (images, groups, terms, columns * len(x) // images))
    product = empty((images, groups, filters, patches.shape[-1]), element, device=x.device)
    add_bias = None if bias is None else _bias_epilogue(bias.reshape(groups, filters), element)
    is_stored = is_pointwise and images == len(x)
    if is_stored or patches.shape[-1] <= _MAX_STORED_COLUMNS:
        stored = x.reshape(patches.shape) if is_stored else materialised(patches, x.device)
        matmul(matrices, stored, product, epilogue=add_bias and (lambda t, i, g, f, column: add_bias(t, i, g, f)))
    else:
        implicit_matmul(matrices, patches, product, element, add_bias)
    if images == len(x):
        return product.reshape(shape)
    return _swapped(product.reshape(len(weight), len(x), *counts), 0, 1).copy()


def _phases(size: int, window: Window) -> list[tuple[slice, slice, Window]]:
    """For each remainder by the stride: those results, the taps that reach them, and how these slide over the input."""
    common = math.gcd(window.stride, window.dilation)
    period, phases = window.stride // common, []
    for tap in range(min(period, window.taps)):
        shift, phase = divmod(window.start + tap * window.dilation, window.stride)
        results, taps = len(range(phase, size, window.stride)), len(range(tap, window.taps, period))
        if results:
            sliding = Window(results, taps, -shift, 1, -window.dilation // common)
            phases.append((slice(phase, None, window.stride), slice(tap, None, period), sliding))
    return phases


@library_call
def convolve_transposed(
    x: Array, weight: Array, bias: Array | None, windows: Sequence[Window], groups: int, sizes: Shape
) -> Array:
    """The adjoint of `convolve` in its input, whose spatial axes have `sizes`.

    It is a sub-pixel convolution: one for each phase of the stride, so that no zeros are multiplied.
    """
    channels, filters, taps = len(weight) // groups, weight.shape[1], weight.shape[2:]
    out = empty((len(x), groups * filters, *sizes), _result_element(x, weight), device=x.device)
    phases = [_phases(size, window) for size, window in zip(sizes, windows, strict=True)]
    if any(len(own) < min(size, w.stride) for own, size, w in zip(phases, sizes, windows, strict=True)):
        _fill_with_bias(out, bias)  # for the results that no tap reaches
    x, by_filter = _contiguous(x), _swapped(weight.reshape(groups, channels, filters, *taps), 1, 2)
    for phase in itertools.product(*phases):
        results, own_taps, own_windows = zip(*phase, strict=True)
        part = cast("Array", by_filter[(..., *own_taps)])
        part = part.copy().reshape(groups * filters, *part.shape[2:])
        out[(..., *results)] = convolve(x, part, bias, own_windows, groups)
    return out


def weight_gradient(x: Array, adjoint: Array, windows: Sequence[Window], groups: int) -> Array:
    """The adjoint of `convolve` in its weights: a convolution in which images and channels change places."""
    channels, sizes = x.shape[1] // groups, x.shape[2:]
    images = _swapped(x.reshape(len(x), groups, channels, *sizes), 0, 2).reshape(channels, groups * len(x), *sizes)
    exchanged = [Window(w.taps, w.windows, w.start, w.dilation, w.stride) for w in windows]
    return _swapped(convolve(images, _swapped(adjoint, 0, 1), None, exchanged, groups), 0, 1)
