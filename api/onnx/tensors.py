"""Tensors, which are on the host if they follow from constants and shapes alone, and else on the default device.

The first are NumPy's arrays and the second `shoal.numpy`'s. NumPy's functions dispatch to either, so an operator is
written once, as NumPy code. No tensor changes once it has been made.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.scalars import kind_of
from shoal.onnx.narrow_types import NARROW_DTYPES, Narrow, is_narrow, unpacked
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import device
from shoal.runtime.device.hooks import only_hooks
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.numpy import dispatch  # noqa: F401 (it registers NumPy's functions)
from shoal.stdlib.numpy.functions import mapped
from shoal.stdlib.numpy.ndarray import wrap

# Type checkers are told of NumPy's array alone, whose interface the other has too.
Tensor: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
# What a graph's value holds: a tensor, a sequence of them, or nothing for an empty optional.
Data: TypeAlias = Tensor | list[Tensor] | None

_SUPPORTED = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
DTYPES: dict[int, DType] = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for code in map(TensorProto.DataType.Value, _SUPPORTED.split())
}

DTYPES |= NARROW_DTYPES

_uploads: dict[int, dict[object, Tensor]] = {}  # by the `id` of a host tensor, for as long as that lives


def is_on_host(tensor: object) -> bool:
    return not isinstance(tensor, Array | Narrow)


def is_float(tensor: Tensor) -> bool:
    return kind_of(tensor.dtype) == "f"


def require_dtype(dtype: DType) -> None:
    if dtype == np.float64 and "f64" not in device().features:
        raise UnsupportedError(f"the model has DOUBLE tensors, and {device()} has no f64")


def as_tensor(value: object) -> Tensor:
    """A result of NumPy's or of the library's, as a tensor."""
    if isinstance(value, Narrow):
        return cast(Tensor, value)
    return cast(Tensor, wrap(value)) if isinstance(value, Array) else np.asarray(value)


def as_array(tensor: Tensor) -> Array:
    """The tensor as the library and kernels take it."""
    return cast(Array, unpacked(on_device(tensor)))._plain


def on_host(tensor: Tensor) -> Tensor:
    """The tensor on the host. From the device this is a read-back, after which a run can't be replayed."""
    return converted(np.asarray(unpacked(tensor)), tensor.dtype)


def on_device(tensor: Tensor, prepare: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """The tensor, or `prepare(tensor)`. For a host tensor, such as a weight, that is made and uploaded once."""
    if not is_on_host(tensor):
        return prepare(tensor) if prepare else tensor
    if id(tensor) not in _uploads:
        _uploads[id(tensor)] = {}
        weakref.finalize(tensor, _uploads.pop, id(tensor), None).atexit = False
    uploads, key = _uploads[id(tensor)], (device(), prepare)
    if key not in uploads:
        with only_hooks():  # to a recording it is a constant, which was there before
            uploads[key] = upload(prepare(tensor) if prepare else tensor)
    return uploads[key]


def upload(tensor: Tensor) -> Tensor:
    """A copy on the device. A broadcast tensor or a transposed matrix stays one, to save memory or a host pass."""
    require_dtype(tensor.dtype)
    if is_narrow(tensor.dtype):
        return as_tensor(Narrow(upload(unpacked(tensor)), tensor.dtype))
    distinct = tensor[(..., *(slice(None) if stride else slice(1) for stride in tensor.strides))]
    if distinct.ndim == 2 and distinct.flags.f_contiguous and not distinct.flags.c_contiguous:
        return as_tensor(asarray(distinct.T).T)
    return as_tensor(asarray(distinct)._broadcast(tensor.shape))


def together(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors on the device, unless they are all on the host."""
    return list(tensors if all(map(is_on_host, tensors)) else map(on_device, tensors))


def converted(tensor: Tensor, dtype: DType | type) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.astype(dtype)


def as_floats(tensor: Tensor) -> Tensor:
    """Integers and booleans as `f32`, and floats as they are."""
    return tensor if is_float(tensor) else tensor.astype(np.float32)


def widened(tensor: Tensor) -> Tensor:
    """16-bit floats as `f32`, and any other tensor as it is."""
    return tensor.astype(np.float32) if tensor.itemsize == 2 and is_float(tensor) else tensor


def elementwise(function: Callable[..., object], *operands: Tensor | np.generic) -> Tensor:
    """Kernel code at each position, which fuses with the operators around it. It may capture nothing."""
    given = [
        x if isinstance(x, np.generic) else x[()] if is_on_host(x) and not x.ndim else on_device(x) for x in operands
    ]
    if all(map(is_on_host, given)):
        given[0] = on_device(np.asarray(given[0]))
    return cast(Tensor, mapped(function, *given))


def scalar(tensor: Tensor) -> Tensor:
    """A tensor of one element, without its axes."""
    return tensor.reshape(()) if tensor.ndim else tensor


def along(axis: int, ndim: int, vector: Tensor) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return vector.reshape(-1, *(1,) * (ndim - 1 - axis))


def indexed(tensor: Tensor, *key: Any) -> Tensor:
    """`tensor[key]`, for a key that is put together at run time."""
    part: Tensor = tensor[key]
    return part


def sliced(tensor: Tensor, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Tensor:
    return tensor[(*(slice(None),) * axis, slice(start, stop, step))]
