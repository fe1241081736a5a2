"""The check that the outputs of one call don't alias each other."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from shoal.backends.interface import HOST
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import HostArray
from shoal.runtime.array.interop.dlpack import Tensor
from shoal.runtime.array.interop.external_memory import host_region

_MAX_OVERLAP_WORK: Any = 1_000_000  # NumPy's exact test can take exponential time; past this, it assumes an overlap
_ANY_ADDRESS = 4096  # NumPy takes no null pointer


def require_apart(outs: tuple[Any, ...]) -> None:
    """Raises if two of the arrays in these nested tuples have a byte in common. Views that interleave are apart."""
    for first, second in itertools.combinations(_arrays_in(outs), 2):
        if share_bytes(first, second):
            raise ValueError(
                "two of the out arrays overlap, so one result would overwrite another: give each its own memory"
            )


def _arrays_in(outs: tuple[Any, ...]) -> Iterator[Array | HostArray]:
    for out in outs:
        if isinstance(out, tuple):
            yield from _arrays_in(out)
        elif isinstance(out, Array | np.ndarray):
            yield out


def share_bytes(a: Array | HostArray, b: Array | HostArray) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        if a._storage is not b._storage:
            return False
        return bool(np.may_share_memory(_footprint(a, _ANY_ADDRESS), _footprint(b, _ANY_ADDRESS), _MAX_OVERLAP_WORK))
    first, second = _in_host_memory(a), _in_host_memory(b)
    return first is not None and second is not None and bool(np.may_share_memory(first, second, _MAX_OVERLAP_WORK))


def _in_host_memory(array: Array | HostArray) -> HostArray | None:
    if not isinstance(array, Array):
        return array
    region = host_region(array._storage)
    return _footprint(array, region.origin) if region else None


def _footprint(array: Array, origin: int) -> HostArray:
    """A NumPy array, never to be read, with the array's addresses if its storage began at `origin`."""
    address, dtype = origin + array._layout.offset, np.dtype(f"V{array.itemsize}")
    return Tensor(HOST, address, dtype, array.shape, array.strides, False, None).numpy()
