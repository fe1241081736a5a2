"""Element types as NumPy dtypes, and host data converted to and from an element's memory layout."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.arguments import StoredArray
from shoal.dsl.scalars import F32, F64, I32, I64, SCALARS, U64, Scalar, kind_of
from shoal.dsl.types import (
    C64,
    C128,
    Aggregate,
    ValueType,
    find_type,
    host_leaves,
    host_value,
    is_number_type,
    leaves,
    tuple_type,
    type_of_dtype,
    type_of_host,
    value_type,
)
from shoal.runtime.array.interop.foreign_arrays import as_tensor, is_foreign, on_host
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.hooks import note_warning

HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_SCALARS: dict[Any, ValueType] = {
    name: scalar for scalar in SCALARS for name in (scalar, scalar.dtype.type, type(scalar.dtype))
}
_by_dtype_id: dict[int, ValueType] = {}  # a tuple's dtype is equal to a struct's, so only identity tells them apart


def dtype_of(element: ValueType) -> np.dtype[Any]:
    """The dtype, which `element_type` turns back into this very type."""
    _by_dtype_id[id(element.dtype)] = element
    return element.dtype


def element_type(dtype: Any) -> ValueType:
    """The type that a `dtype` argument names."""
    if type(dtype) is Scalar:
        return dtype
    if isinstance(dtype, np.dtype):
        return _SCALARS.get(type(dtype)) or _by_dtype_id.get(id(dtype)) or _supported(dtype)
    return (_SCALARS.get(dtype) if isinstance(dtype, type) else None) or value_type(dtype)


def requested_type(dtype: Any, *data: Any, device: DeviceLike) -> ValueType:
    """The type that a `dtype` argument names for this data. Python's types have 32 bits, unless it has 64.

    Integers never bring `f64` to a device that can't compute with it.
    """
    if dtype is float or dtype is int or dtype is complex:
        wide = scalars_in(data) & {F64, I64, U64}
        if wide and (dtype is int or F64 in wide or "f64" in find_device(device).features):
            return F64 if dtype is float else I64 if dtype is int else C128
    elif type(dtype) is tuple and len(data) == 1:
        own = data[0] if isinstance(data[0], Aggregate) else find_type(getattr(data[0], "dtype", None))
        if isinstance(own, Aggregate) and len(own.items) == len(dtype):
            return tuple_type(*[requested_type(*pair, device=device) for pair in zip(dtype, own.items, strict=True)])
    return element_type(dtype)


def scalars_in(values: Iterable[Any]) -> set[Scalar]:
    """The scalar types of arrays, typed values, types and tuples of them. Python's own numbers and types have none."""
    found: set[Scalar] = set()
    for value in values:
        if isinstance(value, tuple):
            found |= scalars_in(value)
        elif value is not float and value is not int and value is not complex and (element := _type_behind(value)):
            found.update(scalar for scalar, _ in leaves(element))
    return found


def _type_behind(value: Any) -> ValueType | None:
    if isinstance(value, StoredArray):
        return value._array_type.element
    if isinstance(value, str):
        return find_type(np.dtype(value)) if value in np.sctypeDict else None
    if isinstance(value, list):
        return _type_behind(value[0]) if value else None
    if value is None or type(value) in (int, float, bool, complex):
        return None
    if found := find_type(value) or find_type(getattr(value, "dtype", None)) or find_type(type(value)):
        return found
    return find_type(as_tensor(value).dtype) if is_foreign(value) else None


def is_python_data(data: Any) -> bool:
    """Whether this is a Python number or a sequence of them, going by the first. Those have no type of their own."""
    while isinstance(data, list | tuple | range) and len(data):
        data = data[0]
    return isinstance(data, int | float | complex) and not isinstance(data, np.generic)


def exact_array(data: Any) -> tuple[HostArray, tuple[int, int] | None]:
    """Python data with all its digits; and if it holds only integers, the least and the greatest."""
    array = np.array(data)
    # Integers that no one type holds become objects, or else floats if NumPy took some for i64 and some for u64.
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and array.size and array.max() >= 2.0**63):
        objects = np.array(data, object)
        if all(isinstance(item, int | np.integer) for item in objects.flat):
            return objects, (int(min(objects.flat)), int(max(objects.flat)))
        if all(isinstance(item, int | float) for item in objects.flat):
            array = objects.astype(np.float64)
    return array, (int(array.min()), int(array.max())) if array.dtype.kind in "iu" and array.size else None


def _supported(dtype: np.dtype[Any]) -> ValueType:
    if (found := type_of_dtype(dtype)) is None:
        raise TypeError(
            f"Shoal has no type for NumPy's {dtype}: elements are booleans, integers or floats of up to 64 bits, "
            "c64, c128, or structures of them"
        )
    return found


def to_host_value(data: HostArray, element: ValueType) -> Any:
    """The one element of a contiguous array, as a NumPy scalar, vector, tuple or struct."""
    if is_number_type(element):
        return data[(0,) * data.ndim]
    raw = data.tobytes()
    return host_value(element, (np.frombuffer(raw, part.dtype, 1, start)[0] for part, start in leaves(element)))


def from_host_value(value: Any, element: ValueType) -> HostArray:
    """An array of no axes, but for those of a vector or matrix, that holds the value."""
    raw = bytearray(element.size)
    for leaf, (part, start) in zip(host_leaves(value, element), leaves(element), strict=True):
        raw[start : start + part.size] = leaf.tobytes()
    return np.ndarray((), element.dtype, raw)


def to_host_array(data: Any, element: ValueType | None) -> tuple[HostArray, ValueType]:
    """Any host data as a C-contiguous array in the element's own layout."""
    if isinstance(data, np.ma.MaskedArray if type(data).__module__.startswith("numpy.ma") else ()):
        raise TypeError("a masked array would lose its mask: pass its .filled(value) or .compressed()")
    first, depth = data, 0
    while isinstance(first, list | tuple | range) and len(first):
        first, depth = first[0], depth + 1
    own = type_of_host(first) if hasattr(first, "_shoal_type") else None
    if own and not own.dtype.shape:
        return _from_structs(data, element or own)
    if element is None and own:
        element = own
    if element and element.dtype.names and isinstance(data, list | tuple):
        array = np.array(data, element.dtype)
    elif isinstance(data, int | float | complex | list | tuple | range) and not isinstance(data, np.generic):
        array = _from_python(data, first, element)
    else:
        array = np.asarray(on_host(as_tensor(data)) if is_foreign(data) else data)
    element = element or element_type(array.dtype)
    return _converted(array, element), element


def _from_python(data: Any, first: Any, element: ValueType | None) -> HostArray:
    if element:
        return np.array(data, element.dtype.base)
    if hasattr(first, "dtype"):
        return np.array(data)
    array, extremes = exact_array(data)
    if extremes:
        for extreme in extremes:
            if not I32.lowest <= extreme <= I32.highest:
                raise OverflowError(f"{extreme} doesn't fit in i32, which Python ints become: give a wider dtype")
        return array.astype(I32.dtype)
    if array.dtype.kind not in "fc":
        return array
    with np.errstate(over="ignore"):
        return array.astype(F32.dtype if array.dtype.kind == "f" else C64.dtype)


def _from_structs(data: Any, element: ValueType) -> tuple[HostArray, ValueType]:
    def convert(item: Any) -> HostArray:
        if isinstance(item, list) or (isinstance(item, tuple) and getattr(element, "kind", "") != "tuple"):
            return np.stack([convert(part) for part in item])
        return from_host_value(item, element)

    return _converted(convert(data), element), element


def _converted(array: HostArray, element: ValueType) -> HostArray:
    inner, base = element.dtype.shape, element.dtype.base
    if inner and array.shape == (0,):
        array = array.reshape(0, *inner)
    if inner and array.shape[-len(inner) :] != inner:
        raise ValueError(f"data for {element} needs a shape that ends in {inner}, not {array.shape}")
    if array.dtype == base:
        return np.asarray(array, order="C")
    if kind_of(array.dtype) == "c" and kind_of(base) in "iuf":
        warn_of_discarded_imag()
        array = array.real
    if array.dtype.kind not in "biufcV" or len(array.dtype.names or ()) != len(base.names or ()):
        raise TypeError(f"can't convert data of NumPy's {array.dtype} to {element}")
    if base.names and array.dtype.names != base.names and set(array.dtype.names or ()) == set(base.names):
        array = array[list(base.names)]  # NumPy would match the fields by position
    result = (np.zeros if base.names else np.empty)(array.shape, base)
    with np.errstate(over="ignore", invalid="ignore"):
        result[...] = array
    if kind_of(array.dtype) == "f" and kind_of(base) in "iu":
        _saturate(array, result)
    return result


def warn_of_discarded_imag() -> None:
    """NumPy's warning for a cast from complex to real."""
    note_warning()
    warnings.warn("a cast from complex to real discards the imaginary part", np.exceptions.ComplexWarning, stacklevel=4)


def _saturate(source: HostArray, result: HostArray) -> None:
    """Makes a conversion from float to integer agree with a kernel's, where NumPy's is undefined."""
    limits, wide = np.iinfo(result.dtype), source.astype(np.promote_types(source.dtype, np.float32), copy=False)
    result[wide >= float(limits.max)] = limits.max
    result[wide <= float(limits.min)] = limits.min
    result[np.isnan(wide)] = 0
