"""Vector and matrix types, and their values on the host."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from shoal.dsl.scalars import Scalar
from shoal.dsl.types import MAX_SIDE, Aggregate, f32, host_scalar, public_type, shaped_type, type_of_dtype, value_type


def swizzle(name: str, size: int) -> list[int] | None:
    """The components that `.xy`, `.bgr` and the like pick from a vector, or None."""
    for letters in ("xyzw"[:size], "rgba"[:size]):
        if 1 <= len(name) <= 4 and all(letter in letters for letter in name):
            return [letters.index(letter) for letter in name]
    return None


def _wrap(data: Any) -> Any:
    if np.ndim(data) == 0:
        return data
    result_type = type_of_dtype(np.dtype((data.dtype, data.shape)))
    return result_type.host(*data.flat) if isinstance(result_type, Aggregate) else data


def _operator(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Shaped, other: Any) -> Any:
        other = other._data if isinstance(other, Shaped) else other
        if isinstance(other, tuple) and np.shape(other) == self._data.shape:
            other = np.array(other, np.result_type(self._data, *other))  # Python's numbers stay weak
        if not isinstance(other, int | float | np.generic | np.ndarray):
            return NotImplemented
        return _wrap(function(other, self._data) if reflected else function(self._data, other))

    return method


class Shaped:
    """A vector or matrix, made from all its scalars, from rows or shorter vectors, from one scalar, or of zeros."""

    __slots__ = ("_data",)
    __array_priority__ = 1.0
    _shoal_type: ClassVar[Aggregate]
    dtype: ClassVar[np.dtype[Any]]
    _data: Any

    def __init__(self, *parts: Any) -> None:
        of = self._shoal_type
        scalars = [item for part in parts or (0,) for item in (np.ravel(part) if np.ndim(part) else (part,))]
        if len(scalars) not in (1, len(of.items)):
            raise TypeError(f"{of} takes {len(of.items)} components, not {len(scalars)}")
        object.__setattr__(self, "_data", np.empty(of.shape, of.dtype.base))
        self._data.flat = [self._converted(item) for item in scalars]

    def _converted(self, value: Any) -> Any:
        scalar = self._shoal_type.items[0]
        assert isinstance(scalar, Scalar)
        return host_scalar(value, scalar)

    def __getattr__(self, name: str) -> Any:
        picked = swizzle(name, len(self)) if self._shoal_type.kind == "vec" else None
        if picked is None:
            if name == "T":
                return _wrap(self._data.T)
            raise AttributeError(f"{self._shoal_type} has no attribute {name!r}")
        return _wrap(self._data[picked if len(picked) > 1 else picked[0]])

    def __setattr__(self, name: str, value: Any) -> None:
        picked = swizzle(name, len(self)) if self._shoal_type.kind == "vec" else None
        if picked is None:
            raise AttributeError(f"{self._shoal_type} has no component {name!r}")
        self._data[picked] = value

    def __getitem__(self, index: Any) -> Any:
        return _wrap(self._data[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._data[index] = value

    def __len__(self) -> int:
        return self._shoal_type.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._data, dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shaped | tuple | list | np.ndarray) and np.array_equal(self._data, np.asarray(other))

    def __repr__(self) -> str:
        return f"{self._shoal_type}({', '.join(map(str, self._data.flat))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _wrap, (self._data,)

    def __neg__(self) -> Any:
        return _wrap(-self._data)

    def __abs__(self) -> Any:
        return _wrap(abs(self._data))

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, True)
    __matmul__, __rmatmul__ = _operator(operator.matmul), _operator(operator.matmul, True)


def host_class(of: Aggregate) -> type[Shaped]:
    return type(of.name, (Shaped,), {"__slots__": (), "__module__": "shoal", "_shoal_type": of, "dtype": of.dtype})


def _shaped(shape: tuple[int, ...], dtype: Any) -> Any:
    scalar = value_type(dtype)
    if not all(isinstance(size, int | np.integer) and 2 <= size <= MAX_SIDE for size in shape):
        raise ValueError(f"vectors and matrices have sizes from 2 to {MAX_SIDE}, not {', '.join(map(repr, shape))}")
    if not isinstance(scalar, Scalar):
        raise TypeError(f"vectors and matrices hold scalars, not {scalar}")
    return public_type(shaped_type(tuple(map(int, shape)), scalar))


def vec(n: int, dtype: Any = f32) -> Any:
    """The type of vectors with `n` components, from 2 to 16."""
    return _shaped((n,), dtype)


def mat(rows: int, cols: int, dtype: Any = f32) -> Any:
    """The type of matrices of that shape, each size from 2 to 16."""
    return _shaped((rows, cols), dtype)


if TYPE_CHECKING:
    from shoal.dsl.vector_types import mat2 as mat2
    from shoal.dsl.vector_types import mat3 as mat3
    from shoal.dsl.vector_types import mat4 as mat4
    from shoal.dsl.vector_types import vec2 as vec2
    from shoal.dsl.vector_types import vec3 as vec3
    from shoal.dsl.vector_types import vec4 as vec4
else:
    vec2, vec3, vec4 = vec(2), vec(3), vec(4)
    mat2, mat3, mat4 = mat(2, 2), mat(3, 3), mat(4, 4)
