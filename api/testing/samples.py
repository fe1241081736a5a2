"""Seeded host data of any element type."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shoal.dsl.scalars import float_info, kind_of
from shoal.dsl.types import ValueType
from shoal.runtime.array.dtypes import HostArray, dtype_of


def build(element: ValueType, shape: tuple[int, ...], make: Callable[[np.dtype[Any], int], Any]) -> HostArray:
    """An array whose scalars come, field by field, from `make(dtype, count)`."""
    array = np.zeros(shape, dtype_of(element))
    for leaf in _leaves(array):
        leaf[...] = np.asarray(make(leaf.dtype, leaf.size), leaf.dtype).reshape(leaf.shape)
    return array


def _leaves(array: HostArray) -> Iterator[HostArray]:
    if array.dtype.names:
        for name in array.dtype.names:
            yield from _leaves(array[name])
    elif array.dtype.kind == "c":
        yield from (array.real, array.imag)
    else:
        yield array


def edge_values(dtype: np.dtype[Any]) -> HostArray:
    if dtype.kind == "b":
        return np.array([False, True])
    if kind_of(dtype) == "f":
        floats = float_info(dtype)
        sizes = np.array([0, 1, floats.smallest_normal, floats.max, np.inf, np.nan], dtype)
        return np.concatenate([sizes, -sizes])
    limits = np.iinfo(dtype)
    numbers = (0, 1, -1, limits.min, limits.min + 1, limits.max - 1, limits.max)
    return np.array([number for number in numbers if number >= limits.min], dtype)


def uniform(rng: np.random.Generator, dtype: np.dtype[Any], count: int, low: float, high: float) -> HostArray:
    """Values from `low` to `high`, both included."""
    if kind_of(dtype) != "f":
        return rng.integers(int(low), int(high), count, dtype, endpoint=True)
    share = rng.random(count)
    return np.clip((1 - share) * float(low) + share * float(high), low, high).astype(dtype)


def whole_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    if kind_of(dtype) == "f":
        return float(float_info(dtype).min), float(float_info(dtype).max)
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
