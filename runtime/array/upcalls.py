"""Upcalls: the one seam through which the runtime calls the layers above it.

An `Array`'s operators and methods are kernels of the library, which is itself built on arrays. So the runtime only
declares what it needs. `api/_upcalls.py` implements it, and `import shoal` sets `upcalls` before any array code loads.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Collection, Mapping
    from types import ModuleType

    import numpy as np

    from shoal.dsl.types import ValueType
    from shoal.runtime.array.arrays import Array


class Upcalls(Protocol):
    def operate(self, function: Callable[..., object], *operands: object, out: object = None) -> Any:
        """One of Python's operators on each element, or `NotImplemented` for operands that aren't data."""

    def apply(self, function: Callable[..., object], operands: tuple[object, ...]) -> Any:
        """Any function of the kernel language on each element."""

    def array_ufunc(self, ufunc: np.ufunc, method: str, inputs: tuple[object, ...], named: dict[str, Any]) -> Any:
        """A NumPy ufunc, or a method of one, as `__array_ufunc__` is given it."""

    def array_function(
        self, function: Callable[..., object], types: Collection[type], args: tuple[object, ...], named: dict[str, Any]
    ) -> Any:
        """Any other NumPy function, as `__array_function__` is given it."""

    def numpy_ufunc(self, ufunc: np.ufunc, method: str, inputs: tuple[object, ...], named: dict[str, Any]) -> Any:
        """The same as `array_ufunc`, by way of `shoal.numpy`."""

    def numpy_namespace(self) -> ModuleType:
        """`shoal.numpy`."""

    def convert(self, array: Array, element: ValueType) -> Array:
        """A contiguous copy with that element type."""

    def assign(self, target: Array, value: object) -> None:
        """`target[...] = value`."""

    def advanced_get(self, array: Array, key: object) -> Any:
        """`array[key]`, for an index with arrays or masks in it."""

    def advanced_set(self, array: Array, key: object, value: object) -> None:
        """`array[key] = value`, for an index with arrays or masks in it."""

    def elementwise(self, function: Callable[..., object]) -> object:
        """`shoal.elementwise`, for unpickling."""

    def reduce_array(self, array: Array) -> tuple[Any, ...]:
        """What `__reduce__` gives pickle."""

    def reduce_kernel(self, kernel: Any) -> tuple[Any, ...]:
        """The same for a `Kernel`."""

    def export(
        self,
        recorder: Any,
        folder: str | os.PathLike[str],
        inputs: Mapping[str, Array] | None,
        outputs: Mapping[str, Array] | None,
    ) -> None:
        """Writes a recording as an ES module."""


upcalls: Upcalls
