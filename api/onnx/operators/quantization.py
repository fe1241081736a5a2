"""Linear quantisation, in both of ONNX's forms: with integer operators, and as QDQ pairs around float ones."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from shoal.dsl.vectors import vec2
from shoal.onnx.narrow_types import is_narrow, is_narrow_integer, unpacked
from shoal.onnx.operators.arithmetic import cast_to
from shoal.onnx.operators.integer_products import by_row, conv_integer, matmul_integer
from shoal.onnx.operators.registry import Anywhere, Operand, operator
from shoal.onnx.tensors import DTYPES, Tensor, along, as_array, as_tensor, converted, scalar, sliced, widened
from shoal.stdlib.algorithms.reduce.api import transform_reduce
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.shapes import checked_axis

_MAX_EXACT_TERMS = (2**31 - 1) // 255**2  # products of bytes, less their zero points, whose sum fits in `i32`


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point for the whole tensor, for each index of an axis, or for each block, shaped to broadcast."""
    if parameter.size == 1:
        return scalar(parameter)
    axis = checked_axis(axis, x.ndim)
    if not block_size:
        return along(axis, x.ndim, parameter)
    return sliced(np.repeat(parameter, block_size, axis), axis, 0, x.shape[axis])


def _saturated(x: Tensor, zero: Tensor | None, dtype: np.dtype[Any], saturates: bool = True) -> Tensor:
    """Scaled values as `dtype`: rounded, moved by the zero point, and clipped to the type's range."""
    is_whole = not is_narrow(dtype) or is_narrow_integer(dtype)
    x = np.rint(x) if is_whole else x
    x = x if zero is None else x + zero.astype(np.float32)
    if is_whole:
        limits = ml_dtypes.iinfo(dtype)
        x = np.where(x > limits.min, x, limits.min)  # NaN too, at less cost than by `fmax`
        x = np.where(x < limits.max, x, limits.max)
    return cast_to(x, dtype, saturates)


@operator("QuantizeLinear", runs_on_host=True, takes_narrow=True)
def quantize(
    x: Tensor,
    scale: Operand,
    zero: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    working = DTYPES.get(precision, scale.dtype)
    ratio = widened(converted(x, working) / converted(_spread(scale, x, axis, block_size), working))
    if zero is None:
        return _saturated(ratio, None, DTYPES.get(output_dtype, np.dtype(np.uint8)), bool(saturate))
    return _saturated(ratio, _spread(unpacked(zero), x, axis, block_size), zero.dtype, bool(saturate))


@operator("DequantizeLinear", takes_narrow=True)
def dequantize(
    x: Tensor, scale: Operand, zero: Operand | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    """It is never folded, so that weights stay small on the device."""
    centred = converted(unpacked(x), np.float32)
    if zero is not None:
        centred = centred - converted(_spread(unpacked(zero), x, axis, block_size), np.float32)
    return converted(centred * widened(_spread(scale, x, axis, block_size)), DTYPES.get(output_dtype, scale.dtype))


def _both_signs(x: float) -> Any:
    return vec2(x, -x)


def _larger(a: Any, b: Any) -> Any:
    return vec2(max(a.x, b.x), max(a.y, b.y))


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One pass finds both ends of the range, which includes 0."""
    extremes = transform_reduce(as_array(x), _both_signs, _larger, init=vec2(0, 0), out=empty((), vec2))
    ends = as_tensor(extremes.reshape(1).view(np.float32).reshape(2))
    high, low = ends[0, ...], -ends[1, ...]
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, None, np.dtype(np.uint8))
    return _saturated(x / scale, zero, zero.dtype), scale, zero


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Operand,
    a_zero: Operand,
    b: Anywhere,
    b_scale: Operand,
    b_zero: Anywhere,
    scale: Operand,
    zero: Operand,
) -> Tensor:
    factor = (
        widened(by_row(a_scale)) * widened(scalar(b_scale) if b_scale.size == 1 else b_scale) / widened(by_row(scale))
    )
    return _saturated(matmul_integer(a, b, a_zero, b_zero).astype(np.float32) * factor, by_row(zero), zero.dtype)


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Operand,
    x_zero: Operand,
    weight: Anywhere,
    weight_scale: Operand,
    weight_zero: Anywhere,
    scale: Operand,
    zero: Operand,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    sums = conv_integer(x, weight, x_zero, weight_zero, **attributes)
    sums = sums if bias is None else sums + along(1, x.ndim, bias)
    factor = scalar(x_scale) * _spread(weight_scale, sums, 1, 0) / scalar(scale)
    return _saturated(sums.astype(np.float32) * factor, scalar(zero), zero.dtype)


def _are_bytes(*tensors: Tensor) -> bool:
    return all(tensor.dtype in (np.int8, np.uint8) for tensor in tensors)


def _is_along(scale: Tensor, weight: Tensor, axis: int, wanted: int) -> bool:
    return scale.size == 1 or (scale.ndim == 1 and axis % weight.ndim == wanted % weight.ndim)


@operator("shoal.DequantizedMatMul", takes_narrow=True)
def dequantized_matmul(
    a: Tensor, a_scale: Operand, a_zero: Operand, b: Anywhere, b_scale: Operand, b_zero: Anywhere, *, axis: int
) -> Any:
    """`MatMul` of two `DequantizeLinear`s, in integers. It declines unless the scales are constant along the sums."""
    if not (_are_bytes(a, b) and a_scale.size == 1 and b.ndim > 1 and _is_along(b_scale, b, axis, -1)):
        return NotImplemented
    if b.shape[-2] > _MAX_EXACT_TERMS:
        return NotImplemented
    sums = matmul_integer(a, b, a_zero, b_zero)
    factor = widened(scalar(a_scale)) * widened(_spread(b_scale, sums, -1, 0))
    return converted(sums.astype(np.float32) * factor, a_scale.dtype)


@operator("shoal.DequantizedConv", takes_narrow=True)
def dequantized_conv(
    x: Tensor,
    x_scale: Operand,
    x_zero: Operand,
    weight: Anywhere,
    weight_scale: Operand,
    weight_zero: Anywhere,
    bias: Tensor | None = None,
    *,
    axis: int,
    **attributes: Any,
) -> Any:
    """`Conv` of two `DequantizeLinear`s, in integers. It declines unless the scales are constant along the sums."""
    if not (_are_bytes(x, weight) and x_scale.size == 1 and _is_along(weight_scale, weight, axis, 0)):
        return NotImplemented
    if math.prod(weight.shape[1:]) > _MAX_EXACT_TERMS:
        return NotImplemented
    sums = conv_integer(x, weight, x_zero, weight_zero, **attributes)
    result = sums.astype(np.float32) * (widened(scalar(x_scale)) * widened(_spread(weight_scale, sums, 1, 0)))
    return converted(result if bias is None else result + along(1, x.ndim, widened(bias)), x_scale.dtype)
