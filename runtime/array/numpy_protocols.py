"""Python's operators, NumPy's methods and NumPy's dispatch protocols (NEP 13 and 18), as a mixin.

Each is an upcall, which the library answers from its table of operations.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from shoal.runtime.array.upcalls import upcalls


def _binary(function: Callable[..., object]) -> Callable[[object, object], Any]:
    return lambda self, other: upcalls.operate(function, self, other)


def _reflected(function: Callable[..., object]) -> Callable[[object, object], Any]:
    return lambda self, other: upcalls.operate(function, other, self)


def _with_variants(function: Callable[..., object]) -> tuple[Callable[[object, object], Any], ...]:
    """The plain, reflected and in-place methods."""
    return _binary(function), _reflected(function), lambda self, other: upcalls.operate(function, self, other, out=self)


def _unary(function: Callable[..., object]) -> Callable[[object], Any]:
    return lambda self: upcalls.operate(function, self)


def _method(function: Callable[..., object]) -> Callable[..., Any]:
    def method(self: object, *args: object, **named: object) -> Any:
        return upcalls.array_function(function, (), (self, *args), named)

    method.__name__, method.__doc__ = function.__name__, f"`numpy.{function.__name__}` of this array, on its device."
    return method


class NumPyProtocols:
    __slots__ = ()
    __hash__: Any = None

    __add__, __radd__, __iadd__ = _with_variants(operator.add)
    __sub__, __rsub__, __isub__ = _with_variants(operator.sub)
    __mul__, __rmul__, __imul__ = _with_variants(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _with_variants(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _with_variants(operator.floordiv)
    __mod__, __rmod__, __imod__ = _with_variants(operator.mod)
    __pow__, __rpow__, __ipow__ = _with_variants(operator.pow)
    __and__, __rand__, __iand__ = _with_variants(operator.and_)
    __or__, __ror__, __ior__ = _with_variants(operator.or_)
    __xor__, __rxor__, __ixor__ = _with_variants(operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _with_variants(operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _with_variants(operator.rshift)
    __divmod__, __rdivmod__ = _binary(divmod), _reflected(divmod)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __eq__: Any = _binary(operator.eq)
    __ne__: Any = _binary(operator.ne)
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(abs), _unary(operator.invert)

    sum, prod, mean, var, std = _method(np.sum), _method(np.prod), _method(np.mean), _method(np.var), _method(np.std)
    min, max, any, all = _method(np.min), _method(np.max), _method(np.any), _method(np.all)
    argmin, argmax, argsort = _method(np.argmin), _method(np.argmax), _method(np.argsort)
    cumsum, cumprod, dot, clip = _method(np.cumsum), _method(np.cumprod), _method(np.dot), _method(np.clip)
    take, repeat, nonzero = _method(np.take), _method(np.repeat), _method(np.nonzero)
    squeeze, swapaxes = _method(np.squeeze), _method(np.swapaxes)

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Sorts in place, and stably whatever `kind` and `stable` say."""
        upcalls.array_function(np.sort, (), (self, operator.index(axis)), {"out": self})

    def __matmul__(self, other: object) -> Any:
        return upcalls.array_function(np.matmul, (), (self, other), {})

    def __rmatmul__(self, other: object) -> Any:
        return upcalls.array_function(np.matmul, (), (other, self), {})

    def __imatmul__(self, other: object) -> Any:
        return upcalls.array_function(np.matmul, (), (self, other, self), {})

    def __contains__(self, value: object) -> bool:
        return bool((self == value).any())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **named: object) -> Any:
        return upcalls.array_ufunc(ufunc, method, inputs, named)

    def __array_function__(
        self, function: Callable[..., object], types: Collection[type], args: tuple[object, ...], named: dict[str, Any]
    ) -> Any:
        return upcalls.array_function(function, types, args, named)
