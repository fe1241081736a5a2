"""Pooling, for any number of spatial axes."""

from __future__ import annotations

import math

import numpy as np

from shoal.dsl.diagnostics import UnsupportedError
from shoal.onnx.operators.reductions import average, largest, total
from shoal.onnx.operators.registry import Ints, operator
from shoal.onnx.operators.windows import window_geometry
from shoal.onnx.tensors import Tensor, as_array, as_tensor, on_device
from shoal.stdlib.nn.pooling import avg_pool, max_pool
from shoal.stdlib.nn.windows import sliding


@operator("MaxPool")
def maxima(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    geometry = window_geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    found = max_pool(x.ndim - 2, as_array(x), kernel_shape, *geometry, bool(ceil_mode), outputs > 1)
    if outputs == 1:
        return (found,)
    sizes, in_plane = x.shape[2:], as_tensor(found[1])
    if storage_order:
        column_major = np.arange(math.prod(sizes)).reshape(sizes[::-1]).T.reshape(-1)
        in_plane = np.take(on_device(column_major), in_plane)
    planes = np.arange(len(x) * x.shape[1]).reshape(*x.shape[:2], *(1,) * len(sizes))
    return found[0], in_plane + on_device(planes * math.prod(sizes))


@operator("AveragePool")
def means(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    steps, padding, spacings = window_geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    geometry = x.shape[2:], tuple(kernel_shape), steps, spacings, padding
    if count_include_pad and max(spacings) > 1 and sliding(*geometry, bool(ceil_mode)) != sliding(*geometry):
        raise UnsupportedError(
            "AveragePool has count_include_pad, and a dilated window that ceil_mode lets overhang: "
            "ONNX's reference and onnxruntime disagree on its divisor"
        )
    flags = bool(ceil_mode), bool(count_include_pad)
    return as_tensor(avg_pool(x.ndim - 2, as_array(x), kernel_shape, steps, padding, *flags, dilation=spacings))


@operator("LpPool", since=2, widens=True)
def norms(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    p: int = 2,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    steps, padding, spacings = window_geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    powers = as_array(abs(x) ** p)
    sums = avg_pool(x.ndim - 2, powers, kernel_shape, steps, padding, bool(ceil_mode), True, 1, dilation=spacings)
    return as_tensor(sums) ** (1 / p)


@operator("GlobalAveragePool", widens=True)
def global_mean(x: Tensor) -> Tensor:
    return average(x, tuple(range(2, x.ndim)))


@operator("GlobalMaxPool")
def global_maximum(x: Tensor) -> Tensor:
    return largest(x, tuple(range(2, x.ndim)))


@operator("GlobalLpPool", since=2, widens=True)
def global_norm(x: Tensor, *, p: int = 2) -> Tensor:
    return total(abs(x) ** p, tuple(range(2, x.ndim))) ** (1 / p)


@operator("MaxUnpool")
def unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    steps, padding, _ = window_geometry(x.shape[2:], kernel_shape, strides, None, pads)
    sizes = [(n - 1) * s + k - sum(m) for n, s, k, m in zip(x.shape[2:], steps, kernel_shape, padding, strict=True)]
    shape = output_shape or [*x.shape[:2], *sizes]
    flat = np.zeros_like(x, shape=math.prod(shape))
    flat[indices.reshape(-1)] = x.reshape(-1)
    return flat.reshape(shape)
