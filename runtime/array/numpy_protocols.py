"""How an `Array` answers Python's operators and NumPy's protocols. What Shoal lacks is refused, never done on the host.

The library lies above the runtime, so it is reached by name, on first use.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal.backends.interface import HOST

if TYPE_CHECKING:
    from shoal.runtime.array.dtypes import HostArray

_UNNAMED: Any = object()
ON_THE_HOST = "to compute it on the host, pass a.numpy() in place of the Array a"


@functools.cache
def lazy_module(name: str) -> Any:
    return importlib.import_module(f"shoal.{name}")


def library(name: str) -> Any:
    return getattr(lazy_module("stdlib"), name)


def call_as(name: str, function: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Calls Shoal's version of NumPy's function `name`. Arguments that it lacks are refused under that name."""
    try:
        result = function(*args, **named)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **named)
        except TypeError as mismatch:
            raise TypeError(f"on an Array, {name} takes fewer arguments ({mismatch}): {ON_THE_HOST}") from None
        raise
    if result is NotImplemented:
        kinds = ", ".join(type(arg).__name__ for arg in (*args, *named.values()))
        raise TypeError(f"{name} takes arrays and numbers, not {kinds}")
    return result


def _binary(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: lazy_module("stdlib.algorithms.elementwise.array_operators").operate(
        function, self, other
    )


def _reflected(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: lazy_module("stdlib.algorithms.elementwise.array_operators").operate(
        function, other, self
    )


def _in_place(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: lazy_module("stdlib.algorithms.elementwise.array_operators").operate(
        function, self, other, out=self
    )


def _forms(function: Callable[..., Any]) -> tuple[Callable[[Any, Any], Any], ...]:
    return _binary(function), _reflected(function), _in_place(function)


def _unary(function: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda self: lazy_module("stdlib.algorithms.elementwise.array_operators").operate(function, self)


def _from_library(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **named: Any) -> Any:
        return library(name)(self, *args, **named)

    method.__name__, method.__doc__ = name, f"`shoal.{name}` of this array."
    return method


def _from_numpy(function: Any) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **named: Any) -> Any:
        return self.__array_function__(function, (), (self, *args), named)

    method.__name__, method.__doc__ = function.__name__, f"`numpy.{function.__name__}` of this array, on its device."
    return method


class NumPyProtocols:
    __slots__ = ()
    __hash__: Any = None

    __add__, __radd__, __iadd__ = _forms(operator.add)
    __sub__, __rsub__, __isub__ = _forms(operator.sub)
    __mul__, __rmul__, __imul__ = _forms(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _forms(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _forms(operator.floordiv)
    __mod__, __rmod__, __imod__ = _forms(operator.mod)
    __pow__, __rpow__, __ipow__ = _forms(operator.pow)
    __and__, __rand__, __iand__ = _forms(operator.and_)
    __or__, __ror__, __ior__ = _forms(operator.or_)
    __xor__, __rxor__, __ixor__ = _forms(operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _forms(operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _forms(operator.rshift)
    __divmod__, __rdivmod__ = _binary(divmod), _reflected(divmod)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __eq__: Any = _binary(operator.eq)
    __ne__: Any = _binary(operator.ne)
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(abs), _unary(operator.invert)

    sum, prod, mean = _from_library("sum"), _from_library("prod"), _from_library("mean")
    min, max = _from_library("min"), _from_library("max")
    argmin, argmax, argsort = _from_library("argmin"), _from_library("argmax"), _from_library("argsort")
    any, all, cumsum = _from_library("any"), _from_library("all"), _from_library("cumsum")
    take, repeat = _from_library("take"), _from_library("repeat")
    var, std, cumprod, dot, nonzero = map(_from_numpy, (np.var, np.std, np.cumprod, np.dot, np.nonzero))
    clip, squeeze, swapaxes = map(_from_numpy, (np.clip, np.squeeze, np.swapaxes))

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Sorts in place, and stably whatever `kind` and `stable` say."""
        library("sort")(self, axis=operator.index(axis), out=self)

    def __matmul__(self, other: Any) -> Any:
        return library("matmul")(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return library("matmul")(other, self)

    def __imatmul__(self, other: Any) -> Any:
        return library("matmul")(self, other, self)

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __bool__(self: Any) -> bool:
        if self.size != 1:
            raise ValueError(f"the truth of an array of shape {self.shape} is ambiguous: use a.any() or a.all()")
        return bool(self.item())

    def __int__(self: Any) -> int:
        return int(self.item())

    def __float__(self: Any) -> float:
        return float(self.item())

    def __index__(self: Any) -> int:
        if self.shape or self._layout.element.dtype.kind not in "iu":
            raise TypeError("only an integer array with no axes can be an index")
        return operator.index(self.item())

    def __repr__(self) -> str:
        return str(lazy_module("runtime.array.printing").represent(self))

    def __str__(self) -> str:
        return str(lazy_module("runtime.array.printing").show(self))

    def __format__(self: Any, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.shape else object.__format__(self, spec)

    def __reduce__(self) -> Any:
        return lazy_module("runtime.serialization.formats").reduce_array(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        if method != "__call__":
            return lazy_module("stdlib.numpy.dispatch").ufunc_method(ufunc, method, inputs, named)
        if ufunc is np.matmul:
            return library("matmul")(*inputs, **{name: out[0] if name == "out" else out for name, out in named.items()})
        return lazy_module("stdlib.algorithms.elementwise.array_operators").call_ufunc(ufunc, inputs, named)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if own := lazy_module("stdlib.numpy.array_functions").FUNCTIONS.get(function):
            return call_as(f"numpy.{function.__name__}", own, args, named)
        return lazy_module("stdlib.numpy.dispatch").array_function(function, types, args, named)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("an Array is on a device, so NumPy can only have a copy of it")
        data: HostArray = self.numpy()
        return data if dtype is None else data.astype(dtype, copy=False)

    def __dlpack__(
        self, *, stream: Any = _UNNAMED, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """Exports the array's own memory where its device shares it, and else a copy on the host. This waits."""
        return lazy_module("runtime.array.interop.dlpack_export").export(
            self, stream is not _UNNAMED, max_version, dl_device, copy
        )

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return lazy_module("runtime.array.interop.external_memory").place_of(self.device) or HOST
