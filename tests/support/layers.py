"""The layers of `shoal.nn` in NumPy, in f64."""

import math

import numpy as np


def wide(x):
    return np.asarray(x).astype(np.float64)


def softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        powers = np.exp(wide(x) - wide(x).max(axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axis, keepdims=True)


def rms_norm(x, weight=1.0, eps=1e-6, axes=-1):
    return wide(x) / np.sqrt((wide(x) ** 2).mean(axes, keepdims=True) + eps) * wide(weight)


def layer_norm(x, weight=1.0, bias=0.0, eps=1e-5, axes=-1):
    return rms_norm(wide(x) - wide(x).mean(axes, keepdims=True), weight, eps, axes) + wide(bias)


def gelu(x, approximate="none"):
    x = wide(x)
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * np.vectorize(math.erfc, "d")(-x / math.sqrt(2))


def attention(query, key, value, attn_mask=None, is_causal=False, scale=None, key_length=None):
    query, key, value = map(wide, (query, key, value))
    if query.ndim > 2 and key.ndim > 2 and key.shape[-3] < query.shape[-3]:
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    queries, keys = query.shape[-2], key.shape[-2]
    scores = query @ key.swapaxes(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    live = np.asarray(keys if key_length is None else key_length)
    live = live.reshape((*live.shape, 1, 1, 1) if live.size > 1 else ())
    seen = np.arange(queries)[:, None] + 1 + (0 if key_length is None else live - queries) if is_causal else live
    scores = np.where(np.arange(keys) < np.minimum(seen, live), scores, -np.inf)
    return np.where(np.isneginf(scores).all(-1, keepdims=True), 0, softmax(scores)) @ value


def assert_close(found, wanted, dtype=np.float32, scale=1.0, ulps=16):
    """Within rounding to `dtype`, plus that many units in the last place of the working type at the size `scale`."""
    found = np.asarray(found)
    assert (found.dtype, found.shape) == (np.dtype(dtype), wanted.shape)
    slack = ulps * np.finfo(np.promote_types(dtype, np.float32)).eps * scale + np.finfo(dtype).smallest_subnormal
    with np.errstate(invalid="ignore"):
        agrees = np.abs(wide(found) - wanted) <= slack + np.finfo(dtype).eps * np.abs(wanted)
    wrong = np.argwhere(~(agrees | (found == wanted) | (np.isnan(found) & np.isnan(wanted))))
    assert not len(wrong), f"at {wrong[0]} of {wanted.shape}: {found[*wrong[0]]}, not {wanted[*wrong[0]]}"
