"""Attention. Its kernel gives the value; the backward pass computes the scores again, as matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.dsl.scalars import kind_of
from shoal.runtime.array.arrays import Array
from shoal.runtime.autodiff.tape import Tape
from shoal.stdlib.algorithms.elementwise.array_operators import operate
from shoal.stdlib.algorithms.indexing.repeat_api import repeat
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.algorithms.reduce import numpy_api
from shoal.stdlib.autodiff.rules.common import Function, as_inputs, delivered, may_be_active, unbroadcast
from shoal.stdlib.core.creation import arange
from shoal.stdlib.core.hints import ArrayLike, OutLike


def _mirrored(x: Array) -> Array:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def _hidden_unless(is_visible: bool, score: float) -> float:
    return score if is_visible else -np.inf


def _weight(score: float, greatest: float) -> float:
    return 0 if score == -np.inf else np.exp(score - greatest)


def _share(weight: float, total: float) -> float:
    """A query that sees no key gives zeros."""
    return 0 if total == 0 else weight / total


def _in_use(is_used: bool, value: float) -> float:
    return value if is_used else 0


def attention(
    tape: Tape,
    function: Function,
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = True,
    key_length: Any = None,
    out: OutLike | None = None,
) -> Any:
    options = {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
    if not may_be_active(tape, query, key, value, attn_mask):
        return function(query, key, value, attn_mask, key_length=key_length, out=out, **options)
    is_counted = isinstance(key_length, int | np.integer)
    optional = {"attn_mask": attn_mask, "key_length": None if is_counted else key_length}
    operands = {"query": query, "key": key, "value": value} | {k: v for k, v in optional.items() if v is not None}
    names, arrays = list(operands), as_inputs(**operands)
    count = key_length if is_counted else None
    with tape.paused():
        result: Array = function(**({"key_length": count} | dict(zip(names, arrays, strict=True))), **options)

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array | None]:
        given = dict(zip(names, saved, strict=True))
        real = np.float64 if any(array.dtype == np.float64 for array in saved[:3]) else np.float32
        g, q = adjoints[0].astype(real, copy=False), given["query"].astype(real, copy=False)
        k, v = (_for_each_head(given[name].astype(real, copy=False), g) for name in ("key", "value"))
        rows, columns = arange(q.shape[-2], device=q.device)[:, None], arange(k.shape[-2], device=q.device)
        length: Any = given.get("key_length", count)
        if isinstance(length, Array):
            length = length.reshape(*length.shape, 1, 1, 1) if length.size > 1 else length.reshape(())
        if length is not None:  # the rest of a cache may hold anything
            k, v = (operate(_in_use, columns[:, None] < length, x) for x in (k, v))
        factor = q.shape[-1] ** -0.5 if scale is None else scale
        scores, mask = matmul(q, _mirrored(k)) * factor, given.get("attn_mask")
        if mask is not None:
            scores = operate(_hidden_unless, mask, scores) if mask.dtype == bool else scores + mask.astype(real)
        if length is not None:
            scores = operate(_hidden_unless, columns < length, scores)
        if is_causal:
            scores = operate(_hidden_unless, columns <= (rows if length is None else rows + length - len(rows)), scores)
        weights = operate(_weight, scores, numpy_api.max(scores, -1, keepdims=True))
        p = operate(_share, weights, numpy_api.sum(weights, -1, keepdims=True))
        by_p = matmul(g, _mirrored(v))
        by_scores = p * (by_p - numpy_api.sum(p * by_p, -1, keepdims=True))
        shares = {
            "query": matmul(by_scores, k) * factor,
            "key": matmul(_mirrored(by_scores), q) * factor,
            "value": matmul(_mirrored(p), g),
            "attn_mask": by_scores,
        }
        return [_for_operand(shares[name], x) if kind_of(x.dtype) == "f" else None for name, x in given.items()]

    if result.size and arrays[1].size:
        tape.add_rule(arrays, [result], arrays, pullback)
    return delivered(result, out)


def _group_size(x: Array, heads: int) -> int:
    """How many query heads share each of this operand's, where broadcasting doesn't see to that."""
    return heads // x.shape[-3] if x.ndim > 2 and 1 < x.shape[-3] < heads else 1


def _for_each_head(x: Array, result: Array) -> Array:
    size = _group_size(x, result.shape[-3]) if result.ndim > 2 else 1
    repeated: Array = x if size == 1 else repeat(x, size, axis=-3)
    return repeated


def _for_operand(share: Array, x: Array) -> Array:
    if share.ndim > 2 and (size := _group_size(x, share.shape[-3])) > 1:
        share = numpy_api.sum(share.reshape(*share.shape[:-3], x.shape[-3], size, *share.shape[-2:]), -3)
    return unbroadcast(share, x.shape).astype(x.dtype, copy=False)
