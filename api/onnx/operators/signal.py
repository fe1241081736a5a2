"""Fourier transforms. A signal's last axis has its real part, and any imaginary part."""

from __future__ import annotations

import numpy as np

from shoal.onnx.operators.registry import Known, operator
from shoal.onnx.tensors import DTYPES, Tensor
from shoal.stdlib.core.shapes import checked_axis


def _as_numbers(signal: Tensor) -> Tensor:
    return signal[..., 0] if signal.shape[-1] == 1 else signal[..., 0] + 1j * signal[..., 1]


def _as_signal(numbers: Tensor) -> Tensor:
    return np.stack([numbers.real, numbers.imag], -1) if numbers.dtype.kind == "c" else numbers[..., None]


def _transform(numbers: Tensor, length: int | None, axis: int, inverse: int, onesided: int) -> Tensor:
    if inverse:
        return _as_signal((np.fft.irfft if onesided else np.fft.ifft)(numbers, length, axis))
    return _as_signal((np.fft.rfft if onesided else np.fft.fft)(numbers, length, axis))


@operator("DFT", since=20, widens=True)
def dft(
    signal: Tensor, length: Known | None = None, axis: Known | None = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    along = checked_axis(-2 if axis is None else axis.item(), signal.ndim)
    return _transform(_as_numbers(signal), None if length is None else length.item(), along, inverse, onesided)


@operator("DFT", widens=True)
def dft_by_attribute(
    signal: Tensor, length: Known | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(signal, length, np.array(axis), inverse=inverse, onesided=onesided)


@operator("STFT", widens=True)
def stft(
    signal: Tensor, step: Known, window: Tensor | None = None, length: Known | None = None, *, onesided: int = 1
) -> Tensor:
    size = length.item() if length is not None else signal.shape[1] if window is None else len(window)
    numbers = _as_numbers(signal if signal.ndim == 3 else signal[..., None])
    frames = np.lib.stride_tricks.sliding_window_view(numbers, size, 1)[:, :: step.item()]
    return _transform(frames if window is None else frames * window, None, -1, 0, onesided)


@operator("MelWeightMatrix", runs_on_host=True)
def mel_weights(
    bands: Known, dft_length: Known, sample_rate: Known, lowest: Known, highest: Known, *, output_datatype: int = 1
) -> Tensor:
    """Triangular filters, whose corners are evenly spaced in mels and rounded down to the transform's bins."""
    low, high = (2595 * np.log10(1 + edge.item() / 700) for edge in (lowest, highest))
    hertz = 700 * (10 ** (np.linspace(low, high, bands.item() + 2, endpoint=False) / 2595) - 1)
    corners = (dft_length.item() + 1) * hertz // sample_rate.item()
    bins, (left, peak, right) = (
        np.arange(dft_length.item() // 2 + 1)[:, None],
        (corners[:-2], corners[1:-1], corners[2:]),
    )
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(DTYPES[output_datatype])
