"""Convolutions, for any number of spatial axes."""

from __future__ import annotations

import itertools
import math

import numpy as np

from shoal.onnx.operators.registry import Ints, operator
from shoal.onnx.operators.windows import window_geometry
from shoal.onnx.tensors import Tensor, as_array, as_tensor, indexed
from shoal.stdlib.nn.convolution_api import convolution
from shoal.stdlib.nn.convolution_dispatch import convolve_transposed
from shoal.stdlib.nn.windows import Window, sliding


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    rank = x.ndim - 2
    steps, padding, spacings = window_geometry(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    offsets = None if bias is None else as_array(bias)
    return as_tensor(convolution(rank, as_array(x), as_array(weight), offsets, steps, padding, spacings, group))


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    if x.ndim != weight.ndim or x.shape[1] != len(weight) or group < 1 or len(weight) % group:
        raise ValueError(f"weights of shape {weight.shape} in {group} groups don't suit an input of shape {x.shape}")
    if bias is not None and bias.shape != (weight.shape[1] * group,):
        raise ValueError(f"a bias of shape {bias.shape} doesn't suit weights of shape {weight.shape}")
    rank, counts, taps = x.ndim - 2, x.shape[2:], weight.shape[2:]
    steps, padding, spacings = window_geometry(counts, taps, strides, dilations, pads, auto_pad)
    windows, sizes = [], []
    for k, extra in enumerate(output_padding or [0] * rank):
        whole = (counts[k] - 1) * steps[k] + (taps[k] - 1) * spacings[k] + 1 + extra
        before, size = padding[k][0], whole - sum(padding[k])
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[k - rank] if output_shape else counts[k] * steps[k]
            excess = max(0, whole - size)
            before = excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2
        windows.append(Window(counts[k], taps[k], -before, steps[k], spacings[k]))
        sizes.append(size)
    offsets = None if bias is None else as_array(bias)
    return as_tensor(convolve_transposed(as_array(x), as_array(weight), offsets, windows, group, tuple(sizes)))


@operator("Col2Im", widens=True)
def col2im(
    columns: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    sizes = tuple(image_shape)
    steps, padding, spacings = window_geometry(sizes, block_shape, strides, dilations, pads)
    windows = sliding(sizes, tuple(block_shape), steps, spacings, padding)
    leading = len(columns), columns.shape[1] // math.prod(block_shape)
    blocks = columns.reshape(*leading, *block_shape, *(window.windows for window in windows))
    image = np.zeros_like(columns, shape=(*leading, *(size + sum(m) for size, m in zip(sizes, padding, strict=True))))
    for tap in itertools.product(*map(range, block_shape)):
        firsts = [t * window.dilation for t, window in zip(tap, windows, strict=True)]
        reached = [slice(at, at + w.windows * w.stride, w.stride) for at, w in zip(firsts, windows, strict=True)]
        part = indexed(image, ..., *reached)
        part += indexed(blocks, slice(None), slice(None), *tap)
    return indexed(
        image, ..., *(slice(before, before + size) for size, (before, _) in zip(sizes, padding, strict=True))
    )
