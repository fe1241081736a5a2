"""Convolution, correlation and window functions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from shoal.dsl.language import global_id
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.element_ops import cast
from shoal.stdlib.core.hints import ArrayLike
from shoal.stdlib.numpy.creation import arange, empty, ones
from shoal.stdlib.numpy.functions import asarray, implements, inexact, mapped, promoted
from shoal.stdlib.numpy.manipulation import with_rank
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import FLOAT16, FLOAT32, INT32

_BLOCK = 256  # terms that are added up before they join the total, which bounds the rounding error


@kernel
def _convolve(signal: Array, taps: Array, first: int, out: Array) -> None:
    """Direct convolution. Neighbouring threads read neighbouring elements of the signal, and the same tap."""
    n = global_id() + first
    total, stop = cast(0, out.dtype), min(n + 1, len(taps))
    for start in range(max(n + 1 - len(signal), 0), stop, _BLOCK):
        part = cast(0, out.dtype)
        for k in range(start, min(start + _BLOCK, stop)):
            part += signal[n - k] * taps[k]
        total += part
    out[global_id()] = total


def _convolution(a: ndarray, v: ndarray, mode: str, leans_right: bool) -> ndarray:
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"a and v must have one axis and some elements, not shapes {a.shape} and {v.shape}")
    signal, taps = promoted(*sorted((a, v), key=len, reverse=True))
    n, m = len(signal), len(taps)
    spans = {"full": (0, n + m - 1), "same": ((m - 1 + leans_right) // 2, n), "valid": (m - 1, n - m + 1)}
    if mode not in spans:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    working = INT32 if signal.dtype == bool else FLOAT32 if signal.dtype == FLOAT16 else signal.dtype
    result = empty(spans[mode][1], working)
    _convolve[len(result)](
        asarray(signal, working)._array, asarray(taps, working)._array, spans[mode][0], result._array
    )
    return asarray(result, signal.dtype)


@implements("convolve")
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> ndarray:
    return _convolution(with_rank(a, 1), with_rank(v, 1), mode, False)


@implements("correlate")
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> ndarray:
    x, y = with_rank(a, 1), with_rank(v, 1)
    return _convolution(x, y[::-1].conj(), mode, len(y) > len(x))


def _window_positions(length: int) -> ndarray:
    """That many evenly spaced points, from -1 to 1."""
    return arange(1 - length, length, 2, float) / max(length - 1, 1)


def _cosine_window(length: int, weights: Sequence[float]) -> ndarray:
    if length <= 1:
        return ones(max(length, 0))
    angles = _window_positions(length) * math.pi
    return asarray(sum(weight * np.cos(k * angles) for k, weight in enumerate(weights)))


@implements("hanning")
def hanning(M: int) -> ndarray:
    return _cosine_window(M, (0.5, 0.5))


@implements("hamming")
def hamming(M: int) -> ndarray:
    return _cosine_window(M, (0.54, 0.46))


@implements("blackman")
def blackman(M: int) -> ndarray:
    return _cosine_window(M, (0.42, 0.5, 0.08))


@implements("bartlett")
def bartlett(M: int) -> ndarray:
    return 1 - abs(_window_positions(M))


@implements("kaiser")
def kaiser(M: int, beta: float) -> ndarray:
    return i0(beta * (1 - _window_positions(M) ** 2).clip(min=0) ** 0.5) / i0(float(beta))


def _bessel_i0(x: float) -> float:
    """The power series, whose terms are all positive; or from 20 on, the asymptotic one (DLMF 10.25.2 and 10.40.1)."""
    size = abs(x)
    total = term = cast(1, type(x))
    for k in range(1, 36):
        term *= size * size / (4 * k * k) if size < 20 else (2 * k - 1) ** 2 / (8 * k * size)
        total += term
    return total if size < 20 else total * math.exp(size / 2) / math.sqrt(math.tau * size) * math.exp(size / 2)  # type: ignore[no-any-return]


@implements("i0")
def i0(x: ArrayLike) -> ndarray:
    return mapped(_bessel_i0, inexact(x))
