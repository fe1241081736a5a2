"""Products and convolutions of 8-bit integers less their zero points, exactly, in `i32`.

Tensor cores and `dot4` multiply signed bytes, so unsigned ones are shifted by 128, and the zero points are applied
afterwards, as in gemmlowp: (a - p)(b - q) = ab - p sum(b) - q sum(a) + K pq. Those terms fuse with what follows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shoal.onnx.operators.products import as_rows
from shoal.onnx.operators.registry import Anywhere, Operand, operator
from shoal.onnx.operators.windows import window_geometry
from shoal.onnx.tensors import Tensor, along, as_array, as_tensor, indexed, is_on_host, on_device, scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import device
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.algorithms.matmul.packed import packed_matmul
from shoal.stdlib.algorithms.matmul.shapes import result_shape
from shoal.stdlib.core.broadcast_map import unchanged
from shoal.stdlib.core.hints import Shape
from shoal.stdlib.nn.convolution_dispatch import convolve
from shoal.stdlib.nn.windows import sliding

_K_STEP, _N_STEP = 16, 4  # of which `packed_matmul` needs multiples


def _signed(x: Tensor) -> Tensor:
    return (x ^ 0x80).astype(np.int8) if x.dtype == np.uint8 else x


def _padded(x: Tensor, k_axis: int) -> Tensor:
    widths = [(0, 0)] * x.ndim
    widths[k_axis] = 0, -x.shape[k_axis] % _K_STEP
    return np.pad(x, widths) if any(map(sum, widths)) else x


def _with_ones(b: Tensor) -> Tensor:
    """Columns of ones come after its own, so that the product also has the sums of the left operand's rows."""
    return np.pad(b, [(0, 0)] * (b.ndim - 1) + [(0, _N_STEP - b.shape[-1] % _N_STEP)], constant_values=1)


def _by_column(b: Tensor) -> Tensor:
    """The right operand as tensor cores and CPUs take it: transposed, so that K is contiguous."""
    return _with_ones(b).mT.copy()


def _words(b: Tensor) -> Tensor:
    """The right operand as `packed_matmul` takes it: four bytes along K in each word."""
    padded = _padded(_with_ones(b), -2)
    return padded.reshape(*b.shape[:-2], -1, 4, padded.shape[-1]).mT.copy().view(np.uint32)[..., 0]


def _column_sums(b: Tensor) -> Tensor:
    return np.sum(b, -2, np.int32).reshape(*b.shape[:-2], 1, b.shape[-1])


def filter_columns(weight: Tensor) -> Tensor:
    """The matrix with a column for each index of the first axis."""
    return weight.reshape(len(weight), math.prod(weight.shape[1:])).T


@dataclass(frozen=True)
class _Prepared:
    """A form of the right operand. Equal ones share an upload, so a weight is packed only once."""

    form: Callable[[Tensor], Tensor]
    as_matrix: Callable[[Tensor], Tensor]

    def __call__(self, b: Tensor) -> Tensor:
        return self.form(_signed(self.as_matrix(b)))


def _signed_product(a: Tensor, b: Tensor, as_matrix: Callable[[Tensor], Tensor], batch: Shape) -> Tensor:
    """`a @ _with_ones(b)`."""
    target = device()._target
    is_plain_cpu = target.kind == "cpu" and not target.is_portable  # what is portable may be exported to a GPU
    if is_plain_cpu or any(name == "i8" for name, *_ in target.tile_shapes) or 0 in (a.size, b.size):
        columns = on_device(b, _Prepared(_by_column, as_matrix))
        return as_tensor(matmul(as_array(a), as_array(columns.mT), dtype=np.int32))

    def stacked(x: Tensor) -> Array:
        array = as_array(np.broadcast_to(x, (*batch, *x.shape[-2:])).reshape(-1, *x.shape[-2:]))
        return array if array._is_contiguous and not array._layout.offset else array.copy()

    left, right = stacked(_padded(a, -1)).view(np.uint32), stacked(on_device(b, _Prepared(_words, as_matrix)))
    return as_tensor(packed_matmul(left, right)).reshape(*batch, a.shape[-2], -1)


def _signed_zero_point(zero: Tensor | None, dtype: np.dtype[np.generic]) -> Tensor | None:
    """The zero point for the operand as signed bytes, in `i32`. None if it is known to be 0."""
    shift = 128 if dtype == np.uint8 else 0
    if zero is None or (is_on_host(zero) and zero.size and np.all(zero == zero.flat[0])):
        number = (0 if zero is None else int(zero.flat[0])) - shift
        return np.array(number, np.int32) if number else None
    return on_device(zero).astype(np.int32) - shift


def integer_product(
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None,
    b_zero: Tensor | None,
    as_matrix: Callable[[Tensor], Tensor] = unchanged,
) -> Tensor:
    """`(a - a_zero) @ (as_matrix(b) - b_zero)`, for operands with at least two axes. `b` is best left on the host."""
    b_shape = as_matrix(b).shape
    shape = result_shape(a.shape, b_shape)
    if a.ndim > 2 and len(b_shape) == 2 and (a_zero is None or a_zero.size == 1):
        return integer_product(as_rows(a), b, a_zero if a_zero is None else scalar(a_zero), b_zero, as_matrix).reshape(
            shape
        )
    p, q, a = _signed_zero_point(a_zero, a.dtype), _signed_zero_point(b_zero, b.dtype), _signed(a)
    sums = _signed_product(a, b, as_matrix, shape[:-2])
    result, row_sums = sums[..., : shape[-1]], sums[..., -1:]
    if p is not None:
        result = result - p * on_device(b, _Prepared(_column_sums, as_matrix))
    if q is not None:
        result = result - q * (row_sums if p is None else row_sums - p * a.shape[-1])
    return result


def by_row(x: Tensor) -> Tensor:
    """A scale or zero point of the left operand, shaped to broadcast against it."""
    return scalar(x) if x.size == 1 else x[:, None] if x.ndim == 1 else x


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Anywhere, a_zero: Operand | None = None, b_zero: Anywhere | None = None) -> Tensor:
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    result = integer_product(left, right, None if a_zero is None else by_row(a_zero), b_zero)
    return result.reshape(result_shape(a.shape, b.shape))


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Anywhere,
    x_zero: Operand | None = None,
    weight_zero: Anywhere | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    if x.ndim != weight.ndim or x.shape[1] != weight.shape[1] * group or len(weight) % group:
        raise ValueError(f"weights of shape {weight.shape} in {group} groups don't suit an input of shape {x.shape}")
    rank, sizes, taps = x.ndim - 2, x.shape[2:], weight.shape[2:]
    steps, padding, spacings = window_geometry(sizes, taps, strides, dilations, pads, auto_pad)
    windows, x_zero = sliding(sizes, taps, steps, spacings, padding), None if x_zero is None else scalar(x_zero)
    if group > 1:  # whose sums are too short to gain from packing
        filters = on_device(weight).astype(np.int32)
        filters = filters if weight_zero is None else filters - along(0, x.ndim, on_device(weight_zero))
        centred = x.astype(np.int32) - (0 if x_zero is None else x_zero)
        return as_tensor(convolve(as_array(centred), as_array(filters), None, windows, group))
    if any(map(sum, padding)):
        inside = [slice(before, before + size) for size, (before, _) in zip(sizes, padding, strict=True)]
        whole = np.empty_like(x, shape=(*x.shape[:2], *(size + sum(m) for size, m in zip(sizes, padding, strict=True))))
        whole[...] = 0 if x_zero is None else x_zero[()]
        indexed(whole, ..., *inside)[...], x = x, whole
    spans = tuple((window.taps - 1) * window.dilation + 1 for window in windows)
    patches = sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    patches = np.moveaxis(
        indexed(patches, ..., *(slice(None, None, step) for step in (*steps, *spacings))), 1, rank + 1
    )
    rows = patches.reshape(*patches.shape[: rank + 1], math.prod(weight.shape[1:]))  # im2col
    return np.moveaxis(integer_product(rows, weight, x_zero, weight_zero, filter_columns), -1, 1)
