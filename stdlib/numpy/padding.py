"""`pad`. The modes that copy elements are one gather, and those that compute a margin join it on, axis by axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume
from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.broadcast_map import materialised
from shoal.stdlib.core.hints import ArrayLike, NumPyArray
from shoal.stdlib.core.operations import ON_THE_HOST
from shoal.stdlib.core.views import View, element_of
from shoal.stdlib.numpy.creation import linspace
from shoal.stdlib.numpy.functions import FUNCTIONS, asarray, implements, slice_along
from shoal.stdlib.numpy.joining import concatenate
from shoal.stdlib.numpy.ndarray import ndarray, wrap


def _edge(i: int, length: int) -> int:
    return min(max(i, 0), length - 1)


def _wrap(i: int, length: int) -> int:
    return i if 0 <= i < length else i % length


def _reflect(i: int, length: int) -> int:
    phase = _wrap(i, max(2 * length - 2, 1))
    return phase if phase < length else 2 * length - 2 - phase


def _symmetric(i: int, length: int) -> int:
    phase = _wrap(i, 2 * length)
    return phase if phase < length else 2 * length - 1 - phase


_COPYING = {"edge": _edge, "wrap": _wrap, "reflect": _reflect, "symmetric": _symmetric}
_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}
_KEYWORDS = {"constant": "constant_values", "linear_ramp": "end_values"} | dict.fromkeys(_STATISTICS, "stat_length")


class _Padded(View):
    """The source with margins. `fold` brings an index into its axis; with a `fill`, the margins hold that instead."""

    _is_aligned_with_sources = False

    def __init__(self, source: Array, widths: Sequence[Sequence[int]], fold: Callable[..., int], fill: object) -> None:
        shape = tuple(before + size + after for size, (before, after) in zip(source.shape, widths, strict=True))
        super().__init__((source,), shape, element_of(source))
        self._before: Any = tuple(np.int32(before) for before, _ in widths)
        self._fold, self._fill = fold, fill

    def _at(self, *index: int) -> Any:
        source, axes = self._sources[0], range(len(index))
        given = tuple(index[k] - self._before[k] for k in axes)
        folded = tuple(self._fold(given[k], assume(source.shape[k], low=1)) for k in axes)
        if self._fill is None:
            return source[folded]
        return source[folded] if given == folded else self._fill


def _pairs(given: object, rank: int) -> NumPyArray:
    """A (before, after) for each axis."""
    return np.broadcast_to(np.asarray(given), (rank, 2))


@implements("pad")
def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **options: Any) -> ndarray:
    x = asarray(array)
    if isinstance(pad_width, dict):
        pad_width = [np.broadcast_to(pad_width.get(k, pad_width.get(k - x.ndim, 0)), 2) for k in range(x.ndim)]
    if np.asarray(pad_width).dtype.kind not in "iu":
        raise TypeError(f"pad_width must hold integers, not {pad_width!r}")
    widths = _pairs(pad_width, x.ndim).tolist()
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad_width must not be negative: {pad_width!r}")
    is_odd = mode in ("reflect", "symmetric") and options.pop("reflect_type", "even") == "odd"
    if mode not in (*_COPYING, *_KEYWORDS, "empty"):
        raise ValueError(f"pad has no mode {mode!r}" + f": {ON_THE_HOST}" * callable(mode))
    if unknown := options.keys() - {_KEYWORDS.get(mode)}:
        raise ValueError(f"mode {mode!r} takes no {' or '.join(sorted(unknown))}")
    if mode not in ("constant", "empty") and any(sum(widths[k]) and not x.shape[k] for k in range(x.ndim)):
        raise ValueError(f"mode {mode!r} can't extend an empty axis")
    setting = options.get(_KEYWORDS.get(mode, ""), None if mode in _STATISTICS else 0)
    if (
        x.size
        and x.ndim
        and not is_odd
        and (mode in _COPYING or mode in ("constant", "empty"))
        and not np.ndim(setting)
    ):
        fill = None if mode in _COPYING else np.asarray(setting).astype(x.dtype)[()]
        return wrap(materialised(_Padded(x._array, widths, _COPYING.get(mode, _edge), fill), x.device))
    result = x.copy()
    for axis, (pair, settings) in enumerate(zip(widths, _pairs(setting, x.ndim).tolist(), strict=True)):
        if is_odd:
            result = _reflected_oddly(result, axis, pair[0], pair[1], int(mode == "reflect"))
        elif sum(pair):
            before = _margin(result, axis, pair[0], mode, settings[0])
            after = np.flip(_margin(asarray(np.flip(result, axis)), axis, pair[1], mode, settings[1]), axis)
            result = concatenate([before, result, after], axis)
    return result


def _margin(x: ndarray, axis: int, width: int, mode: str, setting: Any) -> ndarray:
    """What goes before the array's start."""
    shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
    if mode == "linear_ramp" and x.size:
        return asarray(linspace(setting, x.take(0, axis), width, False, dtype=x.dtype, axis=axis))
    if mode in _STATISTICS and x.size:
        setting = FUNCTIONS[_STATISTICS[mode]](slice_along(x, axis, slice(setting)), axis, keepdims=True)
        setting = setting.round() if x.dtype.kind in "iu" else setting
    return asarray(0 if setting is None else setting, x.dtype)._broadcast(shape)


def _reflected_oddly(x: ndarray, axis: int, before: int, after: int, skipped: int) -> ndarray:
    """Mirrors the array through each end's value, a period at a time."""
    period = x.shape[axis] - skipped
    if x.shape[axis] == 1:
        return pad(x, [(before, after) if k == axis else (0, 0) for k in range(x.ndim)], "edge")
    for width in (before, after):
        while width:
            count = min(width, period)
            mirrored = 2 * slice_along(x, axis, slice(1)) - slice_along(x, axis, slice(skipped, skipped + count))
            x, width = concatenate([np.flip(mirrored, axis), x], axis), width - count
        x = asarray(np.flip(x, axis))
    return x.copy()
