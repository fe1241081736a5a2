"""The geometry of sliding windows, which convolution and pooling share, for any number of spatial axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shoal.dsl.scalars import I32
from shoal.stdlib.core.hints import Shape
from shoal.stdlib.core.views import Input

PerAxis: TypeAlias = int | Sequence[int]  # one for all spatial axes, or one for each
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]  # an axis may have a pair: before and after

_MAX_CONSTANT_TAPS = 4


class Window(NamedTuple):
    """Along one axis, tap `t` of window `i` is at `start + i * stride + t * dilation`, which may be in the padding."""

    windows: int
    taps: int
    start: int
    stride: int
    dilation: int


def at_run_time(numbers: Sequence[Any]) -> tuple[Any, ...]:
    """Integers, or tuples of them, as a view holds them so that one kernel serves all their values."""
    return tuple(at_run_time(number) if isinstance(number, tuple) else np.int32(number) for number in numbers)


def with_constant_taps(windows: Sequence[Window]) -> tuple[Any, ...]:
    """`at_run_time`, except that a short window has its taps and stride compiled in, so that its loop unrolls."""
    return tuple(
        Window(*at_run_time(window))._replace(taps=window.taps, stride=window.stride)[:]
        if max(window.taps, window.stride) <= _MAX_CONSTANT_TAPS
        else at_run_time(window)
        for window in windows
    )


def per_axis(given: Any, name: str, rank: int, lowest: int | None = 1) -> Shape:
    """An argument that is one integer or one for each axis, checked, and as one for each."""
    items = given if np.iterable(given) else (given,)
    try:
        numbers = tuple(map(operator.index, items))
    except TypeError:
        raise TypeError(f"{name} must be an integer or a sequence of them, not {given!r}") from None
    if len(numbers) not in (1, rank):
        raise ValueError(f"{name} must be one integer or {rank}, not {given!r}")
    if lowest is not None and min(numbers) < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {given!r}")
    if max(map(abs, numbers)) > I32.highest:
        raise ValueError(f"{name} must be below 2**31, not {given!r}")
    return numbers * (rank // len(numbers))


def spatial_shape(source: Input, rank: int) -> Shape:
    """The last `rank` sizes, of an input that is checked to have a channel axis and perhaps a batch before them."""
    if source.ndim not in (rank + 1, rank + 2):
        axes = ", ".join(("depth", "height", "width")[-rank:] if rank > 1 else ("length",))
        raise ValueError(f"input has shape {source.shape}, but needs the axes (batch, channel, {axes}), or no batch")
    return source.shape[-rank:]


def margins_of(padding: Any, sizes: Shape, taps: Shape, strides: Shape, dilations: Shape) -> list[Shape]:
    """The padding before and after each axis. With "same", there is a window for each stride that starts inside."""
    if isinstance(padding, str):
        if padding not in ("valid", "same"):
            raise ValueError(f"padding must be 'valid', 'same' or integers, not {padding!r}")
        totals = [
            max(0, (count - 1) * dilation - (size - 1) % stride) if padding == "same" else 0
            for size, count, stride, dilation in zip(sizes, taps, strides, dilations, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    items = list(padding) if np.iterable(padding) else [padding]
    if len(items) not in (1, len(sizes)):
        raise ValueError(f"padding needs one item or {len(sizes)}, each an integer or a pair, not {padding!r}")
    return [per_axis(item, "padding", 2, lowest=0) for item in items * (len(sizes) // len(items))]


def sliding(
    sizes: Shape, taps: Shape, strides: Shape, dilations: Shape, margins: Sequence[Shape], ceil_mode: bool = False
) -> tuple[Window, ...]:
    """The windows that fit in the padded input. With `ceil_mode` the last may overhang, unless it starts in padding."""
    windows = []
    for size, count, stride, dilation, (before, after) in zip(sizes, taps, strides, dilations, margins, strict=True):
        padded, span = before + size + after, (count - 1) * dilation + 1
        steps = (padded - span + (stride - 1 if ceil_mode else 0)) // stride
        if steps < 0:
            raise ValueError(f"a window spans {span} elements, but its axis has only {padded}, with the padding")
        if max(padded, steps * stride + span) > I32.highest:
            raise ValueError(f"an axis has {padded} elements with its padding, which is more than 2**31 - 1")
        is_last_dropped = ceil_mode and steps * stride >= before + size
        windows.append(Window(steps + 1 - is_last_dropped, count, -before, stride, dilation))
    return tuple(windows)


def steps_inside(first: int, step: int, count: int, size: int) -> tuple[int, int]:
    """Kernel code: the range of the `t` below `count` for which `first + t * step` is in an axis, for `step > 0`."""
    low = min(max(0, step - 1 - first) // step, count)
    return low, max(low, min(count, max(0, size - first + step - 1) // step))
