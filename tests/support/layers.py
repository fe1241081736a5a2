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


def windows(x, taps, stride, margins, dilation, fill=0.0):
    """The axes (batch, channel, row, column, tap's row, tap's column)."""
    padded = np.pad(wide(x), [(0, 0), (0, 0), *margins], constant_values=fill)
    spans = [(count - 1) * step + 1 for count, step in zip(taps, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(x, weight, bias, stride=(1, 1), margins=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    patches = np.split(windows(x, weight.shape[2:], stride, margins, dilation), groups, 1)
    parts = [
        np.einsum("ncijpq,fcpq->nfij", *pair) for pair in zip(patches, np.split(wide(weight), groups), strict=True)
    ]
    return np.concatenate(parts, 1) + wide(bias)[:, None, None]


def conv_transpose2d(x, weight, bias, stride, padding, output_padding, groups, dilation):
    """A convolution of the input, spread out with zeros, with the flipped filters."""
    spread = np.zeros((*x.shape[:2], *((np.array(x.shape[2:]) - 1) * stride + 1)))
    spread[:, :, :: stride[0], :: stride[1]] = x
    flipped = np.concatenate([part.swapaxes(0, 1) for part in np.split(weight, groups)])[..., ::-1, ::-1]
    reach = (np.array(weight.shape[2:]) - 1) * dilation
    whole = conv2d(spread, flipped, bias, (1, 1), np.transpose([reach, reach + output_padding]), dilation, groups)
    return whole[:, :, padding[0] : whole.shape[2] - padding[0], padding[1] : whole.shape[3] - padding[1]]
