"""`ndarray`: an `Array` under NumPy's rules.

It holds a plain `Array` of the same memory, so converting either way copies nothing and computes nothing.
Its methods are the functions of the same names, which it reaches through NumPy's dispatch.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import deque
from collections.abc import Callable, Collection, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from shoal.dsl.arguments import LazyArray, scalar_type
from shoal.runtime.array import printing
from shoal.runtime.array.arrays import Array, is_advanced_index
from shoal.runtime.array.interop.foreign_arrays import is_foreign
from shoal.runtime.array.layout import as_shape
from shoal.runtime.array.upcalls import upcalls
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.device.error_ownership import ADAPTERS, adapter_for
from shoal.runtime.device.hooks import is_recording
from shoal.stdlib.algorithms.indexing.advanced_indexing import picked, put
from shoal.stdlib.core.hints import DTypeLike, NumPyArray
from shoal.stdlib.numpy.promotion import PYTHON_NUMBERS, as_dtype, cast, stored
from shoal.stdlib.numpy.ufunc_loops import evaluate

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")  # of the array API standard
_OPERANDS = (Array, *PYTHON_NUMBERS, np.generic, np.ndarray, LazyArray, list, tuple, range, deque)


def wrap(array: Array, is_scalar: bool = False) -> ndarray:
    """An array as a new `ndarray`. With `is_scalar`, one that has no axes stands for a NumPy scalar."""
    result: ndarray = object.__new__(ndarray)
    result._hold(array._plain, is_scalar)
    return result


def _binary(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[[Any, object], ndarray]:
    def method(self: ndarray, other: object) -> Any:
        if not isinstance(other, _OPERANDS) and not is_foreign(other):
            return NotImplemented
        if self._is_scalar and ufunc is np.multiply and isinstance(other, list | tuple) and self.dtype.kind in "iu":
            return NotImplemented  # so that `[0] * count` repeats the list
        result = evaluate(ufunc, (other, self) if is_reflected else (self, other))
        return wrap(result, True) if ufunc.nout == 1 else tuple(wrap(part, True) for part in result)

    return method


def _with_variants(ufunc: np.ufunc) -> tuple[Callable[[Any, object], ndarray], ...]:
    """The plain, reflected and in-place methods."""

    def in_place(self: ndarray, other: object) -> Any:
        if self._is_scalar or not isinstance(other, _OPERANDS):
            return NotImplemented  # so Python makes a new value, as for any immutable number
        store(self, evaluate(ufunc, (self, other), out=writable(self)), ufunc.__name__)
        return self

    return _binary(ufunc), _binary(ufunc, True), in_place


def _equality(ufunc: np.ufunc) -> Callable[[Any, object], ndarray]:
    """No element equals None or a string. Left to Python, that would be one `bool` for the whole array."""
    compare = _binary(ufunc)

    def method(self: ndarray, other: object) -> ndarray:
        if other is None or isinstance(other, str):
            return _method(np.full_like)(self, ufunc is np.not_equal, bool)
        return compare(self, other)

    return method


def _unary(ufunc: np.ufunc) -> Callable[[Any], ndarray]:
    return lambda self: wrap(evaluate(ufunc, (self,)), True)


def _method(function: Callable[..., object]) -> Callable[..., ndarray]:
    def method(self: ndarray, *args: object, **named: object) -> Any:
        return upcalls.array_function(function, (ndarray,), (self, *args), named)

    method.__name__, method.__doc__ = function.__name__, f"`{function.__name__}` of this array."
    return method


class Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    writeable: bool

    def __getitem__(self, name: Any) -> Any:
        return getattr(self, {"C": "c_contiguous", "F": "f_contiguous"}.get(name, name.lower()))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"an array on a device has no {name} flag to set: to keep it from changes, pass a copy")

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous


class ndarray(Array):
    """An array on a device, with NumPy's types and methods. A single element or a whole reduction has no axes."""

    __slots__ = ("_array", "_is_scalar")
    __module__ = "shoal.numpy"
    __array_priority__ = 100
    _array: Array
    _is_scalar: bool  # like a NumPy scalar, it is immutable: `+=` makes a new one, and it has a hash

    def __init__(self, shape: Any, dtype: DTypeLike | None = None) -> None:
        self._hold(upcalls.array_function(np.empty, (ndarray,), (shape, dtype), {})._plain)

    def _hold(self, array: Array, is_scalar: bool = False) -> None:
        self._array, self._storage, self._layout = array, array._storage, array._layout
        self._array_type, self._descriptor = array._array_type, array._descriptor
        self._is_scalar = is_scalar and not array._layout.shape
        if self._is_scalar:
            self._array_type = scalar_type(array._layout.element)

    @property
    def _plain(self) -> Array:
        return self._array

    @property
    def _viewable(self) -> Array:
        """What a view is taken of. For a scalar that is a copy, so that no write to the view changes it."""
        return self._array.copy() if self._is_scalar else self._array

    @property
    def _rewrap(self) -> Callable[[Array], Array]:
        return functools.partial(wrap, is_scalar=self._is_scalar)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        reshaped = self._array.reshape(shape)
        if reshaped._storage is not self._storage:
            raise AttributeError("strides can't give this array that shape in place: use reshape")
        self._hold(reshaped)

    @property
    def flags(self) -> Flags:
        return Flags(self._is_contiguous, self._array.T._is_contiguous, not _repeats_elements(self._array))

    @property
    def T(self) -> ndarray:
        return wrap(self._array.T)

    @property
    def mT(self) -> ndarray:
        if self.ndim < 2:
            raise ValueError(f"a matrix transpose needs at least two axes, not shape {self.shape}")
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> ndarray:
        return wrap(self._array.real, self._is_scalar) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: object) -> None:
        self.real[...] = value

    @property
    def imag(self) -> ndarray:
        if self.dtype.kind == "c":
            return wrap(self._array.imag, self._is_scalar)
        return wrap(stored(0, self.dtype, self.device))._broadcast(self.shape)

    @imag.setter
    def imag(self, value: object) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set")
        self.imag[...] = value

    @property  # type: ignore[override]
    def flat(self) -> flatiter:
        return flatiter(self)

    @flat.setter
    def flat(self, values: object) -> None:
        self.flat[:] = values

    __add__, __radd__, __iadd__ = _with_variants(np.add)
    __sub__, __rsub__, __isub__ = _with_variants(np.subtract)
    __mul__, __rmul__, __imul__ = _with_variants(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _with_variants(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _with_variants(np.floor_divide)
    __mod__, __rmod__, __imod__ = _with_variants(np.remainder)
    __pow__, __rpow__, __ipow__ = _with_variants(np.power)
    __and__, __rand__, __iand__ = _with_variants(np.bitwise_and)
    __or__, __ror__, __ior__ = _with_variants(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _with_variants(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _with_variants(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _with_variants(np.right_shift)
    __divmod__, __rdivmod__ = _binary(np.divmod), _binary(np.divmod, True)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    sum, prod, mean, var, std = _method(np.sum), _method(np.prod), _method(np.mean), _method(np.var), _method(np.std)
    min, max, any, all = _method(np.min), _method(np.max), _method(np.any), _method(np.all)
    argmin, argmax, argsort = _method(np.argmin), _method(np.argmax), _method(np.argsort)
    cumsum, cumprod, dot, clip = _method(np.cumsum), _method(np.cumprod), _method(np.dot), _method(np.clip)
    take, put, repeat, choose = _method(np.take), _method(np.put), _method(np.repeat), _method(np.choose)
    squeeze, swapaxes, diagonal = _method(np.squeeze), _method(np.swapaxes), _method(np.diagonal)
    ravel, round, trace = _method(np.ravel), _method(np.round), _method(np.trace)
    searchsorted, argpartition = _method(np.searchsorted), _method(np.argpartition)

    def __matmul__(self, other: object) -> ndarray:
        return _matmul(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __rmatmul__(self, other: object) -> ndarray:
        return _matmul(other, self) if isinstance(other, _OPERANDS) else NotImplemented

    def __imatmul__(self, other: object) -> ndarray:
        store(self, _matmul(self, other), "matmul")
        return self

    def conj(self) -> ndarray:
        return wrap(evaluate(np.conjugate, (self,)), True) if self.dtype.kind == "c" else self

    conjugate = conj

    def compress(self, condition: object, axis: int | None = None, out: object = None) -> ndarray:
        return _method(np.compress)(condition, self, axis, out)

    def sort(self, axis: int = -1, kind: str | None = None, order: Any = None, *, stable: bool | None = None) -> None:
        self[...] = _method(np.sort)(self, operator.index(axis), kind, order)

    def partition(self, kth: Any, axis: int = -1, kind: str = "introselect", order: Any = None) -> None:
        self[...] = _method(np.partition)(self, kth, operator.index(axis), kind, order)

    def copy(self, order: str = "C") -> ndarray:
        return wrap(self._array.T.copy().T if order == "F" else self._array.copy(), self._is_scalar)

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> ndarray:
        wanted = as_dtype(dtype, self.device)
        if isinstance(dtype, str | np.dtype) and not np.dtype(dtype).isnative:  # whose bytes are about to be written
            raise TypeError(f"a device has only its own byte order: use a.numpy().astype({dtype!r})")
        if wanted == self.dtype:
            return self.copy(order) if copy else self
        if casting != "unsafe" and not np.can_cast(self.dtype, wanted, casting):
            raise TypeError(f"can't cast from {self.dtype} to {wanted} under the rule {casting!r}")
        if self.dtype.kind == "c" and wanted == self.real.dtype:
            return wrap(cast(self._array, wanted).copy(), self._is_scalar)
        return wrap(cast(self._array, wanted), self._is_scalar)

    def view(self, dtype: Any = None) -> ndarray:
        return wrap(self._array.view(None if dtype is None or dtype is ndarray else as_dtype(dtype, self.device)))

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> ndarray:
        sizes = shape[0] if len(shape) == 1 else shape
        if order == "F" or (order == "A" and self.flags.f_contiguous and not self._is_contiguous):
            return self.T.reshape(tuple(sizes)[::-1] if np.iterable(sizes) else sizes, copy=copy).T
        if order not in ("C", "A"):
            raise ValueError(f"order must be 'C', 'F' or 'A', not {order!r}")
        result = (self._array.copy() if copy else self._viewable).reshape(sizes)
        if copy is False and self.shape and result._storage is not self._storage:
            raise ValueError(f"strides can't give this array the shape {result.shape} without a copy")
        return wrap(result)

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        """In place, with zeros for new elements. If the size changes, views keep the old memory."""
        sizes = as_shape(shape[0] if len(shape) == 1 else shape)
        if not self._is_contiguous:
            raise ValueError("only an array in C order can be resized in place: use resize(a, shape)")
        flat = self.reshape(-1)
        if (count := math.prod(sizes)) != self.size:
            flat = _method(np.pad)(flat[:count], (0, max(count - self.size, 0)))
        self._hold(flat._array.reshape(sizes))

    def flatten(self, order: str = "C") -> ndarray:
        return self.ravel(order).copy() if order != "C" else wrap(self._array.flatten())

    def transpose(self, *axes: Any) -> ndarray:
        return wrap(self._array.transpose(*axes))

    def to(self, device: DeviceLike) -> ndarray:
        moved = self._array.to(device)
        return self if moved is self._array else wrap(moved, self._is_scalar)

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> ndarray:
        if stream is not None:
            raise ValueError("a device has one stream, so stream must be None")
        return self.to(device)

    def numpy(self) -> NumPyArray:
        return self._array.numpy()

    get = numpy  # CuPy's name

    def item(self, *index: Any) -> Any:
        if len(index) == 1 and not isinstance(index[0], tuple):
            return self.flat[index[0]].item()
        return self[index[0] if len(index) == 1 else index].item() if index else self._array.item()

    def tobytes(self, order: Any = "C") -> bytes:
        return self.numpy().tobytes(order)

    def __bytes__(self) -> bytes:
        return self.tobytes()

    def tofile(self, file: Any, sep: str = "", format: str = "%s") -> None:
        self.numpy().tofile(file, sep, format)

    def __getitem__(self, key: Any) -> ndarray:
        if is_advanced_index(key):
            return wrap(picked(self._array, key), True)
        if (field := self._field(key)) is not None:
            return field if self.shape else field[()]
        view = self._viewable._select(key)
        if (
            view.shape
            or view.dtype.names
            or key is Ellipsis
            or (isinstance(key, tuple) and any(item is Ellipsis for item in key))
        ):
            return wrap(view)
        # A number keeps its value, so that `a[i], a[j] = a[j], a[i]` swaps. A record is a view, as in NumPy.
        return wrap(view.copy(), True)

    def _field(self, key: object) -> ndarray | None:
        """A view of the field that the key names, if it names one. A single record's fields are also numbered."""
        if not self._layout.shape and type(key) is int and self.dtype.names:
            key = self.dtype.names[key]
        if not isinstance(key, str):
            return None
        view = self._array._select(key)
        dtype = view._layout.element.dtype  # one that has a shape adds its axes, where an `Array` has vectors
        return wrap(view.view(dtype.base) if dtype.shape else view)

    def __setitem__(self, key: Any, value: Any) -> None:
        if (field := self._field(key)) is not None:
            field[...] = value
            return
        target = writable(self)
        if isinstance(value, Array):
            value = cast(value._plain, self.dtype) if value.dtype.kind == "c" else value._plain
        elif isinstance(value, list | tuple) and not self.dtype.names:
            value = stored(value, self.dtype, self.device)
        elif value is None and self.dtype.kind == "f":
            value = math.nan
        if is_advanced_index(key):
            put(target, key, value)
        else:
            target[key] = value

    def __iter__(self) -> Iterator[ndarray]:
        """Each item is read when its turn comes, so a loop sees its own writes to later ones."""
        return map(self.__getitem__, self.dtype.names if self.dtype.names and not self.shape else range(len(self)))

    def __hash__(self) -> int:
        if self.shape:
            raise TypeError("unhashable type: 'shoal.numpy.ndarray'")
        return hash(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item()) if ndigits is None else self.round(ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def is_integer(self) -> bool:
        return float(self).is_integer()

    def __repr__(self) -> str:
        if is_recording():
            return repr(self._array)
        return repr(self._array._scalar()) if self._is_scalar else printing.numpy_repr(self._array)

    def __str__(self) -> str:
        return str(self._array)

    def __reduce__(self) -> tuple[Any, ...]:
        """It opens on the default device, as CuPy's does, so that a chunk moves to that of its Dask worker."""
        return upcalls.numpy_namespace().asarray, (self.numpy(), self.dtype)

    if not TYPE_CHECKING:  # for which any attribute would then exist

        def __getattr__(self, name: str) -> NoReturn:
            hint = ": NumPy's copy, a.numpy(), has it" * (name[0] != "_" and name in vars(np.ndarray))
            raise AttributeError(f"shoal.numpy's ndarray has no {name}{hint}")

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"shoal.numpy has the array API versions {', '.join(API_VERSIONS)}, not {api_version!r}")
        return upcalls.numpy_namespace()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **named: object) -> Any:
        return upcalls.numpy_ufunc(ufunc, method, inputs, named)

    def __array_function__(
        self, function: Callable[..., object], types: Collection[type], args: tuple[object, ...], named: dict[str, Any]
    ) -> Any:
        with self.device:  # which a function that is reached through `like=` has no other way to know
            return upcalls.array_function(function, (ndarray, *types), args, named)

    def _broadcast(self, shape: tuple[int, ...]) -> ndarray:
        return self if self.shape == shape else wrap(self._array._broadcast(shape))


_matmul = _method(np.matmul)


def _call_library(function: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """The library gets plain arrays, and follows its own rules. The arrays that it returns become `ndarray`s."""
    given: dict[int, ndarray] = {}

    def unwrapped(value: Any) -> Any:
        if type(value) is ndarray:
            given[id(value._array)] = value
            return value._array
        return type(value)(map(unwrapped, value)) if type(value) in (tuple, list) and adapter_for([value]) else value

    def wrapped(value: Any) -> Any:
        if type(value) is Array:
            return given[id(value)] if id(value) in given else wrap(value)
        return tuple(map(wrapped, value)) if type(value) is tuple else value

    return wrapped(function(*map(unwrapped, args), **{name: unwrapped(value) for name, value in named.items()}))


ADAPTERS[ndarray] = _call_library


def _of_flattened(compare: Callable[[Any, Any], Any]) -> Callable[[flatiter, object], Any]:
    return lambda self, other: compare(self.copy(), other)


class flatiter:
    """An array's elements in C order, as `a.flat` gives them."""

    __eq__, __ne__ = _of_flattened(operator.eq), _of_flattened(operator.ne)
    __lt__, __le__, __gt__, __ge__ = map(_of_flattened, (operator.lt, operator.le, operator.gt, operator.ge))

    def __init__(self, base: ndarray) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[ndarray]:
        return map(self.base.__getitem__, np.ndindex(self.base.shape))

    def __getitem__(self, key: Any) -> ndarray:
        part = self.base.reshape(-1)[key]
        return part.copy() if isinstance(key, slice) else part

    def __setitem__(self, key: Any, values: object) -> None:
        flat, given = wrap(writable(self.base)).reshape(-1), wrap(stored(values, self.base.dtype, self.base.device))
        flat[key] = given.reshape(()) if given.size == 1 else _method(np.resize)(given, flat[key].shape)
        if flat._storage is not self.base._storage:
            self.base[...] = flat.reshape(self.base.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumPyArray:
        return self.base.numpy().reshape(-1)

    def copy(self) -> ndarray:
        return self.base.flatten()


def _repeats_elements(array: Array) -> bool:
    return 0 in array.strides and array.size > 1


def writable(target: object) -> Array:
    """The plain `Array` behind one that is about to be changed in place."""
    if not isinstance(target, Array):
        raise TypeError(f"only an array on a device can be changed in place, not {type(target).__name__}")
    if _repeats_elements(target):
        raise ValueError("the destination is read-only, since it is broadcast: copy() it first")
    return target._plain


def store(out: Any, result: Array, name: str = "the result", casting: Any = "same_kind") -> None:
    """Writes a result to the user's `out`, which may be a NumPy array, unless it is there already."""
    if not isinstance(out, Array | np.ndarray):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if isinstance(out, Array) and out._plain is result._plain:
        return
    if result.dtype != out.dtype and not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"can't cast {name} from {result.dtype} to {out.dtype} under the rule {casting!r}")
    if result.shape != out.shape and np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"out has shape {out.shape}, but {name} has {result.shape}")
    if isinstance(out, np.ndarray):
        out[...] = result.numpy()
    else:
        wrap(out._plain)[...] = result
