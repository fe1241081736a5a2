"""Operators that make a tensor from attributes and shapes, on the host."""

from __future__ import annotations

import math

import numpy as np

from shoal.onnx.operators.registry import Ints, Known, Metadata, operator
from shoal.onnx.tensors import DTYPES, Tensor, is_float, widened


@operator("Constant", runs_on_host=True)
def constant(
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    forms = [(value, None), (sparse_value, None), (value_float, np.float32), (value_floats, np.float32)]
    for given, dtype in (*forms, (value_int, np.int64), (value_ints, np.int64)):
        if given is not None:
            return np.asarray(given, dtype)
    raise ValueError("a Constant has no value")


@operator("ConstantOfShape", runs_on_host=True)
def constant_of_shape(shape: Ints, *, value: Tensor | None = None) -> Tensor:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@operator("EyeLike", runs_on_host=True)
def eye_like(x: Metadata, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return np.eye(rows, columns, k, DTYPES.get(dtype, x.dtype))


@operator("Range", runs_on_host=True)
def range_(start: Known, limit: Known, delta: Known, *, stash_type: int = 1) -> Tensor:
    first, end, step = (widened(bound).reshape(()) for bound in (start, limit, delta))
    if not step:
        raise ValueError("a Range has a delta of 0")
    if not is_float(start):
        return np.arange(int(first), int(end), int(step)).astype(start.dtype)
    steps = np.arange(max(0, math.ceil((end - first) / step)), dtype=first.dtype)
    return np.asarray(first + steps * step).astype(start.dtype)


@operator("Shape", runs_on_host=True, takes_narrow=True)
def shape(x: Metadata, *, start: int = 0, end: int | None = None) -> Tensor:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", runs_on_host=True)
def size(x: Metadata) -> Tensor:
    return np.array(x.size, np.int64)
