"""`Resize` and `GridSample`. Both are separable: along each axis a result is a weighted sum of a few taps."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from shoal.onnx.operators.registry import Ints, Known, chosen, operator
from shoal.onnx.tensors import Tensor, along, as_floats, converted, on_device, widened

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"linear": 1, "cubic": 2}


def _filter(distance: Tensor, mode: str, a: float = -0.75) -> Tensor:
    """The tent, or Keys's cubic convolution kernel."""
    x = abs(distance)
    if mode == "linear":
        return np.where(x < 1, 1 - x, 0)
    return np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, np.where(x < 2, (((x - 5) * x + 8) * x - 4) * a, 0))


def _places(mode: str, size: int, count: int, width: float, start: float, end: float) -> Tensor:
    """Where in an axis of `size` elements each of `count` results lies. `width` is that count before rounding."""
    i = np.arange(count, dtype=np.float64)
    # Scales are `f32`, so that 3 / 0.6 is a whole number only after rounding to that type.
    scaled, centred = (((i + shift) * size / width).astype(np.float32).astype(np.float64) - shift for shift in (0, 0.5))
    spread = i / (count - 1) if count > 1 else i + 0.5
    places = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + size / 2 * (1 - count / width),
        "pytorch_half_pixel": centred * (count > 1),
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": i * (size - 1) / max(count - 1, 1),
        "asymmetric": scaled,
        "tf_crop_and_resize": (start + spread * (end - start)) * (size - 1),
    }
    return places[chosen("coordinate_transformation_mode", mode, *places)]


def _widths(sizes: list[int], scales: Tensor | None, wanted: list[int] | None, policy: str) -> list[tuple[int, float]]:
    """For each axis, its new size, and that before rounding."""
    if not wanted:
        if scales is None or scales.size != len(sizes) or not np.all(scales > 0):
            raise ValueError(f"Resize needs sizes, or a positive scale for each of {len(sizes)} axes")
        return [(int(np.float32(size) * s), size * float(s)) for size, s in zip(sizes, scales, strict=True)]
    ratios = [count / size if size else 1 for count, size in zip(wanted, sizes, strict=True)]
    if chosen("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller") == "stretch":
        return [(count, count) for count in wanted]
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [(int(size * ratio + 0.5), size * ratio) for size in sizes]


@operator("Resize", since=11, widens=True)
def resize(
    x: Tensor,
    roi: Known | None = None,
    scales: Known | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """The taps and their weights follow from the shapes, so the host makes them."""
    named, dtype = normalize_axis_tuple(axes or range(x.ndim), x.ndim), x.dtype
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None and roi.size > 0
    bounds = np.reshape(roi, (2, -1)).T.tolist() if is_cropped and roi is not None else [[0, 1]] * len(named)
    widths = _widths([x.shape[axis] for axis in named], scales, sizes, keep_aspect_ratio_policy)
    outside = []
    for axis, (count, width), (start, end) in zip(named, widths, bounds, strict=True):
        size = x.shape[axis]
        if count == size == width and (start, end) == (0, 1):
            continue
        places = _places(coordinate_transformation_mode, size, count, width, start, end)
        if is_cropped:
            outside.append(on_device(along(axis, x.ndim, (places < 0) | (places > size - 1))))
        if chosen("mode", mode, "nearest", *_RADII) == "nearest" or not count:
            nearest = _ROUNDINGS[chosen("nearest_mode", nearest_mode, *_ROUNDINGS)](places)
            x = np.take(x, on_device(np.clip(nearest, 0, size - 1).astype(np.int32)), axis)
            continue
        stretch = max(1, size / width) if antialias else 1
        radius = math.ceil(_RADII[mode] * stretch)
        taps = np.floor(places)[:, None] + np.arange(1 - radius, radius + 1)
        weights = _filter((taps - places[:, None]) / stretch, mode, cubic_coeff_a)
        if exclude_outside:
            weights = weights * ((taps >= 0) & (taps < size))
        x = _weighted(x, axis, np.clip(taps, 0, size - 1), weights / weights.sum(1, keepdims=True))
    for is_outside in outside:
        x = np.where(is_outside, x.dtype.type(extrapolation_value), x)
    if x.dtype == dtype:
        return x
    rounded: Tensor = np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rounded.astype(dtype)


def _weighted(x: Tensor, axis: int, taps: Tensor, weights: Tensor) -> Tensor:
    real = as_floats(x)
    gathered = np.take(real, on_device(taps.T.astype(np.int32)), axis)  # the taps come before the results
    factors = on_device(weights.T.astype(real.dtype).reshape(*weights.T.shape, *(1,) * (x.ndim - 1 - axis)))
    return np.sum(gathered * factors, axis)  # type: ignore[no-any-return]


@operator("Resize", "Upsample", since=9, widens=True)
def upsample(x: Tensor, scales: Known, *, mode: str = "nearest") -> Tensor:
    return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _reflected(places: Tensor, low: float, high: float) -> Tensor:
    period = 2 * (high - low)
    folded: Tensor = high - abs((places - low) % period - period / 2) if period else places * 0
    return folded


def _grid_taps(unit: Tensor, size: int, mode: str, padding: str, align_corners: int) -> list[tuple[Tensor, Tensor]]:
    """The indices and weights along one axis, for coordinates from -1 to 1. A tap in zero padding has no weight."""
    low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
    places = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
    if mode != "cubic" and padding != "zeros":
        places = np.clip(_reflected(places, low, high) if padding == "reflection" else places, 0, size - 1)
    if mode == "nearest":
        pairs = [(np.rint(places), np.ones_like(places))]
    else:
        taps = [np.floor(places) + k for k in range(1 - _RADII[mode], _RADII[mode] + 1)]
        pairs = [(tap, _filter(tap - places, mode)) for tap in taps]
    found = []
    for tap, weight in pairs:
        inside = np.fmin(np.fmax(_reflected(tap, low, high) if padding == "reflection" else tap, 0), size - 1)
        found.append((inside.astype(np.int32), np.where(inside == tap, weight, 0) if padding == "zeros" else weight))
    return found


@operator("GridSample", widens=True)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = chosen("mode", mode.removeprefix("bi"), "nearest", *_RADII)
    padding, sizes = chosen("padding_mode", padding_mode, "zeros", "border", "reflection"), x.shape[2:]
    points = widened(grid).reshape(len(grid), 1, math.prod(grid.shape[1:-1]), len(sizes))
    by_axis = [_grid_taps(points[..., -1 - k], size, mode, padding, align_corners) for k, size in enumerate(sizes)]
    planes = x.reshape(*x.shape[:2], math.prod(sizes))

    def term(corner: tuple[tuple[Tensor, Tensor], ...]) -> Tensor:
        flat, weight = corner[0]
        for size, (index, share) in zip(sizes[1:], corner[1:], strict=True):
            flat, weight = flat * size + index, weight * share
        return np.where(weight == 0, 0, np.take_along_axis(planes, flat, 2) * weight)

    result = functools.reduce(np.add, map(term, itertools.product(*by_axis)))
    return converted(result, x.dtype).reshape(*x.shape[:2], *grid.shape[1:-1])
