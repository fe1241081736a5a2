"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from shoal.onnx.operators.arithmetic import divide
from shoal.onnx.operators.registry import Ints, Known, operator
from shoal.onnx.tensors import Tensor, as_floats, converted, is_float, sliced
from shoal.stdlib.core.shapes import checked_axis

_Axes: TypeAlias = tuple[int, ...]
_Reduction: TypeAlias = Callable[[Tensor, _Axes], Tensor]  # which keeps the axes


def _limits(x: Tensor) -> tuple[float, float]:
    if x.dtype == np.bool_:
        return False, True
    return (-math.inf, math.inf) if is_float(x) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


def total(x: Tensor, axes: _Axes) -> Tensor:
    return np.sum(x, axes, x.dtype, keepdims=True)


def average(x: Tensor, axes: _Axes) -> Tensor:
    return divide(total(x, axes), np.array(math.prod(x.shape[axis] for axis in axes), x.dtype))


def _extreme(search: Callable[..., Tensor], x: Tensor, axes: _Axes, end: int) -> Tensor:
    """Over no elements it gives the type's limit at that `end`."""
    return search(x, axes, keepdims=True) if x.size else search(x, axes, keepdims=True, initial=_limits(x)[end])


def largest(x: Tensor, axes: _Axes) -> Tensor:
    return _extreme(np.max, x, axes, 0)


def smallest(x: Tensor, axes: _Axes) -> Tensor:
    return _extreme(np.min, x, axes, 1)


def _log_sum_exp(x: Tensor, axes: _Axes) -> Tensor:
    peak = largest(as_floats(x), axes)
    shift = np.where(np.isfinite(peak), peak, 0)
    result: Tensor = np.log(total(np.exp(as_floats(x) - shift), axes)) + shift
    return result


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceL1": lambda x, axes: total(abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(as_floats(total(x * x, axes))),
    "ReduceLogSum": lambda x, axes: np.log(as_floats(total(x, axes))),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": largest,
    "ReduceMean": average,
    "ReduceMin": smallest,
    "ReduceProd": lambda x, axes: np.prod(x, axes, x.dtype, keepdims=True),
    "ReduceSum": total,
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
}


def _register_reduction(op_type: str, reduction: _Reduction) -> None:
    @operator(op_type, runs_on_host=True, widens=True)
    def reduce(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        named = normalize_axis_tuple(axes or (() if noop_with_empty_axes else range(x.ndim)), x.ndim)
        # With no axes to reduce, each element is reduced alone.
        result = reduction(x, named) if named else reduction(x[..., None], (x.ndim,))[..., 0]
        return converted(result if keepdims or not named else np.squeeze(result, named), x.dtype)


for _op_type, _reduction in _REDUCTIONS.items():
    _register_reduction(_op_type, _reduction)


def _register_search(op_type: str, search: Callable[..., Tensor]) -> None:
    @operator(op_type, runs_on_host=True, widens=True)
    def position(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            last: Tensor = x.shape[axis] - 1 - search(np.flip(x, axis), axis, keepdims=bool(keepdims))
            return last
        return search(x, axis, keepdims=bool(keepdims))


_register_search("ArgMax", np.argmax)
_register_search("ArgMin", np.argmin)


def _register_scan(op_type: str, scan: Callable[..., Tensor], identity: int) -> None:
    @operator(op_type, runs_on_host=True, widens=True)
    def cumulative(x: Tensor, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along = checked_axis(axis.item(), x.ndim)
        x = np.flip(x, along) if reverse else x
        if exclusive:
            x = np.concatenate([np.full_like(sliced(x, along, 0, 1), identity), sliced(x, along, 0, -1)], along)
        result = scan(x, along, x.dtype)
        return np.flip(result, along) if reverse else result


_register_scan("CumSum", np.cumsum, 0)
_register_scan("CumProd", np.cumprod, 1)
