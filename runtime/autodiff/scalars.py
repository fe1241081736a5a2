"""A number that carries a gradient: what a whole reduction or a single element gives while one is being taped."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from shoal.backends.adjoint.activity import refuse
from shoal.dsl.arguments import scalar_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.numpy_protocols import NumPyProtocols
from shoal.runtime.autodiff.callers import callers_line
from shoal.runtime.device.hooks import hidden_from_tapes

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_OTHERS = ("neg", "pos", "abs", "lt", "le", "gt", "ge", "eq", "ne")


class DeviceScalar(Array):
    """An array with no axes that stands in for a NumPy scalar: `+=` makes a new one, and a kernel gets its value."""

    __slots__ = ()

    @property
    def _plain(self) -> Array:
        return self._with(self._layout)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **named: object) -> Any:
        result = self._plain.__array_ufunc__(ufunc, method, *map(_unwrapped, inputs), **named)
        return result if "out" in named else _result(result, inputs)

    def __getitem__(self, key: Any) -> Any:
        """A component of a vector or matrix, or a field."""
        element = self._layout.element
        found = (self._plain.view(element.dtype.base) if element.dtype.shape else self._plain)[key]
        return found._scalar() if isinstance(key, str) else found

    def __getattr__(self, name: str) -> Any:
        dtype = self._layout.element.dtype
        if name in (dtype.names or ()):
            return self[name]
        if len(dtype.shape) == 1 and name in tuple("xyzw")[: dtype.shape[0]]:
            return self["xyzw".index(name)]
        raise AttributeError(f"a {self._layout.element} that carries a gradient has no attribute {name!r}")

    # Showing a number or rounding it loses no gradient, so the tape doesn't hear of these read-backs.
    def __repr__(self) -> str:
        return repr(self._shown())

    def __str__(self) -> str:
        return str(self._shown())

    def __format__(self, spec: str) -> str:
        return format(self._shown(), spec)

    def __bool__(self) -> bool:
        return bool(self._shown())

    def __int__(self) -> int:
        return int(self._shown())

    __trunc__ = __int__

    def __floor__(self) -> int:
        return math.floor(float(self._shown()))

    def __ceil__(self) -> int:
        return math.ceil(float(self._shown()))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._shown(), digits)

    def _shown(self) -> Any:
        with hidden_from_tapes():
            return self._plain[()]

    def _refuse_on_host(self) -> NoReturn:
        """For `dsl.types.refuse_gradient`."""
        hint = "a kernel can take it as an argument of its own; to use it as a constant, pass stop_gradient(value)"
        refuse("a number that has to be on the host here", callers_line(), hint)

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        return device_scalar(self._plain.astype(dtype))


def device_scalar(array: Array) -> DeviceScalar:
    """The array must have no axes, and a storage of its own."""
    scalar: DeviceScalar = object.__new__(DeviceScalar)
    scalar._storage, scalar._layout, scalar._descriptor = array._storage, array._layout, array._descriptor
    scalar._array_type = scalar_type(array._layout.element)
    return scalar


def _unwrapped(value: object) -> object:
    return value._plain if isinstance(value, DeviceScalar) else value


def _result(result: object, operands: tuple[object, ...]) -> object:
    is_scalar = type(result) is Array and not any(type(operand) is Array for operand in operands)
    return device_scalar(result) if is_scalar and isinstance(result, Array) and not result.shape else result


def _operator(name: str) -> Callable[..., object]:
    method = getattr(NumPyProtocols, f"__{name}__")
    return lambda *operands: _result(method(*map(_unwrapped, operands)), operands)


for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS):
    setattr(DeviceScalar, f"__{_name}__", _operator(_name))
for _name in _BINARY:
    setattr(DeviceScalar, f"__i{_name}__", _operator(_name))
