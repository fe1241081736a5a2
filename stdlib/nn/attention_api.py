"""Scaled dot-product attention: its arguments."""

from __future__ import annotations

import itertools
import math
from typing import Any, cast

import numpy as np

from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.scalars import BOOL, Scalar
from shoal.dsl.types import i32, public_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import MAX_ELEMENTS, broadcast_strides, contiguous, strided
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.hints import ArrayLike, OutLike
from shoal.stdlib.core.operands import LibraryCall, flat_output
from shoal.stdlib.core.shapes import checked_length
from shoal.stdlib.core.views import Input, element_of
from shoal.stdlib.nn.attention_dispatch import launch_attention
from shoal.stdlib.nn.attention_kernels import AttentionProblem, Strided
from shoal.stdlib.nn.floats import compute_type, float_element, real_number

MAX_FEATURES = 512


def _heads(source: Input) -> int:
    return source.shape[-3] if len(source.shape) > 2 else 1


def _checked_shapes(query: Input, key: Input, value: Input, enable_gqa: bool) -> tuple[int, ...]:
    """Checks that the three shapes agree, and gives the result's axes before the last two."""
    shapes = f"query, key and value have the shapes {query.shape}, {key.shape} and {value.shape}"
    if min(len(source.shape) for source in (query, key, value)) < 2:
        raise ValueError(f"{shapes}, but each needs the axes (..., position, feature)")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(f"{shapes}, but query and key need the same features, and key and value the same positions")
    if not query.shape[-1] or max(query.shape[-1], value.shape[-1]) > MAX_FEATURES:
        raise ValueError(f"{shapes}, but a head has from 1 to {MAX_FEATURES} features")
    leading = [query.shape[:-2]]
    for source in key, value:
        is_grouped = enable_gqa and 1 < _heads(source) < _heads(query) and _heads(query) % _heads(source) == 0
        leading.append((*source.shape[:-3], _heads(query)) if is_grouped else source.shape[:-2])
    try:
        return np.broadcast_shapes(*leading)
    except ValueError:
        grouping = ", and the key's heads don't divide the query's" if enable_gqa else ""
        raise ValueError(f"{shapes}, whose leading axes don't broadcast{grouping}") from None


def _strided(array: Array, batch: tuple[int, ...], rest: tuple[int, ...], is_mask: bool = False) -> Strided:
    """`array`, broadcast to `(*batch, *rest)`. It is copied only if strides can't describe it."""
    layout, size = array._layout, array.itemsize
    low, high = layout.extent()
    has_gaps = not is_mask and layout.strides[-1] != size
    if has_gaps or any(step < 0 or step % size for step in layout.strides) or (high - low) // size > MAX_ELEMENTS:
        return _strided(array.copy(), batch, rest, is_mask)
    strides = broadcast_strides(layout, (*batch, *rest))
    axes = [(count, step) for count, step in zip(batch, strides, strict=False) if count > 1]
    if any(outer != count * inner for (_, outer), (count, inner) in itertools.pairwise(axes)):
        own = (1, 1, 1, *array.shape)[-3:]
        whole = strided(layout.element, (*batch, *own), broadcast_strides(layout, (*batch, *own)), layout.offset)
        return _strided(array._with(whole).copy(), batch, rest, is_mask)
    steps = (axes[-1][1] if axes else 0, *strides[-3:])
    flat = array._with(contiguous(layout.element, ((high - low) // size,), low))
    return Strided(flat, tuple(step // size for step in steps))


def _check_mask(mask: Input, scores: tuple[int, ...]) -> None:
    element = element_of(mask)
    if element is not BOOL and not (isinstance(element, Scalar) and element.is_float):
        raise TypeError(f"attn_mask must hold booleans or floats, not {element}")
    if len(mask.shape) > len(scores) or any(own not in (1, n) for own, n in zip(mask.shape[::-1], scores[::-1])):  # noqa: B905
        raise ValueError(f"attn_mask has shape {mask.shape}, which doesn't broadcast to the scores' {scores}")


def _checked_lengths(lengths: Input, batch: tuple[int, ...]) -> Array:
    element = element_of(lengths)
    if not (isinstance(element, Scalar) and element.is_int):
        raise TypeError(f"key_length must hold integers, not {element}")
    if lengths.size != 1 and lengths.shape != batch:
        raise ValueError(f"key_length has shape {lengths.shape}, but needs one element or the batch's shape {batch}")
    return asarray(lengths).reshape(lengths.size)


@cached_call
def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = True,
    key_length: ArrayLike | None = None,
    out: OutLike | None = None,
) -> Any:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, on the axes `(..., head, position, feature)`.

    `key_length`, a number or an array, makes `key` and `value` a cache of which only that many positions are in use,
    the queries' own last.
    """
    is_counted = isinstance(key_length, int | np.integer)
    optional = {"attn_mask": attn_mask, "key_length": None if is_counted else key_length}
    named = {"query": query, "key": key, "value": value} | {k: v for k, v in optional.items() if v is not None}
    call = LibraryCall(named, out)
    given = {name: asarray(source, device=call.device) for name, source in zip(named, call.inputs, strict=True)}
    q, k, v = given["query"], given["key"], given["value"]
    element, key_element, value_element = (float_element(given[name], name) for name in ("query", "key", "value"))
    compute, leading = compute_type(element, key_element, value_element), _checked_shapes(q, k, v, enable_gqa)
    batch, heads, queries, keys = leading[:-1], (1, *leading)[-1], q.shape[-2], k.shape[-2]
    factor = real_number(q.shape[-1] ** -0.5 if scale is None else scale, "scale", compute)
    if (mask := given.get("attn_mask")) is not None:
        _check_mask(mask, (*leading, queries, keys))
    lengths = _checked_lengths(given["key_length"], batch) if "key_length" in given else None
    in_use = checked_length(key_length, "key_length") if is_counted else keys
    if in_use > keys:
        raise ValueError(f"key_length is {in_use}, but there is room for {keys} keys")
    output = cast("Array", call.output(out, (*leading, queries, v.shape[-1]), element))
    if not (in_use and output.size):
        output[...] = 0
        return call.finish(output)

    problem = AttentionProblem(
        _strided(q, batch, (heads, *q.shape[-2:])),
        _strided(k, batch, (_heads(k), *k.shape[-2:])),
        _strided(v, batch, (_heads(v), *v.shape[-2:])),
        None if mask is None else _strided(mask, batch, (heads, queries, keys), is_mask=True),
        lengths,
        bool(is_causal),
        public_type(compute),
        np.finfo(compute.dtype).min,
        factor,
        *map(i32, (heads, _heads(k), _heads(v), queries, in_use, in_use - queries if is_counted else 0)),
    )
    flat = cast("Array", flat_output(output))
    launch_attention(problem, flat, math.prod(leading), (q.shape[-1], v.shape[-1]), compute)
    return call.finish(output)


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    out: OutLike | None = None,
) -> Any:
    """`attention`, with torch's name, arguments and defaults."""
    if dropout_p:
        raise UnsupportedError(f"attention has no dropout, so dropout_p must be 0, not {dropout_p!r}")
    return attention(query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa, out=out)
