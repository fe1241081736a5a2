"""ONNX's narrow types, which no device has: 8- and 4-bit floats, and 4- and 2-bit integers.

Only casts and quantisation take them. On the host they are `ml_dtypes`'s, and on the device a wider type holds them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, cast

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

_NAMES = (
    "FLOAT8E4M3FN",
    "FLOAT8E4M3FNUZ",
    "FLOAT8E5M2",
    "FLOAT8E5M2FNUZ",
    "FLOAT4E2M1",
    "INT4",
    "UINT4",
    "INT2",
    "UINT2",
)
NARROW_DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for name, code in TensorProto.DataType.items()
    if name in _NAMES
}
_ALL = frozenset(NARROW_DTYPES.values())


@dataclass(frozen=True)
class Narrow:
    """A tensor of a narrow type on the device."""

    values: NDArray[Any]
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def size(self) -> int:
        return self.values.size


def is_narrow(dtype: object) -> bool:
    return dtype in _ALL


def is_narrow_integer(dtype: np.dtype[Any]) -> bool:
    return is_narrow(dtype) and "int" in dtype.name


def unpacked(tensor: NDArray[Any]) -> NDArray[Any]:
    """A narrow tensor's exact values, as `i8` or `f32`. Any other tensor is left as it is."""
    given: object = tensor
    if isinstance(given, Narrow):
        return given.values
    return (
        tensor.astype(np.int8 if is_narrow_integer(tensor.dtype) else np.float32) if is_narrow(tensor.dtype) else tensor
    )


def narrowed(x: NDArray[Any], dtype: np.dtype[Any], saturates: bool) -> NDArray[Any]:
    """`x` in a narrow type. Integers wrap, and floats round to the nearest, with ties to even."""
    values = _wrapped(x, dtype) if is_narrow_integer(dtype) else _rounded(x.astype(np.float32), dtype, saturates)
    return values.astype(dtype) if isinstance(values, np.ndarray | np.generic) else cast(Any, Narrow(values, dtype))


def _wrapped(x: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    limits = ml_dtypes.iinfo(dtype)
    if x.dtype.kind not in "biu":  # ONNX leaves a float that is out of range undefined, and its reference gives 0
        x = np.where((x > limits.min - 1) & (x < limits.max + 1), x, 0)
    wrapped: NDArray[Any] = ((x.astype(np.int32) - limits.min) & (limits.max - limits.min)) + limits.min
    return wrapped.astype(np.int8)


def _rounded(x: NDArray[Any], dtype: np.dtype[Any], saturates: bool) -> NDArray[Any]:
    limits = ml_dtypes.finfo(dtype)
    highest, last_place = float(limits.max), np.maximum(np.frexp(x)[1] - 1, limits.minexp) - limits.nmant
    rounded = np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place)
    # What the type has for these: infinity, NaN or its largest number; and NaN or 0.
    infinity, nan, negative_zero = np.array([math.inf, math.nan, -0.0], np.float32).astype(dtype).astype(np.float32)
    beyond = np.copysign(np.float32(highest) if saturates else infinity, x)
    result = np.where(np.isnan(x), nan, np.where(abs(rounded) > highest, beyond, rounded))
    return result if np.signbit(negative_zero) else np.where(result == 0, 0, result)
