"""The operators of the domain `com.microsoft` that onnxruntime's quantiser writes. Most wrap a float one in QDQ."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.onnx.operators import activations, pooling
from shoal.onnx.operators.integer_products import filter_columns, integer_product
from shoal.onnx.operators.quantization import dequantize, quantize
from shoal.onnx.operators.registry import Anywhere, Operand, operator
from shoal.onnx.tensors import Tensor, scalar

operator("com.microsoft.QuantizeLinear", takes_narrow=True)(quantize)
operator("com.microsoft.DequantizeLinear", takes_narrow=True)(dequantize)


def _requantized(result: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return quantize(result, scale, np.zeros((), like.dtype) if zero is None else zero)


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return (activations.softmax if opset >= 13 else activations.flat_softmax)(x, axis=axis)


def _register_unary(name: str, function: Callable[..., Tensor]) -> None:
    @operator(f"com.microsoft.QLinear{name}")
    def apply(
        x: Tensor,
        x_scale: Operand,
        x_zero: Operand | None,
        scale: Operand,
        zero: Operand | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Tensor:
        real = dequantize(np.moveaxis(x, -1, 1) if channels_last else x, x_scale, x_zero)
        result = _requantized(function(real, **attributes), scale, zero, x)
        return np.moveaxis(result, 1, -1) if channels_last else result


def _register_binary(name: str, ufunc: np.ufunc) -> None:
    @operator(f"com.microsoft.QLinear{name}")
    def apply(
        a: Tensor,
        a_scale: Operand,
        a_zero: Operand | None,
        b: Tensor,
        b_scale: Operand,
        b_zero: Operand | None,
        scale: Operand,
        zero: Operand | None = None,
    ) -> Tensor:
        return _requantized(ufunc(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), scale, zero, a)


_register_unary("AveragePool", pooling.means)
_register_unary("GlobalAveragePool", pooling.global_mean)
_register_unary("LeakyRelu", activations.leaky_relu)
_register_unary("Sigmoid", activations.sigmoid)
_register_unary("Softmax", _softmax)
_register_binary("Add", np.add)
_register_binary("Mul", np.multiply)


@operator("com.microsoft.QLinearConcat")
def concat(scale: Operand, zero: Operand, *triples: Operand, axis: int) -> Tensor:
    """Each part comes with its scale and its zero point."""
    parts = [quantize(dequantize(*triples[k : k + 3]), scale, zero) for k in range(0, len(triples), 3)]
    return np.concatenate(parts, axis)


@operator("com.microsoft.QGemm")
def gemm(
    a: Tensor,
    a_scale: Operand,
    a_zero: Operand,
    b: Anywhere,
    b_scale: Operand,
    b_zero: Anywhere,
    bias: Tensor | None = None,
    scale: Operand | None = None,
    zero: Operand | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """Without a `scale`, the result is left as floats."""
    operands = a.T if transA else a, b, scalar(a_zero), b_zero
    sums = integer_product(*operands, filter_columns) if transB else integer_product(*operands)
    result = (sums if bias is None else sums + bias).astype(np.float32) * (alpha * a_scale * b_scale)
    return result if scale is None else _requantized(result, scale, zero, a)
