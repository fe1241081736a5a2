"""The types that the library's annotations are written in.

Host code takes `ArrayLike`, `OutLike` and `DTypeLike` from users, and checks them into `Input`, `Output` and
`ValueType`. Kernel code reads a `Readable[T]` and writes a `Writable[T]`, and spells its numbers `int` and `float`,
whatever their widths.

The compiler ignores the annotations of the library's device functions, but obeys those of a `@kernel`: there `int`,
`float`, `bool` and tuples of them convert the argument to 32 bits, and `Array` refuses a lazy view. The types here ask
for nothing, so a kernel takes a number of any width as a `Number`.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.types import ValueType
from shoal.runtime.array.arrays import Array

T = TypeVar("T")  # an element: a scalar, vector, matrix, struct or tuple
U = TypeVar("U")  # an element of a second type
_T_co = TypeVar("_T_co", covariant=True)


class SupportsArray(Protocol):
    """What NumPy can convert: its own arrays and scalars, and data frames' columns."""

    def __array__(self) -> object: ...


class SupportsDLPack(Protocol):
    """Another library's tensor."""

    def __dlpack_device__(self) -> object: ...


NumPyArray: TypeAlias = np.ndarray[Any, Any]
# What a public function takes as data. A tuple of arrays is read as one array of tuples.
ArrayLike: TypeAlias = Array | LazyArray | SupportsArray | SupportsDLPack | float | Sequence[object]
# What a public function takes as `out=`.
OutLike: TypeAlias = Array | NumPyArray | tuple["OutLike", ...]
# What names an element type: `f32`, `float`, "float32", a struct's class, a tuple of these, or `type_of(v)`.
DTypeLike: TypeAlias = type | str | np.dtype[Any] | ValueType | tuple["DTypeLike", ...]
Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None  # an `axis=` that may name several, or with None all
Index: TypeAlias = int | tuple[int, ...]  # of one element
BinaryOp: TypeAlias = Callable[[T, T], T]  # an associative operator, once it has been checked against the elements
if TYPE_CHECKING:
    Number: TypeAlias = float
else:
    Number = numbers.Real  # which, unlike `float`, doesn't make a kernel convert its argument


class ScalarType(Protocol):
    """In kernel code: a type such as `f32`, which converts a number when it is called."""

    itemsize: int

    def __call__(self, value: float, /) -> float: ...
    def __hash__(self) -> int: ...


class Readable(Protocol[_T_co]):
    """In kernel code: an array in global, shared or local memory, or a lazy view."""

    @property
    def dtype(self) -> Any: ...
    @property
    def shape(self) -> Shape: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: Index, /) -> _T_co: ...


class Writable(Readable[T], Protocol[T]):
    """In kernel code: an array in global, shared or local memory."""

    def __setitem__(self, index: Index, value: T, /) -> None: ...


Writables: TypeAlias = Writable[Any] | tuple["Writables", ...]  # an `Output` as kernel code sees it
