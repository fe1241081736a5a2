"""DLPack tensors. NumPy makes our capsules and producers free their own, so no Python code ever runs as a deleter."""

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shoal.backends.interface import CUDA, HOST, Place
from shoal.dsl.scalars import BF16
from shoal.runtime.array.interop.producers import producer_of
from shoal.runtime.array.layout import Shape, c_strides
from shoal.runtime.device.pytorch import is_torch_tensor, mark_modified

_VERSION = (1, 0)
# A producer may answer any `max_version` with the unversioned capsule, which is all that NumPy 2.0 can make.
_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
_ON_HOST = (HOST[0], 3)  # the second is memory that CUDA has pinned
ON_CUDA = (CUDA, 13)  # the second is its managed memory
_LEGACY_STREAM = 1
NO_STREAM = -1  # asks a producer to order nothing
_READ_ONLY, _COPIED = 1, 2
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4


class _Tensor(ctypes.Structure):
    """DLTensor, which also begins a DLManagedTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned"""

    _fields_ = (("version", c_uint32 * 2), ("manager", c_void_p * 2), ("flags", c_uint64), ("tensor", _Tensor))


_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_contents = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


@dataclass(eq=False)
class Tensor:
    """Elements at an address, which stays valid for as long as `owner` lives. Strides are in bytes."""

    place: Place
    address: int
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    is_writable: bool
    owner: object
    versioned: object = None  # the PyTorch tensor that this is, if any
    stream: int | None = None  # its library's current one. If that is unknown, it is ready on CUDA's default stream.
    allocation: tuple[int, int] | None = None  # the address and size of the CUDA memory that it is a view of

    def mark_written(self) -> None:
        if self.versioned is not None:
            mark_modified(self.versioned)

    def extent(self) -> tuple[int, int]:
        """The address of the first byte of any element, and of the one after the last."""
        if 0 in self.shape:
            return self.address, self.address
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(0, reach) for reach in reaches), sum(max(0, reach) for reach in reaches)
        return self.address + below, self.address + above + self.dtype.itemsize

    def numpy(self) -> NDArray[Any]:
        """A view, whose elements may be touched only if they are on the host."""
        if 0 in self.shape:  # its address may be null
            return np.empty(self.shape, self.dtype)
        return np.asarray(_Exposed(self)).view(self.dtype)

    def capsule(self, max_version: Any, is_copy: bool = False) -> Any:
        named = {"max_version": max_version} if max_version and _NUMPY_HAS_VERSIONS else {}
        is_bfloat = self.dtype == BF16.dtype  # which NumPy exports only as its bits
        capsule = self.numpy().view(np.uint16 if is_bfloat else self.dtype).__dlpack__(**named)
        if is_copy and _is_capsule(capsule, b"dltensor_versioned"):
            _Versioned.from_address(_contents(capsule, b"dltensor_versioned")).flags |= _COPIED
        described = _opened(capsule)[0]
        described.device_type, described.device_id = self.place
        described.code = _BFLOAT if is_bfloat else described.code
        return capsule


def overlapping_groups(tensors: Mapping[int, Tensor]) -> list[tuple[list[int], int, int]]:
    """The tensors' keys in groups that overlap, each with the range of addresses that it covers."""
    groups: list[tuple[list[int], int, int]] = []
    for (low, high), key in sorted((tensor.extent(), key) for key, tensor in tensors.items()):
        if groups and low < groups[-1][2]:
            keys, start, end = groups.pop()
            groups.append(([*keys, key], start, max(end, high)))
        else:
            groups.append(([key], low, high))
    return groups


class _Exposed:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, not tensor.is_writable),
            "typestr": tensor.dtype.str,
            "shape": tensor.shape,
            "strides": tensor.strides,
        }


def tensor_behind(array: NDArray[Any]) -> Tensor | None:
    """The tensor whose `numpy()` gave this array, if one did."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base.tensor if isinstance(base, _Exposed) else None


def of_numpy(array: NDArray[Any]) -> Tensor:
    address = array.__array_interface__["data"][0]
    return Tensor(HOST, address, array.dtype, array.shape, array.strides, array.flags.writeable, array)


def of_producer(data: Any) -> Tensor:
    """The memory of an object with `__dlpack__`. From a GPU that isn't CUDA's, it is a copy on the host."""
    if hasattr(data, "is_neg") and data.is_neg():
        raise TypeError("this tensor's negation is pending, which DLPack would lose: call .resolve_neg() first")
    kind = data.__dlpack_device__()[0]
    tensor_type: type = type(data)
    producer = producer_of(tensor_type) if kind in ON_CUDA else None
    named: dict[str, Any] = {"stream": NO_STREAM if producer else _LEGACY_STREAM} if kind in ON_CUDA else {}
    is_copy = kind not in _ON_HOST + ON_CUDA
    try:
        capsule = data.__dlpack__(max_version=_VERSION, **named, **({"dl_device": HOST} if is_copy else {}))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = data.__dlpack__(**named)
    given, flags = _opened(capsule)
    if given.device_type not in _ON_HOST + ON_CUDA:
        raise TypeError(f"this tensor is on a device of DLPack's type {given.device_type}: move it to the CPU first")
    dtype, shape = _dtype(given), tuple(given.shape[: given.ndim]) if given.ndim else ()
    steps = given.strides[: given.ndim] if given.strides else c_strides(1, shape)
    return Tensor(
        (CUDA, given.device_id) if given.device_type in ON_CUDA else HOST,
        (given.data or 0) + given.byte_offset,
        dtype,
        shape,
        tuple(c_int64(step * dtype.itemsize).value for step in steps),  # CuPy divides negative ones as unsigned
        not (is_copy or flags & (_READ_ONLY | _COPIED) or _is_immutable(data)),
        capsule,  # never marked as used, so it frees the tensor when it goes
        data if is_torch_tensor(data) else None,
        producer.current_stream(given.device_id) if producer else None,
        producer.allocation(data) if producer else None,
    )


def _is_immutable(data: Any) -> bool:
    """JAX doesn't mark its capsules read-only."""
    return type(data).__module__.partition(".")[0] in ("jax", "jaxlib")


def _opened(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    if _is_capsule(capsule, b"dltensor"):
        return _Tensor.from_address(_contents(capsule, b"dltensor")), 0
    if not _is_capsule(capsule, b"dltensor_versioned"):
        raise TypeError(f"__dlpack__ gave {capsule!r}, not an unused DLPack capsule")
    managed = _Versioned.from_address(_contents(capsule, b"dltensor_versioned"))
    if managed.version[0] != _VERSION[0]:
        raise BufferError(f"this tensor has DLPack's version {managed.version[0]}, and Shoal reads {_VERSION[0]}")
    return managed.tensor, managed.flags


def _dtype(given: _Tensor) -> np.dtype[Any]:
    if (given.code, given.bits, given.lanes) == (_BFLOAT, BF16.bits, 1):
        return BF16.dtype
    if given.code not in _KINDS or given.lanes != 1 or given.bits % 8:
        name = f"DLPack's type {given.code} of {given.bits} bits"
        raise TypeError(f"Shoal has no type for {name}: convert the tensor to float32 or float16 first")
    return np.dtype(f"{_KINDS[given.code]}{given.bits // 8}")
