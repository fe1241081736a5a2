"""Data type routines, and the array API's inspection functions. They look at types, and at no element."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.scalars import float_info
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device, DeviceLike, devices
from shoal.runtime.device.api import device as find_device
from shoal.stdlib.core.hints import ArrayLike, DTypeLike
from shoal.stdlib.numpy import promotion
from shoal.stdlib.numpy.functions import asarray, implements
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import SINGLE, DType

_STANDARD_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"


def _dtype_of(x: Any) -> Any:
    return np.dtype(x.dtype) if isinstance(x, Array | LazyArray | np.ndarray) else x  # type: ignore[union-attr]


implements("result_type")(promotion.result_type)


@implements("astype")
def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None) -> ndarray:
    return asarray(x, dtype, device=device, copy=copy or None)


@implements("can_cast")
def can_cast(from_: object, to: DTypeLike, casting: Any = "safe") -> bool:
    return bool(np.can_cast(_dtype_of(from_), _dtype_of(to), casting))


@implements("common_type")
def common_type(*arrays: Any) -> type:
    return np.common_type(*(np.empty(0, x.dtype) for x in arrays))


class finfo:
    """`numpy.finfo` of a type or an array. Its limits are Python's floats, so they never widen what they meet."""

    def __init__(self, dtype: object, /) -> None:
        self._info = float_info(_dtype_of(dtype))

    def __getattr__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "_info"), name)
        return value.item() if isinstance(value, np.generic) else value

    def __repr__(self) -> str:
        return repr(self._info)


@implements("iinfo")
def iinfo(dtype: object, /) -> np.iinfo[Any]:
    return np.iinfo(_dtype_of(dtype))


@implements("isscalar")
def isscalar(element: object) -> bool:
    """As `numpy.isscalar`. It is true of an element or a whole reduction of an `ndarray`."""
    return element._is_scalar if isinstance(element, ndarray) else bool(np.isscalar(element))


@implements("iscomplexobj")
def iscomplexobj(x: Any) -> bool:
    return bool(np.dtype(x.dtype).kind == "c" if hasattr(x, "dtype") else np.iscomplexobj(x))


@implements("isrealobj")
def isrealobj(x: object) -> bool:
    return not iscomplexobj(x)


class NamespaceInfo:
    """What the array API's `__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, object]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return find_device()

    def devices(self) -> tuple[Device, ...]:
        return tuple(dict.fromkeys([find_device(), *devices()]))

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        is_double = "f64" in find_device(device).features
        return {
            "real floating": np.dtype(np.float64 if is_double else np.float32),
            "complex floating": np.dtype(np.complex128 if is_double else np.complex64),
            "integral": promotion.INT64,
            "indexing": promotion.INT64,
        }

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, DType]:
        lacking = () if "f64" in find_device(device).features else SINGLE
        types = {name: np.dtype(name) for name in _STANDARD_TYPES.split()}
        return {name: x for name, x in types.items() if x not in lacking and (kind is None or np.isdtype(x, kind))}
