"""A pickler that sends functions as source. It is cloudpickle's otherwise, so local classes travel by value too."""

from __future__ import annotations

import io
import pickle
import sys
import weakref
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from shoal.dsl.types import Aggregate, find_type
from shoal.dsl.vectors import mat, vec
from shoal.runtime.array.arrays import Array
from shoal.runtime.serialization.formats import VERSION, published, require_version, restore_global, restore_wrapped
from shoal.runtime.serialization.function_source import reduce_function

_WITH_SETTER = 6  # the items of a reduction that sets its own state

_sent: weakref.WeakSet[type] = weakref.WeakSet()  # classes that this process defined
_received: weakref.WeakSet[type] = weakref.WeakSet()


class BySource:
    """A wrapper that makes any pickler send its contents by source, as a nested pickle. It unpickles as the contents.

    Arrays are left to the outer pickler, which keeps their identity.
    """

    def __init__(self, contents: Any) -> None:
        self._contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        arrays: list[Any] = []
        return restore_parcel, (VERSION, packed(self._contents, arrays), arrays)


def packed(value: Any, arrays: list[Any] | None = None) -> bytes:
    """A pickle of the value. With `arrays`, those that it holds are added to that list and not written."""
    file = io.BytesIO()
    _SourcePickler(file, arrays).dump(value)
    return file.getvalue()


class _SourcePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, arrays: list[Any] | None) -> None:
        super().__init__(file, protocol=5)
        self._arrays = arrays

    def persistent_id(self, value: Any) -> int | None:
        if self._arrays is None or not isinstance(value, Array | np.ndarray):
            return None
        self._arrays.append(value)
        return len(self._arrays) - 1

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BySource):
            return restore_same, (value._contents,)
        if isinstance(value, FunctionType | ModuleType) and (name := _public_name(value)):
            return restore_global, ("shoal", name)
        if isinstance(value, FunctionType):
            named = published(value)
            place = value.__module__, value.__qualname__
            if getattr(named, "_function", None) is value:
                return restore_wrapped, place
            if named is not value and (reduced := reduce_function(value)):
                return reduced
        if isinstance(value, type) and isinstance(of := find_type(value), Aggregate) and of.shape:
            return vec if of.kind == "vec" else mat, (*of.shape, of.dtype.base)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == _WITH_SETTER:
            if value not in _received:
                _sent.add(value)
            make, arguments, state, _, _, setter = reduced
            return make, arguments, (setter, state), None, None, restore_class
        return reduced


def _public_name(value: Any) -> str | None:
    """Shoal's own objects go by the names that later releases keep, and not by the modules that now define them."""
    home = value.__name__ if isinstance(value, ModuleType) else value.__module__
    if not isinstance(home, str) or not home.startswith("shoal."):
        return None
    public = vars(sys.modules["shoal"])
    return next((name for name, other in list(public.items()) if other is value), None)


def restore_parcel(version: int, *fields: Any) -> Any:
    require_version(version)
    data, arrays = fields

    class ArrayUnpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return arrays[number]

    return ArrayUnpickler(io.BytesIO(data)).load()


def restore_same(value: Any) -> Any:
    return value


def restore_class(cls: type, state: tuple[Callable[[type, Any], object], Any]) -> None:
    """A class that returns to the process that defined it keeps its methods, as only those see live globals."""
    if cls not in _sent:
        _received.add(cls)
        setter, members = state
        setter(cls, members)
