"""The norms that scale each channel of `(batch, channel, ...)`. That step is deferred, and fuses with what follows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import type_of
from shoal.dsl.scalars import Scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.elementwise.array_operators import operate
from shoal.stdlib.algorithms.reduce.numpy_api import mean
from shoal.stdlib.core.composite_calls import composite_call
from shoal.stdlib.core.hints import ArrayLike, Number, OutLike
from shoal.stdlib.core.shapes import checked_length
from shoal.stdlib.core.views import converted
from shoal.stdlib.nn.calls import delivered, float_arrays
from shoal.stdlib.nn.floats import compute_type, float_element, real_number
from shoal.stdlib.nn.norm_api import layer_norm


def _standardised(x: Number, centre: Number, variance: Number, eps: Number) -> Any:
    compute = type_of(eps)
    return (compute(x) - compute(centre)) * (1 / math.sqrt(compute(variance) + eps))


def _by_channel(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The operands other than the input, shaped to broadcast against it."""
    x = arrays["input"]
    if x.ndim < 2:
        raise ValueError(f"input has shape {x.shape}, but needs the axes (batch, channel, ...)")
    vectors = {name: array for name, array in arrays.items() if name != "input"}
    for name, vector in vectors.items():
        if vector.shape != x.shape[1:2]:
            raise ValueError(f"{name} has shape {vector.shape}, but input of shape {x.shape} needs {x.shape[1:2]}")
    return {name: vector[(..., *(None,) * (x.ndim - 2))] for name, vector in vectors.items()}


def _affine(x: Array, vectors: Mapping[str, Array], element: Scalar) -> Array:
    if "weight" in vectors:
        x = x * vectors["weight"]
    if "bias" in vectors:
        x = x + vectors["bias"]
    return x.astype(element, copy=False)


def _update(running: Any, found: Array, momentum: float) -> None:
    if not isinstance(running, Array | np.ndarray):
        raise TypeError(f"training=True updates the running statistics, so they can't be a {type(running).__name__}")
    latest = found.reshape(-1)
    running[...] = running * (1 - momentum) + (latest if isinstance(running, Array) else latest.numpy()) * momentum


@library_call
@composite_call
def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    out: OutLike | None = None,
) -> Any:
    """`(input - running_mean) / sqrt(running_var + eps) * weight + bias`, for each channel.

    With `training` it takes the batch's own statistics, and moves the running ones, if any, towards those.
    """
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("batch_norm needs both running_mean and running_var, or with training=True neither")
    statistics = {"running_mean": running_mean, "running_var": running_var}
    call, arrays = float_arrays({"input": input, "weight": weight, "bias": bias} | statistics, out)
    x, vectors = arrays["input"], _by_channel(arrays)
    element = float_element(x, "input")
    compute = compute_type(element)
    if not x.size:
        return delivered(call, x.copy(), out)
    if training:
        count, axes, wide = x.size // x.shape[1], (0, *range(2, x.ndim)), x.astype(compute, copy=False)
        if count == 1:
            raise ValueError(f"training needs more than one value for each channel, but input has shape {x.shape}")
        centre = mean(wide, axes, keepdims=True)
        variance = mean((wide - centre) ** 2, axes, keepdims=True)
        if running_mean is not None:
            _update(running_mean, centre, float(momentum))
            _update(running_var, variance * (count / (count - 1)), float(momentum))
    else:
        centre, variance = vectors["running_mean"], vectors["running_var"]
    standard = operate(_standardised, x, centre, variance, real_number(eps, "eps", compute))
    return delivered(call, _affine(standard, vectors, element), out)


@library_call
@composite_call
def group_norm(
    input: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    out: OutLike | None = None,
) -> Any:
    """Mean 0 and variance 1 over each group of neighbouring channels of each image, then `weight` and `bias`."""
    call, arrays = float_arrays({"input": input, "weight": weight, "bias": bias}, out)
    x, vectors = arrays["input"], _by_channel(arrays)
    if not checked_length(num_groups, "num_groups") or x.shape[1] % num_groups:
        raise ValueError(f"num_groups is {num_groups}, which doesn't divide the {x.shape[1]} channels of input")
    element = float_element(x, "input")
    rows = x.reshape(len(x) * num_groups, math.prod(x.shape[1:]) // num_groups)
    standard = layer_norm(converted(rows, compute_type(element)), eps=eps).reshape(x.shape)
    return delivered(call, _affine(standard, vectors, element), out)
