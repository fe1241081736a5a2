"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import type_of
from shoal.onnx.operators.registry import Operand, operator
from shoal.onnx.tensors import Tensor, as_array, as_tensor, converted, is_float
from shoal.runtime.array.arrays import Array
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.core.hints import Number
from shoal.stdlib.nn.activations import ACTIVATIONS


@operator("MatMul")
def product(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim == b.ndim == 1:  # whose product the library would read back
        return product(a[None], b).reshape(())
    if a.ndim > 2 and b.ndim == 2:  # one tall matrix fills its tiles better than a batch of short ones
        return product(as_rows(a), b).reshape(*a.shape[:-1], b.shape[1])
    return as_tensor(matmul(as_array(a), as_array(b)))


def as_rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@operator("Gemm", since=7, widens=True)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    result = _scaled(product(a.mT if transA and a.ndim > 1 else a, b.T if transB else b), alpha)
    return converted(result if c is None or not beta else result + _scaled(c, beta), a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if is_float(x) else x * int(factor) if factor.is_integer() else x.astype(np.float32) * factor


@operator("shoal.Linear")
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, residual: Tensor | None = None, *, activation: str = ""
) -> Tensor:
    """`activation(x @ weight + bias) + residual` for a matrix `weight`, with all the rest in the product's epilogue."""
    shape = (*x.shape[:-1], weight.shape[1])
    if residual is not None and residual.shape != shape:
        broadcast: Tensor = linear(x, weight, bias, activation=activation) + residual
        return broadcast
    if bias is None and residual is None and not activation:
        return product(x, weight)
    addends = None if bias is None else as_array(bias), None if residual is None else as_array(as_rows(residual))
    epilogue = _epilogue(*addends, ACTIVATIONS.get(activation), x.dtype.type)
    return as_tensor(matmul(as_array(as_rows(x)), as_array(weight), epilogue=epilogue)).reshape(shape)


def _epilogue(
    bias: Array | None, residual: Array | None, activate: Callable[[Number], Number] | None, result: type
) -> Callable[..., Number]:
    def epilogue(total: Number, row: int, column: int) -> Any:
        if bias is not None:
            total += type_of(total)(bias[column])
        if activate is not None:
            total = activate(total)
        if residual is not None:
            total += type_of(total)(residual[row, column])
        return result(total)

    return epilogue


@operator("Einsum", widens=True)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return converted(np.einsum(equation.replace(" ", ""), *operands), operands[0].dtype)


@operator("Det", widens=True)
def determinant(x: Tensor) -> Tensor:
    found: Tensor = np.linalg.det(x)
    return found
