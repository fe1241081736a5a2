"""The values at which arithmetic goes wrong."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Values: TypeAlias = NDArray[Any]

INTEGERS = [np.dtype(f"{kind}{size}") for size in (4, 1, 2, 8) for kind in "iu"]
FLOATS = [np.dtype(f"f{size}") for size in (4, 2, 8)]
BOOL = np.dtype(bool)
DTYPES: list[DType] = [BOOL, *INTEGERS, *FLOATS]


def name_of(dtype: DType) -> str:
    return "bool_" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def bits_of(values: Values) -> Values:
    return values.view(f"u{values.dtype.itemsize}")


def edges(dtype: DType) -> Values:
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind == "f":
        return _float_edges(dtype)
    limits = np.iinfo(dtype)
    sizes = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 255, 768, 65519, 65520, 65536, 2**31, 2**32 - 1, 2**32]
    # Just past a tie of f32, so that rounding to f64 first gives the wrong neighbour.
    sizes += [2**24 + 1, 2**24 + 3, 2**62 + 2**38 + 1, 2**63 + 2**39 + 1, 2**53 + 1, 10**12]
    values = {*sizes, *(-size for size in sizes[::2]), -1, -7, limits.min, limits.min + 1, limits.max - 1, limits.max}
    return np.array(sorted(value for value in values if limits.min <= value <= limits.max), dtype)


def _float_edges(dtype: DType) -> Values:
    info = np.finfo(dtype)
    sizes = [0.0, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 7.0, 128.0, 255.5, 32768.0, 2.0**31, 2.0**32, 2.0**63, 2.0**64, np.inf]
    sizes += [float(info.max), float(info.tiny), float(info.smallest_subnormal), np.nan]
    # Ties and limits of f16, and values that rounding to f32 first would turn into ties.
    awkward = [2.0**-25, 1.5 * 2.0**-24, 2.0**-14 - 2.0**-25, 1 + 2.0**-11, 1 + 2.0**-11 + 2.0**-40, 65519.999, 65520.0]
    awkward += [
        0.5 - float(info.epsneg) / 2,
        2.0**info.nmant + 1,
        2.0**31 - 128,
        2.0**31 - 0.5,
        2.0**63 * (1 - 2.0**-24),
    ]
    awkward += [2.0**40 + 0.5, -(2.0**51) - 1.5]
    with np.errstate(over="ignore"):
        values = np.array([*sizes, *(-size for size in sizes), *awkward]).astype(dtype)
    least_nan = bits_of(np.array([np.inf], dtype)) + 1
    return np.unique(np.concatenate([bits_of(values), least_nan])).view(dtype)


def scattered(dtype: DType, count: int, rng: np.random.Generator) -> Values:
    """Random values, of every size."""
    if dtype == BOOL:
        return rng.random(count) < 0.5
    anything = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    if dtype.kind == "f":
        ordinary = (rng.standard_normal(count) * 2.0 ** rng.integers(-8, 12, count)).astype(dtype)
        return np.where(rng.random(count) < 0.25, anything, ordinary)
    shifted: Values = anything >> (rng.integers(0, 8 * dtype.itemsize, count) * (rng.random(count) < 0.7)).astype(dtype)
    return shifted


def operands(dtype: DType, count: int = 2048) -> list[Values]:
    """Three arrays. The first two start with every pair of edge values."""
    rng, special = np.random.default_rng(dtype.num), edges(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(special, special))
    columns = a, b, rng.choice(special, len(a))
    return [np.concatenate([column, scattered(dtype, count, rng)]) for column in columns]


def literal(value: np.generic) -> str:
    """Text that gives this NumPy scalar in a kernel."""
    text = repr(value.item()).replace("inf", "math.inf").replace("nan", "math.nan")
    if value.dtype.kind == "f" and np.isnan(value):
        bits = bits_of(np.array([value]))[0]
        return f"bitcast({literal(bits)}, {name_of(value.dtype)})"
    return f"{name_of(value.dtype)}({text})"
