"""Elementwise arithmetic, logic and casts. On the device they are deferred, and so fuse."""

from __future__ import annotations

import functools
import math

import numpy as np

from shoal.dsl.diagnostics import UnsupportedError
from shoal.onnx.narrow_types import is_narrow, narrowed, unpacked
from shoal.onnx.operators.registry import Metadata, Operand, chosen, operator
from shoal.onnx.tensors import (
    DTYPES,
    DType,
    Tensor,
    as_floats,
    converted,
    elementwise,
    is_float,
    is_on_host,
    require_dtype,
)

_UNARY = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "IsNaN": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_BINARY = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Sum": np.add,
    "Xor": np.logical_xor,
}


def _register_ufunc(op_type: str, ufunc: np.ufunc) -> None:
    @operator(op_type, runs_on_host=True, widens=ufunc.nin == 1)
    def apply(*operands: Operand) -> Tensor:
        result: Tensor = ufunc(*operands) if ufunc.nin == 1 else functools.reduce(ufunc, operands)
        return result


for _op_type, _ufunc in (_UNARY | _BINARY).items():
    _register_ufunc(_op_type, _ufunc)


@operator("Mean", runs_on_host=True, widens=True)
def mean(*operands: Operand) -> Tensor:
    return functools.reduce(np.add, operands) / len(operands)


@operator("Div", runs_on_host=True)
def divide(a: Operand, b: Operand) -> Tensor:
    """Integers round towards zero."""
    quotient: Tensor = a / b if is_float(a) else (a - np.fmod(a, b)) // b
    return quotient


@operator("Mod", runs_on_host=True, widens=True)
def modulo(a: Operand, b: Operand, *, fmod: int = 0) -> Tensor:
    remainder: Tensor = np.fmod(a, b) if fmod else np.remainder(a, b)
    return remainder


@operator("Pow", runs_on_host=True, widens=True)
def power(base: Operand, exponent: Operand) -> Tensor:
    result: Tensor
    if is_float(base):
        is_small_whole = is_on_host(exponent) and not exponent.ndim and exponent in (1, 2, 3, 4)
        result = base ** (int(exponent) if is_small_whole else converted(exponent, base.dtype))
        return result
    whole = converted(exponent, base.dtype)
    real = np.float64 if exponent.dtype == np.float64 else np.float32
    inexact = converted(converted(base, real) ** converted(exponent, real), base.dtype)
    is_exact = (exponent >= 0) & (np.floor(exponent) == exponent) if is_float(exponent) else exponent >= 0
    return np.where(is_exact, base ** np.maximum(whole, 0), inexact)


@operator("BitShift", runs_on_host=True)
def shift(x: Operand, count: Operand, *, direction: str) -> Tensor:
    shifted: Tensor = x << count if chosen("direction", direction, "LEFT", "RIGHT") == "LEFT" else x >> count
    return shifted


@operator("Erf", widens=True)
def erf(x: Tensor) -> Tensor:
    return elementwise(math.erf, as_floats(x))


@operator("IsInf", runs_on_host=True, widens=True)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    found: Tensor = ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))
    return found


@operator("Clip", runs_on_host=True)
def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@operator("Where", runs_on_host=True)
def where(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    if is_on_host(condition):
        return np.where(condition, x, y)
    return elementwise(_choose, condition, x, y)


def _choose(condition: bool, x: float, y: float) -> float:
    return x if condition else y


def cast_to(x: Tensor, dtype: DType, saturates: bool) -> Tensor:
    if not is_on_host(x):
        require_dtype(dtype)
    return narrowed(unpacked(x), dtype, saturates) if is_narrow(dtype) else converted(unpacked(x), dtype)


@operator("Cast", since=6, runs_on_host=True, takes_narrow=True)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`round_mode` is only for FLOAT8E8M0, which isn't supported."""
    return cast_to(x, DTYPES[to], bool(saturate))


@operator("CastLike", runs_on_host=True, takes_narrow=True)
def cast_like(x: Tensor, target: Metadata, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(x, target.dtype, bool(saturate))


@operator("BitCast", runs_on_host=True)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    if is_narrow(DTYPES[to]):
        raise UnsupportedError(f"BitCast to {DTYPES[to]} isn't supported")
    if DTYPES[to].itemsize != x.itemsize:
        raise ValueError(f"{x.dtype} and {DTYPES[to]} have different sizes")
    return x.view(DTYPES[to])
