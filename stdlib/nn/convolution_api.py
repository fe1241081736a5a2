"""Convolutions: their arguments. As in all neural networks, the filters aren't flipped."""

from __future__ import annotations

from typing import Any

from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.hints import ArrayLike, OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.shapes import checked_length
from shoal.stdlib.nn.calls import delivered, float_arrays
from shoal.stdlib.nn.convolution_dispatch import convolve, convolve_transposed
from shoal.stdlib.nn.windows import Padding, PerAxis, Window, margins_of, per_axis, sliding, spatial_shape


def _operands(
    rank: int,
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    groups: int,
    out: OutLike | None,
    is_transposed: bool,
) -> tuple[LibraryCall, Array, Array, Array | None]:
    """The call, the input with a batch, the weights and the bias."""
    call, arrays = float_arrays({"input": input, "weight": weight, "bias": bias}, out)
    x, w, b = arrays["input"], arrays["weight"], arrays.get("bias")
    spatial_shape(x, rank)
    if w.ndim != rank + 2 or not all(w.shape[2:]):
        axes = "in, out / groups" if is_transposed else "out, in / groups"
        raise ValueError(f"weight has shape {w.shape}, but needs the axes ({axes}) and {rank} more, with taps in each")
    if not checked_length(groups, "groups") or len(w) % groups:
        raise ValueError(f"groups is {groups}, which doesn't divide the first axis of weight, of shape {w.shape}")
    channels, filters = (len(w), w.shape[1] * groups) if is_transposed else (w.shape[1] * groups, len(w))
    if x.shape[-rank - 1] != channels:
        raise ValueError(
            f"input of shape {x.shape} has {x.shape[-rank - 1]} channels, "
            f"but weight of shape {w.shape} with groups={groups} needs {channels}"
        )
    if b is not None and b.shape != (filters,):
        raise ValueError(f"bias has shape {b.shape}, but weight of shape {w.shape} needs ({filters},)")
    return call, x if x.ndim == w.ndim else x[None], w, b


def convolution(
    rank: int,
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    out: OutLike | None = None,
) -> Any:
    """`conv1d` and `conv2d`, for `rank` spatial axes."""
    call, x, w, b = _operands(rank, input, weight, bias, groups, out, is_transposed=False)
    geometry = x.shape[2:], w.shape[2:], per_axis(stride, "stride", rank), per_axis(dilation, "dilation", rank)
    result = convolve(x, w, b, sliding(*geometry, margins_of(padding, *geometry)), int(groups))
    return delivered(call, result if call.inputs[0].ndim == x.ndim else result[0], out)


def transposed_convolution(
    rank: int,
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    out: OutLike | None = None,
) -> Any:
    """`conv_transpose1d` and `conv_transpose2d`, for `rank` spatial axes."""
    call, x, w, b = _operands(rank, input, weight, bias, groups, out, is_transposed=True)
    if isinstance(padding, str):
        raise TypeError(f"a transposed convolution's padding must be integers, not {padding!r}")
    geometry = x.shape[2:], w.shape[2:], per_axis(stride, "stride", rank), per_axis(dilation, "dilation", rank)
    extras, sizes, windows = per_axis(output_padding, "output_padding", rank, lowest=0), [], []
    for count, taps, step, spacing, (before, after), extra in zip(
        *geometry, margins_of(padding, *geometry), extras, strict=True
    ):
        if extra >= max(step, spacing):
            raise ValueError(f"output_padding must be less than stride or dilation, not {output_padding!r}")
        whole = checked_length(max(0, (count - 1) * step + (taps - 1) * spacing + 1 + extra), "the result's size")
        if whole < before + after:
            raise ValueError(f"padding {padding!r} removes more than the {whole} results of an axis")
        sizes.append(whole - before - after)
        windows.append(Window(count, taps, -before, step, spacing))
    result = convolve_transposed(x, w, b, windows, int(groups), tuple(sizes))
    return delivered(call, result if call.inputs[0].ndim == x.ndim else result[0], out)


@cached_call
def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    out: OutLike | None = None,
) -> Any:
    """Slides filters of shape `(out, in / groups, taps)` over `(batch, in, length)`."""
    return convolution(1, input, weight, bias, stride, padding, dilation, groups, out)


@cached_call
def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    out: OutLike | None = None,
) -> Any:
    """The adjoint of `conv1d` in its input, for filters of shape `(in, out / groups, taps)`."""
    return transposed_convolution(1, input, weight, bias, stride, padding, output_padding, groups, dilation, out)


@cached_call
def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    out: OutLike | None = None,
) -> Any:
    """Slides filters of shape `(out, in / groups, rows, columns)` over `(batch, in, height, width)`."""
    return convolution(2, input, weight, bias, stride, padding, dilation, groups, out)


@cached_call
def conv_transpose2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    out: OutLike | None = None,
) -> Any:
    """The adjoint of `conv2d` in its input, for filters of shape `(in, out / groups, rows, columns)`."""
    return transposed_convolution(2, input, weight, bias, stride, padding, output_padding, groups, dilation, out)
