"""`numpy.fft`: discrete Fourier transforms, as one transform of the library's for each axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from shoal.dsl.scalars import F32, F64, float_info
from shoal.runtime.device.api import DeviceLike
from shoal.stdlib.algorithms.fft.api import Kind, fourier_transform
from shoal.stdlib.core.hints import ArrayLike, Axes, DTypeLike
from shoal.stdlib.numpy.creation import arange
from shoal.stdlib.numpy.functions import Out, asarray, host_number, implements, into, mapped
from shoal.stdlib.numpy.manipulation import roll
from shoal.stdlib.numpy.ndarray import ndarray, wrap
from shoal.stdlib.numpy.promotion import as_dtype, inexact_type

_Sizes: TypeAlias = Sequence[int] | None


def _scale(norm: str | None, n: int, is_inverse: bool) -> float:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm!r}; should be "backward", "ortho" or "forward"')
    return 1 / math.sqrt(n) if norm == "ortho" else 1 / n if (norm == "forward") != is_inverse else 1.0


def _transform(x: ndarray, n: int | None, axis: int, norm: str | None, kind: Kind, is_inverse: bool) -> ndarray:
    axis, dtype = normalize_axis_index(axis, x.ndim), inexact_type(x)
    if kind == "r2c" and dtype.kind == "c":
        raise TypeError(f"a real transform takes real numbers, not {dtype}: use fft, or pass a.real")
    n = operator.index(n) if n is not None else 2 * (x.shape[axis] - 1) if kind == "c2r" else x.shape[axis]
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified")
    part = F64 if float_info(dtype).bits == 64 else F32
    result = wrap(fourier_transform(x._array, axis, n, part, is_inverse, _scale(norm, n, is_inverse), kind))
    return result.astype(dtype) if kind == "c2r" and dtype == np.float16 else result


def _of_one_axis(name: str, kind: Kind, is_inverse: bool) -> None:
    @implements(f"fft.{name}")
    def function(
        a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Out = None
    ) -> ndarray:
        return into(out, _transform(asarray(a), n, axis, norm, kind, is_inverse))


def _transform_axes(a: ArrayLike, s: _Sizes, axes: _Sizes, norm: str | None, kind: Kind, is_inverse: bool) -> ndarray:
    """The last of the axes is the real one, so it comes first from real numbers, and last back to them."""
    x = asarray(a)
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} sizes, but there are {len(axes)} axes")
    if kind != "c2c" and not len(axes):
        raise IndexError("a real transform needs at least one axis")
    sizes = [None] * len(axes) if s is None else [x.shape[k] if n == -1 else n for n, k in zip(s, axes, strict=True)]
    for step in range(len(axes)) if kind == "c2r" else reversed(range(len(axes))):
        x = _transform(x, sizes[step], axes[step], norm, kind if step == len(axes) - 1 else "c2c", is_inverse)
    return x


def _of_axes(name: str, kind: Kind, is_inverse: bool, default_axes: _Sizes) -> None:
    @implements(f"fft.{name}")
    def function(
        a: ArrayLike, s: _Sizes = None, axes: _Sizes = default_axes, norm: str | None = None, out: Out = None
    ) -> ndarray:
        return into(out, _transform_axes(a, s, axes, norm, kind, is_inverse))


_FAMILIES: dict[str, tuple[Kind, bool]] = {
    "fft": ("c2c", False),
    "ifft": ("c2c", True),
    "rfft": ("r2c", False),
    "irfft": ("c2r", True),
}
for _name, _family in _FAMILIES.items():
    _of_one_axis(_name, *_family)
    _of_axes(f"{_name}2", *_family, (-2, -1))
    _of_axes(f"{_name}n", *_family, None)
_of_one_axis("hfft", "c2r", False)
_of_one_axis("ihfft", "r2c", True)


def _frequency(k: int, n: int, first_negative: int, step: float) -> float:
    return (k - n if k >= first_negative else k) * step


def _frequencies(
    n: int, count: int, first_negative: int, d: float, dtype: DTypeLike | None, device: DeviceLike
) -> ndarray:
    if not isinstance(n, int) or n < 1:
        raise ValueError(f"n should be a positive integer, not {n!r}")
    real = as_dtype(dtype, device)
    if real.kind != "f":
        raise ValueError(f"dtype must be a real floating type, not {real}")
    indices = arange(count, dtype=np.int32, device=device)
    return mapped(_frequency, indices, np.int32(n), np.int32(first_negative), real.type(1 / (n * float(d))))


@implements("fft.fftfreq")
def fftfreq(n: int, d: float = 1.0, device: DeviceLike = None, *, dtype: DTypeLike | None = None) -> ndarray:
    n = host_number(n)
    return _frequencies(n, n, (n + 1) // 2, d, dtype, device)


@implements("fft.rfftfreq")
def rfftfreq(n: int, d: float = 1.0, device: DeviceLike = None, *, dtype: DTypeLike | None = None) -> ndarray:
    n = host_number(n)
    return _frequencies(n, n // 2 + 1, n, d, dtype, device)


def _shifted(x: ndarray, axes: Axes, direction: int) -> ndarray:
    chosen = tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], chosen) if chosen else x.copy()


@implements("fft.fftshift")
def fftshift(x: ArrayLike, axes: Axes = None) -> ndarray:
    return _shifted(asarray(x), axes, 1)


@implements("fft.ifftshift")
def ifftshift(x: ArrayLike, axes: Axes = None) -> ndarray:
    return _shifted(asarray(x), axes, -1)
