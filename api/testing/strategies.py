"""Hypothesis strategies for the arrays on which parallel code goes wrong."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.scalars import SCALARS
from shoal.runtime.array.dtypes import HostArray, element_type
from shoal.testing import samples

try:
    from hypothesis import strategies as st
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("the strategies of shoal.testing need Hypothesis: pip install hypothesis") from error

_MAX_DRAWN = 16  # values that the first pattern draws one by one, and then repeats; the others come from a seed
_PATTERNS = ("drawn", "random", "few values", "runs", "ascending", "descending", "constant")
_EDGE_SHARE = 0.1
_MODERATE = 100.0


def dtypes(kinds: str = "biuf", *, max_bits: int = 64) -> st.SearchStrategy[Any]:
    """Scalar types of NumPy's kinds "b", "i", "u" and "f". Of them all, only `f64` needs a feature of the device."""
    chosen = [scalar for scalar in SCALARS if scalar.dtype.kind in kinds and 8 * scalar.size <= max_bits]
    if not chosen or set(kinds) - set("biuf"):
        raise ValueError(f"kinds are letters of 'biuf' and max_bits leaves some type, unlike {kinds!r} and {max_bits}")
    return st.sampled_from([scalar.dtype.type for scalar in sorted(chosen, key=lambda scalar: scalar.size != 4)])


def sizes(min_size: int = 0, max_size: int = 5000) -> st.SearchStrategy[int]:
    """Lengths, often tiny or within one of a whole number of subgroups, groups or tiles."""
    if not 0 <= min_size <= max_size:
        raise ValueError(f"sizes need 0 <= min_size <= max_size, not {min_size} and {max_size}")
    rounds = (times << bits for bits in range(5, max_size.bit_length()) for times in (1, 3))
    edges = {size + step for size in rounds for step in (-1, 0, 1)} | {min_size, max_size}
    return st.one_of(
        st.integers(min_size, min(max_size, min_size + _MAX_DRAWN)),
        st.sampled_from(sorted(size for size in edges if min_size <= size <= max_size)),
        st.integers(min_size, max_size),
    )


def arrays(
    dtype: Any,
    shape: Any = None,
    *,
    min_size: int = 0,
    max_size: int = 5000,
    min_value: float | None = None,
    max_value: float | None = None,
    extremes: bool = False,
) -> st.SearchStrategy[HostArray]:
    """NumPy arrays of any Shoal type: random, with repeats or runs, sorted or constant.

    `dtype` and `shape` may be strategies; with no shape there is one axis, of `sizes(min_size, max_size)`. Unless
    bounded, integers cover their type and floats lie within 100 of zero. `extremes` adds NaN, the infinities, -0.0 and
    the largest and smallest normal floats, as far as the bounds allow.
    """
    if min_value is not None and max_value is not None and min_value > max_value:
        raise ValueError(f"min_value {min_value} is above max_value {max_value}")
    types = dtype if isinstance(dtype, st.SearchStrategy) else st.just(element_type(dtype))
    shapes = shape if isinstance(shape, st.SearchStrategy) else st.just(shape)
    return _arrays(types, sizes(min_size, max_size) if shape is None else shapes, (min_value, max_value), extremes)


@st.composite
def _arrays(
    draw: st.DrawFn, types: Any, shapes: Any, bounds: tuple[float | None, float | None], extremes: bool
) -> HostArray:
    element, drawn = element_type(draw(types)), draw(shapes)
    shape = tuple(drawn) if np.ndim(drawn) else (drawn,)

    def one_by_one(dtype: np.dtype[Any], count: int) -> HostArray:
        low, high, edges = _domain(dtype, bounds, extremes)
        if dtype.kind == "f":
            width: Any = 8 * dtype.itemsize
            tiny = float(np.finfo(dtype).smallest_normal)  # devices may flush what is smaller
            plain: Any = st.floats(low, high, width=width).map(
                lambda v: v if abs(v) >= tiny else max(low, min(0.0, high))
            )
        else:
            plain = st.integers(low, high)
        values = [draw(plain | st.sampled_from(edges.tolist())) for _ in range(min(count, _MAX_DRAWN))]
        return np.resize(np.array(values, dtype), count)

    pattern = draw(st.sampled_from(_PATTERNS))
    if pattern == "drawn" or 0 in shape:
        return samples.build(element, shape, one_by_one)
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))

    def seeded(dtype: np.dtype[Any], count: int) -> HostArray:
        low, high, edges = _domain(dtype, bounds, extremes)
        values = samples.uniform(rng, dtype, count, low, high)
        return _arranged(np.where(rng.random(count) < _EDGE_SHARE, rng.choice(edges, count), values), pattern, rng)

    return samples.build(element, shape, seeded)


def _domain(
    dtype: np.dtype[Any], bounds: tuple[float | None, float | None], extremes: bool
) -> tuple[Any, Any, HostArray]:
    """The range of ordinary values, and the special ones to mix in."""
    least, most = samples.whole_range(dtype)
    low, high = (
        (least if bounds[0] is None else max(least, bounds[0])),
        (most if bounds[1] is None else min(most, bounds[1])),
    )
    edges = samples.edge_values(dtype).tolist()
    if dtype.kind == "f":
        floor, ceiling = -math.inf if bounds[0] is None else bounds[0], math.inf if bounds[1] is None else bounds[1]
        edges = [v for v in edges if floor <= v <= ceiling or bounds == (None, None)] if extremes else []
        low = max(least, min(0.0, high) - _MODERATE) if bounds[0] is None else low
        high = min(most, max(0.0, low) + _MODERATE) if bounds[1] is None else high
        low, high = _inwards(dtype, low, math.inf), _inwards(dtype, high, -math.inf)
    else:
        low, high = math.ceil(low), math.floor(high)
        edges = [value for value in edges if low <= value <= high]
    if low > high:
        raise ValueError(f"no {dtype} lies between min_value {bounds[0]} and max_value {bounds[1]}")
    return low, high, np.array([*edges, low, high], dtype)


def _inwards(dtype: np.dtype[Any], bound: float, direction: float) -> float:
    nearest = dtype.type(bound)
    is_outside = float(nearest) < bound if direction > 0 else float(nearest) > bound
    return float(np.nextafter(nearest, dtype.type(direction)) if is_outside else nearest)


def _arranged(values: HostArray, pattern: str, rng: np.random.Generator) -> HostArray:
    if pattern == "few values":
        return rng.choice(values[:5], len(values))
    if pattern == "runs":
        return np.take(values, np.cumsum(rng.random(len(values)) < rng.random() ** 4), mode="wrap")
    if pattern == "constant":
        return np.full_like(values, values[0])
    return values if pattern == "random" else np.sort(values)[:: 1 if pattern == "ascending" else -1]


def views(base: st.SearchStrategy[HostArray]) -> st.SearchStrategy[HostArray]:
    """The same arrays, laid out awkwardly: at an offset, with gaps, reversed, or in Fortran order."""
    return _views(base)


@st.composite
def _views(draw: st.DrawFn, base: st.SearchStrategy[HostArray]) -> HostArray:
    array = draw(base)
    steps = [draw(st.sampled_from([1, 2, -1, -3])) for _ in array.shape]
    margins = [draw(st.integers(0, 3)) for _ in array.shape]
    outer = [margin + size * abs(step) for margin, size, step in zip(margins, array.shape, steps, strict=True)]
    whole: Any = np.zeros(outer, array.dtype, "F" if draw(st.booleans()) else "C")
    view: HostArray = whole[(*(slice(margin, None) for margin in margins), ...)][
        (*(slice(None, None, s) for s in steps), ...)
    ]
    view[...] = array
    return view
