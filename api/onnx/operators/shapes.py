"""Operators that rearrange a tensor. Most give a view."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from shoal.onnx.operators.registry import Ints, Known, chosen, operator
from shoal.onnx.tensors import Data, Tensor, on_device, sliced
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.shapes import checked_axis


@operator("Identity", takes_narrow=True)
def identity(x: Data) -> Data:
    return x


@operator("Reshape", runs_on_host=True)
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[k] for k, size in enumerate(shape)])


@operator("Flatten", runs_on_host=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else checked_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", runs_on_host=True)
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return np.squeeze(x, tuple(axes) if axes else None)


@operator("Unsqueeze", runs_on_host=True)
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return np.expand_dims(x, tuple(axes))


@operator("Transpose", runs_on_host=True)
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.transpose(perm or None)


@operator("Expand", runs_on_host=True)
def expand(x: Tensor, shape: Ints) -> Tensor:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile", since=6, runs_on_host=True)
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return np.tile(x, repeats)


@operator("Concat", since=4, runs_on_host=True)
def concat(*parts: Tensor, axis: int) -> Tensor:
    filled = [part for part in parts if part.size] or parts  # exporters write an empty part in any shape
    return filled[0] if len(filled) == 1 else np.concatenate(filled, axis)


@operator("Split", runs_on_host=True)
def split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    axis = checked_axis(axis, x.ndim)
    if split and (sum(split) != x.shape[axis] or min(split) < 0):
        raise ValueError(f"the sizes {split} don't add up to axis {axis} of the shape {x.shape}")
    ends = itertools.accumulate(split or [ceil_div(x.shape[axis], outputs)] * outputs, initial=0)
    return tuple(sliced(x, axis, start, stop) for start, stop in itertools.pairwise(ends))


@operator("Slice", runs_on_host=True)
def slice_(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    named = normalize_axis_tuple(range(len(starts)) if axes is None else axes, x.ndim)
    for axis, start, end, step in zip(named, starts, ends, steps or [1] * len(starts), strict=True):
        size = x.shape[axis]
        x = sliced(x, axis, max(start, -size), end, max(-size - 1, min(step, size + 1)))
    return x


@operator("Pad", since=2, runs_on_host=True)
def pad(
    x: Tensor, pads: Ints, value: Known | None = None, axes: Ints | None = None, *, mode: str = "constant"
) -> Tensor:
    """A negative width crops."""
    widths = [(0, 0)] * x.ndim
    named = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)
    for axis, before, after in zip(named, pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True):
        if (size := before + x.shape[axis] + after) < 0:
            raise ValueError(f"pads {pads} crop more than there is of axis {axis}")
        x = sliced(x, axis, max(0, -before), after if after < 0 else None)
        leading = min(max(0, before), size)
        widths[axis] = leading, size - leading - x.shape[axis]
    if not any(map(sum, widths)):
        return x
    if chosen("mode", mode, "constant", "reflect", "edge", "wrap") != "constant":
        return np.pad(x, widths, mode)  # type: ignore[call-overload,no-any-return]
    fill = 0 if value is None or not np.size(value) else np.asarray(value).item()
    return np.pad(x, widths, constant_values=fill)


@operator("Trilu", runs_on_host=True)
def triangle(x: Tensor, k: Known | None = None, *, upper: int = 1) -> Tensor:
    limit = max(x.shape[-2:])
    diagonal = 0 if k is None else max(-limit, min(k.item(), limit))
    return np.triu(x, diagonal) if upper else np.tril(x, diagonal)


@operator("DepthToSpace", runs_on_host=True)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (images, depth, height, width), block = x.shape, (blocksize, blocksize)
    channels = depth // blocksize**2
    if chosen("mode", mode, "DCR", "CRD") == "DCR":
        blocks = x.reshape(images, *block, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(images, channels, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(images, channels, height * blocksize, width * blocksize)


@operator("SpaceToDepth", runs_on_host=True)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    images, channels, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    order = (0, 3, 5, 1, 2, 4) if chosen("mode", mode, "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(images, channels, height, blocksize, width, blocksize).transpose(order)
    return blocks.reshape(images, channels * blocksize**2, height, width)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    steps, ends = on_device(np.arange(x.shape[time_axis])[:, None]), lengths[None]
    sources = np.where(steps < ends, ends - 1 - steps, steps)
    sources = sources.T if time_axis else sources
    return np.take_along_axis(x, sources.reshape(*x.shape[:2], *(1,) * (x.ndim - 2)), time_axis)
