"""Whisper's front end: a log-mel spectrogram, computed on the device a window at a time."""

from __future__ import annotations

import math

import numpy as np

import shoal
from shoal import Array, f32, global_id, kernel

SAMPLE_RATE = 16000
HOP = 160  # samples from one frame to the next
_FRAME = 400  # samples in a frame
_MIN_POWER = 1e-10
_DYNAMIC_RANGE = 8  # powers of ten below the loudest bin of the whole recording


def mel_filters(bins: int) -> np.ndarray:
    """Triangles of equal area, evenly spaced on Slaney's mel scale: linear up to 1 kHz, and logarithmic above."""
    knee, growth = 15, 6.4 ** (1 / 27)  # 1 kHz in mels, and the ratio of frequencies for each mel above it
    mels = np.linspace(0, knee + math.log(SAMPLE_RATE / 2 / 1000, growth), bins + 2)
    corners = 1000 * np.where(mels < knee, mels / knee, growth ** (mels - knee))
    hertz = np.fft.rfftfreq(_FRAME, 1 / SAMPLE_RATE)
    triangles = [np.interp(hertz, corners[k : k + 3], [0, 2 / (corners[k + 2] - corners[k]), 0]) for k in range(bins)]
    return np.array(triangles, np.float32)


@kernel
def cut_frames(samples: Array[f32], taper: Array[f32], frames: Array[f32]) -> None:
    at = global_id()
    frames[at] = samples[at // _FRAME * HOP + at % _FRAME] * taper[at % _FRAME]


@kernel
def scale_and_pad(logarithms: Array[f32], floor: float, frames: int, valid: int, scaled: Array[f32]) -> None:
    at = global_id()
    scaled[at] = (max(logarithms[at], floor) + 4) / 4 if at % frames < valid else 0


class Spectrogram:
    """The spectrogram of mono samples at `SAMPLE_RATE`, on the default device.

    As in `transformers`, a recording shorter than a window is padded with silence, and a longer one's last window is
    padded with zeros after scaling.
    """

    def __init__(self, samples: np.ndarray, bins: int, window: int) -> None:
        self._samples = np.pad(samples, (0, missing)) if (missing := window * HOP - len(samples)) > 0 else samples
        self._window = window
        self.frames = len(self._samples) // HOP
        self._taper = shoal.asarray(np.hanning(_FRAME + 1)[:-1], f32)  # a periodic Hann window
        self._filters = shoal.asarray(mel_filters(bins))
        self._first_window = self._logarithms(0)
        later = (
            self._logarithms(first)[:, : self.frames - first].max() for first in range(window, self.frames, window)
        )
        self._floor = max([self._first_window.max(), *later]) - _DYNAMIC_RANGE

    def window(self, first: int) -> Array:
        """The window that starts at that frame, with the axes `(mel bin, frame)`."""
        logarithms = self._logarithms(first) if first else self._first_window
        scaled = shoal.empty(logarithms.shape, f32)
        scale_and_pad[scaled.size](logarithms.ravel(), self._floor, self._window, self.frames - first, scaled.ravel())
        return scaled

    def _logarithms(self, first: int) -> Array:
        frames = shoal.empty((self._window, _FRAME), f32)
        cut_frames[frames.size](shoal.asarray(self._around(first)), self._taper, frames.ravel())
        spectra = np.fft.rfft(frames)
        powers = spectra.real**2 + spectra.imag**2
        return shoal.matmul(self._filters, powers.T, epilogue=lambda power: math.log10(max(power, _MIN_POWER)))

    def _around(self, first: int) -> np.ndarray:
        """The samples that the window's frames cover. Frames are centred, so the recording is mirrored at its ends."""
        start = first * HOP - _FRAME // 2
        end = start + (self._window - 1) * HOP + _FRAME
        present = self._samples[max(start, 0) : end]
        return np.pad(present, (max(-start, 0), max(end - len(self._samples), 0)), "reflect")
