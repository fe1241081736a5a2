"""The version of Shoal's pickles, pickled arrays, and objects that are pickled by name."""

import importlib
import sys
from typing import Any

import numpy as np

from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.scalars import Scalar, scalar_named
from shoal.dsl.types import Aggregate, ValueType, complex_type, find_type, shaped_type, tuple_type, type_of_dtype
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.layout import contiguous
from shoal.runtime.array.transfers import upload
from shoal.runtime.device.api import device

VERSION = 1


def require_version(version: int) -> None:
    if version != VERSION:
        raise ValueError(f"this pickle has Shoal's format {version}, and this release reads {VERSION}: upgrade Shoal")


def reduce_array(array: Array) -> tuple[Any, ...]:
    element = _describe(array._layout.element)
    return restore_array, (VERSION, str(array.device), element, array.shape, array.numpy().tobytes())


def restore_array(version: int, *fields: Any) -> Array:
    """The array goes to the device that it came from, or to the default where that one is unavailable."""
    require_version(version)
    spec, element, shape, data = fields
    layout = contiguous(_element(element), tuple(shape))
    if len(data) != layout.size * layout.element.size:
        raise ValueError(f"the pickled array is damaged: {len(data)} bytes don't make {shape} of {layout.element}")
    try:
        target = device(spec)
    except DeviceError:
        target = device()
    array = allocate(target, layout)
    upload(array._storage, 0, np.frombuffer(data, np.uint8))
    return array


def _describe(element: ValueType) -> Any:
    if isinstance(element, Scalar):
        return element.name
    if element.kind == "complex":
        return "complex", _describe(element.items[0])
    if element.shape:
        return "shaped", element.shape, _describe(element.items[0])
    items = tuple(map(_describe, element.items))
    if element.kind == "tuple":
        return "tuple", items
    return "struct", items, element.fields, element.host.__module__, element.host.__qualname__


def _element(description: Any) -> ValueType:
    if isinstance(description, str):
        return scalar_named(description)
    if description[0] == "complex":
        return complex_type(scalar_named(description[1]))
    if description[0] == "shaped":
        return shaped_type(tuple(description[1]), scalar_named(description[2]))
    items = tuple(map(_element, description[1]))
    if description[0] == "tuple":
        return tuple_type(*items)
    fields, module, name = description[2:]
    try:
        declared = find_type(restore_global(module, name))
    except (ImportError, AttributeError):
        declared = None
    if isinstance(declared, Aggregate) and (declared.fields, declared.items) == (tuple(fields), items):
        return declared
    # The class is gone or has changed, so the data keeps the fields that it had.
    found = type_of_dtype(
        np.dtype([(field, item.dtype) for field, item in zip(fields, items, strict=True)], align=True)
    )
    assert found is not None
    return found


def restore_global(module: str, name: str) -> Any:
    found: Any = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def published(thing: Any) -> Any:
    """What another process would find under this object's name, if anything. Its `__main__` may be any program."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "")
    if module in ("__main__", "__mp_main__") or not getattr(sys.modules.get(module or ""), "__spec__", None):
        return None
    try:
        return restore_global(str(module), name)
    except AttributeError:
        return None


def restore_wrapped(module: str, name: str) -> Any:
    """The function that a kernel or an elementwise function of this name wraps."""
    return restore_global(module, name)._function
