"""`Array`: an n-dimensional array on a device. It is a `Layout` over a `Storage`, which its views share."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import EllipsisType, GenericAlias
from typing import TYPE_CHECKING, Any, Generic, NoReturn, overload

import numpy as np

from shoal.backends.interface import HOST
from shoal.dsl.arguments import StoredArray
from shoal.dsl.types import is_complex_type
from shoal.runtime.array import layout as layouts
from shoal.runtime.array import printing
from shoal.runtime.array.dtypes import HostArray, dtype_of, requested_type, to_host_value
from shoal.runtime.array.interop import dlpack_export
from shoal.runtime.array.interop.external_memory import place_of
from shoal.runtime.array.layout import Layout, Shape
from shoal.runtime.array.numpy_protocols import NumPyProtocols
from shoal.runtime.array.transfers import download, upload
from shoal.runtime.array.upcalls import upcalls
from shoal.runtime.device.api import Device, DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.hooks import active_hooks, hook_stack, is_differentiating
from shoal.runtime.device.memory_pool import Storage

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    _Element = TypeVar("_Element", default=Any)
else:
    from typing import TypeVar

    _Element = TypeVar("_Element")

_SMALL_SPAN = 256 << 10  # bytes, which are quicker to download whole than to gather first


class Array(StoredArray, NumPyProtocols, Generic[_Element]):
    """An n-dimensional array on a device. Make one with `asarray`, `empty`, `zeros` and the like."""

    __slots__ = ("__weakref__", "_array_type", "_descriptor", "_layout", "_storage")
    __module__ = "shoal"
    _layout: Layout
    _storage: Storage
    flat: Array[_Element]  # in kernels only

    def __init__(self, *args: NoReturn) -> None:
        raise TypeError("make an Array with shoal.asarray(data), shoal.zeros(shape) or the like")

    def __class_getitem__(cls, element: Any) -> GenericAlias:
        return GenericAlias(cls, (element,))

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def dtype(self) -> Any:
        """The elements' NumPy dtype. It compares equal to Shoal's name for the type."""
        return dtype_of(self._layout.element)

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def itemsize(self) -> int:
        return self._layout.element.size

    @property
    def nbytes(self) -> int:
        return self._layout.size * self._layout.element.size

    @property
    def strides(self) -> Shape:
        """In bytes."""
        return self._layout.strides

    @property
    def device(self) -> Device:
        return self._storage.device

    @property
    def T(self) -> Array[_Element]:
        return self._with(layouts.transposed(self._layout, range(len(self._layout.shape) - 1, -1, -1)))

    @property
    def real(self) -> Array:
        """A view of the real parts."""
        return self._with(layouts.complex_part(self._layout, 0)) if is_complex_type(self._layout.element) else self

    @real.setter
    def real(self, value: object) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Array:
        """A view of the imaginary parts. Of a real array, new zeros."""
        if is_complex_type(self._layout.element):
            return self._with(layouts.complex_part(self._layout, 1))
        zeros = self.copy()
        zeros.fill(0)
        return zeros

    @imag.setter
    def imag(self, value: object) -> None:
        if not is_complex_type(self._layout.element):
            raise TypeError(f"an array of {self._layout.element} has no imaginary parts to set")
        self.imag[...] = value

    def conjugate(self) -> Any:
        return np.conjugate(self)

    conj = conjugate

    @property
    def _is_contiguous(self) -> bool:
        return self._array_type.layout == "contiguous"

    def numpy(self) -> HostArray:
        """A copy on the host. This waits for the device, and raises any error that a kernel found."""
        layout = self._layout
        if self._is_contiguous:
            result = np.empty(layout.shape, dtype_of(layout.element))
            download(self._storage, layout.offset, result)
            return result
        low, high = layout.extent()
        if high - low > max(_SMALL_SPAN, 2 * self.nbytes):
            return self.copy().numpy()
        span = np.empty(high - low, np.uint8)
        download(self._storage, low, span)
        return np.ndarray(layout.shape, dtype_of(layout.element), span, layout.offset - low, layout.strides).copy()

    def item(self) -> Any:
        """The only element, as a Python number, or as a vector, tuple or struct."""
        if self.size != 1:
            raise ValueError(f"item() needs an array of one element, not of shape {self.shape}")
        value = to_host_value(self.numpy(), self._layout.element)
        return value.item() if isinstance(value, np.generic) else value

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def to(self, device: DeviceLike) -> Array[_Element]:
        """This array if it is on that device, else a copy there."""
        target = find_device(device)
        if target is self.device:
            return self
        result = allocate(target, layouts.contiguous(self._layout.element, self.shape))
        upload(result._storage, 0, self.numpy())
        return result

    def copy(self) -> Array[_Element]:
        """A contiguous copy, bit for bit."""
        return self.astype(self._layout.element)

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        """The elements converted as a kernel's cast converts them."""
        element = requested_type(dtype, self._layout.element, device=self.device)
        return upcalls.convert(self, element) if copy or element is not self._layout.element else self

    def view(self, dtype: Any = None) -> Array:
        """The same bytes as another type. If its size differs, the last axis changes length."""
        if dtype is None:
            return self._with(self._layout)
        return self._with(layouts.reinterpreted(self._layout, requested_type(dtype, self, device=self.device)))

    def reshape(self, *shape: Any) -> Array[_Element]:
        """A view in another shape, or a copy where strides can't express one. One size may be -1."""
        sizes = layouts.resolved_shape(layouts.as_shape(shape[0] if len(shape) == 1 else shape, True), self.size)
        layout = layouts.reshaped(self._layout, sizes)
        return self._with(layout) if layout else self.copy().reshape(sizes)

    def ravel(self) -> Array[_Element]:
        return self.reshape(-1) if self._is_contiguous else self.flatten()

    def flatten(self) -> Array[_Element]:
        return self.copy().reshape(-1)

    def transpose(self, *axes: Any) -> Array[_Element]:
        order = axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if order is None else np.lib.array_utils.normalize_axis_tuple(order, self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"axes {order} don't match an array of shape {self.shape}")
        return self._with(layouts.transposed(self._layout, order))

    def fill(self, value: object) -> None:
        self[...] = value

    # Types don't have ranks, so integers are taken to select an element.
    @overload
    def __getitem__(self, key: int | tuple[int, ...]) -> _Element: ...
    @overload
    def __getitem__(self, key: slice | EllipsisType) -> Array[_Element]: ...
    @overload
    def __getitem__(self, key: Any) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        """A view; or with an integer for every axis, that element read back to the host."""
        layout = self._layout
        if type(key) is int and len(layout.shape) == 1 and 0 <= key < layout.size and not hook_stack.get():
            data = np.empty(1, layout.element.dtype)  # this is how results are read back, so it is made short
            download(self._storage, layout.offset + key * layout.strides[0], data)
            return to_host_value(data, layout.element)
        if type(key) is slice:
            return self._with(layouts.indexed(layout, (key,)))
        if is_advanced_index(key):
            return upcalls.advanced_get(self, key)
        view = self._select(key)
        if view._layout.shape or isinstance(key, str) or any(item is Ellipsis for item in _as_tuple(key)):
            return view
        return view._scalar()

    def __setitem__(self, key: object, value: object) -> None:
        if is_advanced_index(key):
            upcalls.advanced_set(self, key, value)
        else:
            upcalls.assign(self._select(key), value)

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of an array with no axes")
        return self._layout.shape[0]

    def __iter__(self) -> Iterator[_Element]:
        count = len(self)
        if self.ndim > 1 or is_differentiating():
            return (self[k] for k in range(count))
        data = self.numpy()
        return (to_host_value(data[k : k + 1], self._layout.element) for k in range(count))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"the truth of an array of shape {self.shape} is ambiguous: use a.any() or a.all()")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self._layout.element.dtype.kind not in "iu":
            raise TypeError("only an integer array with no axes can be an index")
        return operator.index(self.item())

    def __repr__(self) -> str:
        return printing.array_repr(self)

    def __str__(self) -> str:
        return printing.array_str(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.shape else object.__format__(self, spec)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("an Array is on a device, so NumPy can only have a copy of it")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack__(
        self,
        *,
        stream: Any = dlpack_export.NOT_GIVEN,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports the array's own memory where its device shares it, and else a copy on the host."""
        return dlpack_export.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return place_of(self.device) or HOST

    def __reduce__(self) -> tuple[Any, ...]:
        return upcalls.reduce_array(self)

    def __copy__(self) -> Array[_Element]:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array[_Element]:
        return self.copy()

    def _apply(self, function: Any, operands: tuple[Any, ...]) -> Any:
        return upcalls.apply(function, operands)

    def _scalar(self, is_spare: bool = False) -> Any:
        """The only element: read back, unless it carries a gradient and so has to stay on the device.

        It is then copied, unless the array `is_spare`: nothing else will use its storage.
        """
        for hook in active_hooks() if hook_stack.get() else ():
            if (kept := hook.scalar_on_device(self, is_spare)) is not None:
                return kept
        return to_host_value(self.numpy(), self._layout.element)

    def _select(self, key: object) -> Array:
        if isinstance(key, str):
            return self._with(layouts.field(self._layout, key))
        return self._with(layouts.indexed(self._layout, _as_tuple(key)))

    @property
    def _plain(self) -> Array:
        """This array; or for a `shoal.numpy.ndarray`, the plain one that it holds."""
        return self

    def _broadcast(self, shape: Shape) -> Array:
        """A view that repeats the elements to fill this shape."""
        if self.shape == shape:
            return self
        layout = self._layout
        return self._with(
            layouts.strided(layout.element, shape, layouts.broadcast_strides(layout, shape), layout.offset)
        )

    @property
    def _rewrap(self) -> Callable[[Array], Array]:
        """What turns a plain array into one of this class. It doesn't keep this one alive."""
        return lambda array: array

    def _with(self, layout: Layout) -> Array:
        """A view of the same storage."""
        return _wrap(self._storage, layout)


_ARRAYS = (Array, np.ndarray)


def is_advanced_index(key: object) -> bool:
    """Whether the index has an array of indices or a mask in it. An integer array with no axes is an integer."""
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is not slice and type(item) is not int:
            if isinstance(item, _ARRAYS):
                if item.ndim or item.dtype.kind == "b":
                    return True
            elif isinstance(item, list | tuple | range | bool | np.bool_):
                return True
    return False


def _as_tuple(key: object) -> tuple[object, ...]:
    return key if isinstance(key, tuple) else (key,)


def _wrap(storage: Storage, layout: Layout) -> Array:
    array: Array = object.__new__(Array)
    array._storage = storage
    array._layout = layout
    array._array_type = layout.array_type
    array._descriptor = layout.descriptor
    return array


view_of = _wrap


def allocate(device: Device, layout: Layout) -> Array:
    """A new array with a contiguous layout, and arbitrary contents."""
    return _wrap(device._allocate(layout.size * layout.element.size), layout)


def overlaps(a: Array, b: Array) -> bool:
    """Whether two arrays may have a byte in common, going by their extents."""
    if a._storage is not b._storage:
        return False
    (a_low, a_high), (b_low, b_high) = a._layout.extent(), b._layout.extent()
    return max(a_low, b_low) < min(a_high, b_high)
