"""The leaves that differentiation takes and gives: on the device inside it, and in the caller's own form outside."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.types import leaves, type_of_host
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.interop.foreign_arrays import is_foreign
from shoal.runtime.autodiff.scalars import DeviceScalar, device_scalar
from shoal.runtime.device.api import Device
from shoal.stdlib.core.creation import asarray, empty, full


def is_data(value: object) -> bool:
    return isinstance(value, Array | LazyArray | np.ndarray) or is_foreign(value) or type_of_host(value) is not None


def is_single_value(value: object) -> bool:
    """Whether it is a number, vector or struct, or stands in for one."""
    return isinstance(value, DeviceScalar) or (not isinstance(value, np.ndarray) and type_of_host(value) is not None)


def has_floats(array: Array) -> bool:
    return any(scalar.is_float for scalar, _ in leaves(array._layout.element))


def new_array(value: Any, device: Device | None) -> Array:
    """A contiguous copy that nobody else has. Host data goes to `device`."""
    if isinstance(value, Array):
        return value._plain.copy()
    if is_single_value(value):
        return full((), value, device=device)
    array = asarray(value, device=None if isinstance(value, LazyArray) and value.device else device)  # type: ignore[attr-defined]
    return array.copy() if is_foreign(value) or array._storage.is_shared else array


def as_adjoint(value: Any, model: Array, name: str) -> Array:
    """A new array like `model`, with a cotangent that has to have its shape."""
    inner = model._layout.element.dtype.shape
    shape = tuple(value.shape) if hasattr(value, "shape") and not is_single_value(value) else None
    shape = np.shape(value) if isinstance(value, list | tuple) else shape
    if shape not in (model.shape, model.shape + inner) and (shape is not None or model.size != 1):
        raise ValueError(f"{name} has shape {shape or ()}, but has to have the shape {model.shape}")
    adjoint = empty(model.shape, model._layout.element, device=model.device)
    adjoint[...] = value._plain if isinstance(value, Array) else value
    return adjoint


def inside_form(given: object, array: Array) -> Any:
    """The array as the differentiated function gets it: of the class of `given`, and a scalar for a scalar."""
    if is_single_value(given):
        return device_scalar(array)
    return given._rewrap(array) if isinstance(given, Array) else array


def outside_form(given: object, array: Array) -> Any:
    """The array as the caller gets it: on the host if `given` was."""
    if is_single_value(given):
        return array[()]
    if isinstance(given, Array):
        return given._rewrap(array)
    return array.numpy() if isinstance(given, np.ndarray) else array
