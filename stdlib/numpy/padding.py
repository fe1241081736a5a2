"""`pad`. The modes that copy elements are one gather, and those that compute a margin join it on, axis by axis."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from shoal.runtime.array.arrays import Array
from shoal.stdlib.algorithms.indexing.padded import FOLDS, Padded
from shoal.stdlib.core.broadcast_map import materialised
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.hints import ArrayLike, NumPyArray
from shoal.stdlib.core.operations import ON_THE_HOST
from shoal.stdlib.numpy.creation import linspace
from shoal.stdlib.numpy.functions import FUNCTIONS, asarray, implements, slice_along
from shoal.stdlib.numpy.joining import concatenate
from shoal.stdlib.numpy.ndarray import ndarray, wrap

_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}
_KEYWORDS = {"constant": "constant_values", "linear_ramp": "end_values"} | dict.fromkeys(_STATISTICS, "stat_length")


def _pairs(given: object, rank: int) -> NumPyArray:
    """A (before, after) for each axis."""
    return np.broadcast_to(np.asarray(given), (rank, 2))


@implements("pad")
def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **options: Any) -> ndarray:
    x = asarray(array)
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    if np.asarray(pad_width).dtype.kind not in "iu":
        raise TypeError(f"pad_width must hold integers, not {pad_width!r}")
    widths = _pairs(pad_width, x.ndim).tolist()
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad_width must not be negative: {pad_width!r}")
    is_odd = mode in ("reflect", "symmetric") and options.pop("reflect_type", "even") == "odd"
    if mode not in (*FOLDS, *_KEYWORDS, "empty"):
        raise ValueError(f"pad has no mode {mode!r}" + f": {ON_THE_HOST}" * callable(mode))
    if unknown := options.keys() - {_KEYWORDS.get(mode)}:
        raise ValueError(f"mode {mode!r} takes no {' or '.join(sorted(unknown))}")
    if mode not in ("constant", "empty") and any(sum(widths[k]) and not x.shape[k] for k in range(x.ndim)):
        raise ValueError(f"mode {mode!r} can't extend an empty axis")
    setting = options.get(_KEYWORDS.get(mode, ""), None if mode in _STATISTICS else 0)
    is_gather = (mode in FOLDS and not is_odd) or (mode in ("constant", "empty") and not np.asarray(setting).ndim)
    if is_gather and x.size and x.ndim:
        fill = None if mode in FOLDS else np.asarray(setting).astype(x.dtype)[()]
        return wrap(_gathered(x._array, tuple(map(tuple, widths)), mode, fill))
    result = x.copy()
    for axis, (pair, settings) in enumerate(zip(widths, _pairs(setting, x.ndim).tolist(), strict=True)):
        if is_odd:
            result = _reflected_oddly(result, axis, pair[0], pair[1], int(mode == "reflect"))
        elif sum(pair):
            before = _margin(result, axis, pair[0], mode, settings[0])
            after = np.flip(_margin(asarray(np.flip(result, axis)), axis, pair[1], mode, settings[1]), axis)
            result = concatenate([before, result, after], axis)
    return result


@cached_call
def _gathered(x: Array, widths: tuple[tuple[int, ...], ...], mode: str, fill: object) -> Array:
    return materialised(Padded(x, widths, FOLDS.get(mode, FOLDS["edge"]), fill), x.device)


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
