"""Attention, by the fused kernel. What that can't do is declined, and runs as the separate operators."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.onnx.operators.reductions import largest
from shoal.onnx.operators.registry import Anywhere, operator
from shoal.onnx.tensors import Tensor, as_array, as_tensor, is_float, is_on_host, on_device, widened
from shoal.stdlib import nn
from shoal.stdlib.nn.attention_api import MAX_FEATURES


def _suits_kernel(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return all(x.ndim >= 2 and x.size and x.shape[-1] <= MAX_FEATURES and is_float(x) for x in (query, key, value))


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any) -> Tensor:
    given = None if mask is None else as_array(mask)
    return as_tensor(nn.attention(as_array(query), as_array(key), as_array(value), given, **options))


@operator("shoal.MaskPeaks", runs_on_host=True, widens=True)
def find_mask_peaks(mask: Tensor) -> Tensor:
    return largest(np.atleast_1d(mask), (-1,))


@operator("shoal.Attention")
def fused_attention(
    query: Tensor,
    key_columns: Tensor,
    value: Tensor,
    mask: Tensor | None,
    mask_peaks: Anywhere | None,
    blind_weight: Anywhere | None,
    blind_mask: Anywhere | None,
    *factors: Anywhere,
    powers: list[int],
    axis: int,
) -> Any:
    """`softmax(query @ key_columns * scale + mask, axis) @ value`. The scale is the product of `factors` to `powers`.

    A query that sees no key gives NaN, unless the model replaces its weights by `blind_weight`. It may know such a
    query by all of its mask being `blind_mask`.
    """
    if min(query.ndim, key_columns.ndim) < 2 or not _suits_kernel(query, key_columns.mT, value):
        return NotImplemented
    if query.dtype != value.dtype:  # the kernel rounds its result to the query's type
        return NotImplemented
    batch = np.broadcast_shapes(query.shape[:-2], key_columns.shape[:-2])
    scores = (*batch, query.shape[-2], key_columns.shape[-1])
    if axis not in (-1, len(scores) - 1) or (mask is not None and np.broadcast_shapes(mask.shape, scores) != scores):
        return NotImplemented
    scalars = [x for x in (blind_weight, blind_mask, *factors) if x is not None]
    if not all(is_on_host(x) and x.size == 1 and x.ndim <= len(scores) for x in scalars):
        return NotImplemented
    if blind_weight or not all(factors) or (blind_mask is not None and float(blind_mask.item()) != -math.inf):
        return NotImplemented
    scale = math.prod(float(x.item()) ** power for x, power in zip(factors, powers, strict=True))
    result = _attend(query, key_columns.mT, value, mask, scale=scale, enable_gqa=False)
    if mask_peaks is None or (is_on_host(mask_peaks) and not np.any(mask_peaks == -math.inf)):
        return result
    # The kernel gives 0 for a query that sees no key, where a softmax gives NaN.
    highest = np.broadcast_to(on_device(mask_peaks), result.shape)
    # Models go on to put positions before heads, which then needs no copy.
    axes = (-3, -2) if result.ndim > 2 else (0, 0)
    return np.where(highest.swapaxes(*axes) == -math.inf, math.nan, result.swapaxes(*axes)).swapaxes(*axes)


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    outputs: int,
) -> Any:
    if outputs > 3 or softcap or key_lengths is not None:
        return NotImplemented
    is_packed = query.ndim == 3
    if is_packed:
        query, key, value = _by_head(query, q_num_heads), _by_head(key, kv_num_heads), _by_head(value, kv_num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        past, key, value = past_key.shape[2], np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
    is_plain_mask = mask is None or (mask.shape[-1:] == key.shape[2:3] and (is_float(mask) or mask.dtype == np.bool_))
    if not (is_plain_mask and _suits_kernel(query, key, value)):
        return NotImplemented
    if is_causal and past:
        is_seen = on_device(np.tri(query.shape[2], key.shape[2], past, dtype=np.bool_))
        hidden = -math.inf if mask is not None and is_float(mask) else False
        mask = is_seen if mask is None else np.where(is_seen, widened(mask), hidden)
    result = _attend(query, key, value, mask, is_causal=bool(is_causal and not past), scale=scale)
    if is_packed:
        result = result.transpose(0, 2, 1, 3).reshape(len(result), result.shape[2], -1)
    return result, key, value


def _by_head(x: Tensor, heads: int) -> Tensor:
    if heads < 1:
        raise ValueError("Attention on three axes needs q_num_heads and kv_num_heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)
