"""The layers that only copy elements: `pad` and `embedding`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.dsl.scalars import Scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.indexing.padded import FOLDS, Padded
from shoal.stdlib.algorithms.indexing.where_api import where
from shoal.stdlib.algorithms.transform.copies import as_result
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.hints import ArrayLike, OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.shapes import require_integers
from shoal.stdlib.core.views import Constant, Take, View, element_of
from shoal.stdlib.nn.calls import by_planes, delivered, stored
from shoal.stdlib.nn.floats import compute_type, float_element
from shoal.stdlib.nn.quantization import Quantized
from shoal.stdlib.nn.windows import per_axis

_FOLDS = {"constant": FOLDS["edge"], "reflect": FOLDS["reflect"], "replicate": FOLDS["edge"], "circular": FOLDS["wrap"]}


@cached_call
def pad(
    input: ArrayLike,
    pad: Sequence[int],
    mode: str = "constant",
    value: float | None = None,
    *,
    out: OutLike | None = None,
) -> Any:
    """Adds margins. `pad` has the widths before and after each axis, from the last backwards; a negative one crops."""
    if mode not in _FOLDS:
        raise ValueError(f"mode must be one of {', '.join(_FOLDS)}, not {mode!r}")
    if value and mode != "constant":
        raise ValueError(f"mode {mode!r} takes no value")
    call = LibraryCall({"input": input}, out)
    if not isinstance(element := element_of(call.inputs[0]), Scalar):
        raise TypeError(f"input must hold real numbers, not {element}")
    source = stored(call, call.inputs[0])
    if np.ndim(pad) != 1 or len(pad) % 2 or len(pad) > 2 * source.ndim:
        raise ValueError(f"pad must have two widths for each of up to {source.ndim} axes, not {pad!r}")
    flat = per_axis(pad, "pad", len(pad), lowest=None) if len(pad) else ()
    widths = [(0, 0)] * (source.ndim - len(flat) // 2) + [*zip(flat[::2], flat[1::2], strict=True)][::-1]
    shape = tuple(before + size + after for size, (before, after) in zip(source.shape, widths, strict=True))
    if min(shape, default=0) < 0:
        raise ValueError(f"pad {pad!r} crops more than there is of an input of shape {source.shape}")
    if mode == "circular":  # which wraps around what is left
        source = source[(..., *(slice(max(0, -before), after if after < 0 else None) for before, after in widths))]
        widths = [(max(0, before), max(0, after)) for before, after in widths]
    fill = element.dtype.type(value or 0)
    if source.size and source.ndim:
        rank, margin = len(flat) // 2, fill if mode == "constant" else None
        own = [(0, 0), *widths[len(widths) - rank :]]
        return delivered(call, by_planes(source, rank, lambda x: Padded(x, own, _FOLDS[mode], margin)), out)
    if not source.size and mode != "constant" and all(shape):
        raise ValueError(f"mode {mode!r} can't extend an empty axis")
    return delivered(call, stored(call, Constant(fill, shape, element)) if source.ndim else source.copy(), out)


def _limit_norms(input: ArrayLike, weight: ArrayLike, max_norm: float, norm_type: float) -> None:
    """Scales down, in place, those of the chosen rows whose norms are above `max_norm`."""
    if not isinstance(weight, Array | np.ndarray):
        raise TypeError(f"max_norm changes weight in place, so that can't be a {type(weight).__name__}")
    if not norm_type > 0:
        raise ValueError(f"norm_type must be positive, not {norm_type!r}")
    call = LibraryCall({"input": input, "weight": weight}, None)
    indices, table = (stored(call, source) for source in call.inputs)
    rows = _rows(indices.reshape(-1), table).astype(compute_type(float_element(table, "weight")))
    if rows.size:
        sizes, p = abs(rows), float(norm_type)
        norms = sizes.max(1, keepdims=True) if p == math.inf else (sizes**p).sum(1, keepdims=True) ** (1 / p)
        limited = where(norms > float(max_norm), rows * (float(max_norm) / (norms + 1e-7)), rows).astype(table.dtype)
        table[indices.reshape(-1)] = limited
        if table is not weight:
            weight[...] = table if isinstance(weight, Array) else table.numpy()


@cached_call
def _rows(input: ArrayLike, weight: ArrayLike, padding_idx: int | None = None, out: OutLike | None = None) -> Any:
    call = LibraryCall({"input": input, "weight": weight}, out)
    if isinstance(weight, Quantized):
        call.on_host = not isinstance(input, Array | View)
    indices, table = call.inputs
    if table.ndim != 2:
        raise ValueError(f"weight must have the shape (rows, features), not {table.shape}")
    if padding_idx is not None and not -len(table) <= padding_idx < len(table):
        raise ValueError(f"padding_idx is {padding_idx}, but weight has {len(table)} rows")
    return as_result(call, Take(table, require_integers(indices, "input")), out)


@library_call
def embedding(
    input: ArrayLike,
    weight: ArrayLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    out: OutLike | None = None,
) -> Any:
    """The rows of `weight`, which may be quantised, at the indices `input`. Row `padding_idx` gets no gradient."""
    if max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    return _rows(input, weight, padding_idx, out)
