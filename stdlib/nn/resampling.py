"""`interpolate`. A filter says how one result comes from its neighbours along one axis, and the axes nest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.intrinsics import assume, type_of
from shoal.dsl.scalars import U8, Scalar
from shoal.dsl.types import i64, u8
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.hints import ArrayLike, Number, OutLike, Shape
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.views import Input, View, element_of
from shoal.stdlib.nn.calls import by_planes, delivered, stored
from shoal.stdlib.nn.floats import compute_type, float_element, real_number, widened
from shoal.stdlib.nn.windows import PerAxis, per_axis

_Read: TypeAlias = Callable[[int], Number]
# The input's size, the result's, `scale` and `shift`. Result `i` lies at `(i + shift) * scale - shift`.
_Axis: TypeAlias = tuple[int, int, Number, Number]
_Filter: TypeAlias = Callable[[_Read, int, _Axis], Number]


def _nearest(read: _Read, i: int, axis: _Axis) -> Number:
    size, _, scale, shift = axis
    return read(min(int((i + shift) * scale), size - 1))


def _linear(read: _Read, i: int, axis: _Axis) -> Number:
    size, _, scale, shift = axis
    place = max((i + shift) * scale - shift, 0)
    left = min(int(place), size - 1)
    share = min(place - left, 1)
    return read(left) * (1 - share) + read(min(left + 1, size - 1)) * share


def _keys(distance: Number, a: float) -> Number:
    """Keys's cubic convolution kernel."""
    x = abs(distance)
    return ((a + 2) * x - (a + 3)) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * a if x < 2 else 0


def _cubic(read: _Read, i: int, axis: _Axis) -> Number:
    size, _, scale, shift = axis
    place = (i + shift) * scale - shift
    left, total = math.floor(place), type_of(scale)(0)
    for j in range(left - 1, left + 3):
        total += read(min(max(j, 0), size - 1)) * _keys(place - j, -0.75)
    return total  # type: ignore[no-any-return]


def _area(read: _Read, i: int, axis: _Axis) -> Number:
    size, count = i64(axis[0]), assume(axis[1], low=1)
    low, high, total = int(i * size // count), int(((i + 1) * size + count - 1) // count), type_of(axis[2])(0)
    for j in range(low, high):
        total += read(j)
    return total / (high - low)  # type: ignore[no-any-return]


def _stretched(weight: Callable[[Number], Number], radius: int, read: _Read, i: int, axis: _Axis) -> Number:
    """Antialiasing, as in Pillow: the kernel widens with the scale, and its weights are normalised."""
    size, _, scale, _ = axis
    centre, width = (i + type_of(scale)(0.5)) * scale, max(scale, 1)
    total = weights = type_of(scale)(0)
    for j in range(max(int(centre - radius * width + 0.5), 0), min(int(centre + radius * width + 0.5), size)):
        share = weight((j - centre + 0.5) / width)
        total, weights = total + read(j) * share, weights + share
    return total / weights  # type: ignore[no-any-return]


def _smooth_linear(read: _Read, i: int, axis: _Axis) -> Number:
    return _stretched(lambda distance: max(1 - abs(distance), 0), 1, read, i, axis)


def _smooth_cubic(read: _Read, i: int, axis: _Axis) -> Number:
    return _stretched(lambda distance: _keys(distance, -0.5), 2, read, i, axis)


def _sinc(x: Number) -> Number:
    return math.sin(math.pi * x) / (math.pi * x) if x != 0 else 1


def _lanczos(read: _Read, i: int, axis: _Axis) -> Number:
    return _stretched(lambda x: _sinc(x) * _sinc(x / 3) if abs(x) < 3 else 0, 3, read, i, axis)


# For each mode: its filter, and the number of spatial axes if that is fixed.
_MODES: dict[str, tuple[_Filter, int | None]] = {
    "nearest": (_nearest, None),
    "nearest-exact": (_nearest, None),
    "area": (_area, None),
    "linear": (_linear, 1),
    "bilinear": (_linear, 2),
    "trilinear": (_linear, 3),
    "bicubic": (_cubic, 2),
    "lanczos": (_lanczos, 2),
}
_ANTIALIASED: dict[str, _Filter] = {"bilinear": _smooth_linear, "bicubic": _smooth_cubic, "lanczos": _lanczos}


class _Resampled(View):
    _is_aligned_with_sources = False

    def __init__(self, source: Input, sizes: Shape, filter: _Filter, placing: Sequence[tuple[Number, Number]]) -> None:
        super().__init__((source,), (len(source), *sizes), element_of(source))
        self._filter, self._placing, self._copies = filter, tuple(placing), filter is _nearest

    def _at(self, *index: int) -> Any:
        value = self._filtered(index, index[:1])
        if self.dtype == u8 and not self._copies:
            return u8(min(max(value + 0.5, 0), 255))
        return self.dtype(value)

    def _filtered(self, index: Shape, place: Shape) -> Any:
        """The result at `index`, from those of the input's elements whose indices begin with `place`."""
        source, k = self._sources[0], len(place)
        if k == len(index):
            return source[place] if self._copies else widened(source[place])
        axis = (source.shape[k], self.shape[k], *self._placing[k - 1])
        return self._filter(lambda j: self._filtered(index, (*place, j)), index[k], axis)


def _sizes_and_scales(sizes: Shape, size: Any, scale_factor: Any, recomputes: bool) -> tuple[Shape, list[float]]:
    """The result's spatial shape, and the input's elements for each of its own."""
    if (size is None) == (scale_factor is None) or (size is not None and recomputes):
        raise ValueError("interpolate needs either size or scale_factor, and recompute_scale_factor only the second")
    if size is None:
        factors = [*scale_factor] if np.iterable(scale_factor) else [scale_factor] * len(sizes)
        if len(factors) != len(sizes) or not all(0 < factor < math.inf for factor in factors):
            raise ValueError(f"scale_factor must be one positive number or {len(sizes)}, not {scale_factor!r}")
        size = [math.floor(own * float(factor)) for own, factor in zip(sizes, factors, strict=True)]
        if not recomputes:
            return per_axis(size, "the scaled size", len(sizes)), [1 / float(factor) for factor in factors]
    counts = per_axis(size, "size", len(sizes))
    return counts, [own / count for own, count in zip(sizes, counts, strict=True)]


@cached_call
def interpolate(
    input: ArrayLike,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: OutLike | None = None,
) -> Any:
    """Resizes the axes after `(batch, channel)`."""
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
    filter, rank = _MODES[mode]
    if align_corners is not None and rank is None:
        raise ValueError(f"align_corners has no meaning in mode {mode!r}")
    if antialias and mode not in _ANTIALIASED:
        raise ValueError(f"antialias needs mode 'bilinear', 'bicubic' or 'lanczos', not {mode!r}")
    if mode == "lanczos" and not antialias:
        raise ValueError("mode 'lanczos' needs antialias=True")
    call = LibraryCall({"input": input}, out)
    source = stored(call, call.inputs[0])
    is_copied = filter is _nearest and isinstance(element_of(source), Scalar)
    compute = compute_type() if is_copied or element_of(source) is U8 else compute_type(float_element(source, "input"))
    sizes = source.shape[2:]
    if not sizes or not all(sizes) or len(sizes) != (rank or len(sizes)):
        raise ValueError(
            f"input has shape {source.shape}, but mode {mode!r} needs a batch, channels "
            f"and {rank or 'some'} spatial axes that aren't empty"
        )
    counts, scales = _sizes_and_scales(sizes, size, scale_factor, bool(recompute_scale_factor))
    if align_corners:
        scales = [(own - 1) / (count - 1) if count > 1 else 0 for own, count in zip(sizes, counts, strict=True)]
    elif antialias or filter is _linear or (mode == "nearest" and len(sizes) == 2):
        # In these cases torch copies an axis that keeps its size, whatever its scale factor.
        scales = [1 if own == count else scale for own, count, scale in zip(sizes, counts, scales, strict=True)]
    shift = 0 if align_corners or mode == "nearest" else 0.5
    placing = [(real_number(scale, "scale", compute), real_number(shift, "shift", compute)) for scale in scales]
    filter = _ANTIALIASED[mode] if antialias else filter
    return delivered(call, by_planes(source, len(sizes), lambda x: _Resampled(x, counts, filter, placing)), out)
