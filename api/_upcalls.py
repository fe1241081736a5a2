"""Implements the runtime's `Upcalls`. Each method imports what it calls, so that a program loads only what it uses."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from shoal.runtime.array import upcalls as seam
from shoal.runtime.device import upcalls as device_seam

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Mapping
    from types import ModuleType

    import numpy as np

    from shoal.runtime.array.arrays import Array
    from shoal.runtime.device.api import Device
    from shoal.runtime.graph.recording import Recorder

__shoal_trusted__ = True  # so that a warning names the user's line, and not one of these


class _LibraryUpcalls:
    # The properties are on the paths of operators and methods, where even a repeated import statement would show.
    @cached_property
    def operate(self) -> Callable[..., Any]:
        from shoal.stdlib.algorithms.elementwise.array_operators import operate

        return operate

    @cached_property
    def array_function(self) -> Callable[..., Any]:
        from shoal.stdlib.numpy.dispatch import array_function

        return array_function

    def apply(self, function: Callable[..., object], operands: tuple[object, ...]) -> Any:
        from shoal.stdlib.algorithms.elementwise.ufuncs import apply

        return apply(function, operands)

    @cached_property
    def array_ufunc(self) -> Callable[..., Any]:
        from shoal.stdlib.algorithms.elementwise.array_operators import array_ufunc

        return array_ufunc

    def numpy_ufunc(self, ufunc: np.ufunc, method: str, inputs: tuple[object, ...], named: dict[str, Any]) -> Any:
        from shoal.stdlib.numpy.dispatch import array_ufunc

        return array_ufunc(ufunc, method, inputs, named)

    def numpy_namespace(self) -> ModuleType:
        import shoal.numpy

        return shoal.numpy

    @cached_property
    def convert(self) -> Callable[..., Any]:
        from shoal.stdlib.core.assignment import converted_copy

        return converted_copy

    @cached_property
    def assign(self) -> Callable[..., Any]:
        from shoal.stdlib.core.assignment import assign

        return assign

    @cached_property
    def advanced_get(self) -> Callable[..., Any]:
        from shoal.stdlib.algorithms.indexing.advanced_indexing import picked

        return picked

    @cached_property
    def advanced_set(self) -> Callable[..., Any]:
        from shoal.stdlib.algorithms.indexing.advanced_indexing import put

        return put

    def elementwise(self, function: Callable[..., object]) -> object:
        from shoal.stdlib.algorithms.elementwise.ufuncs import elementwise

        return elementwise(function)

    def reduce_array(self, array: Array) -> tuple[Any, ...]:
        from shoal.runtime.serialization.formats import reduce_array

        return reduce_array(array)

    def reduce_kernel(self, kernel: Any) -> tuple[Any, ...]:
        from shoal.runtime.serialization.callables import reduce_kernel

        return reduce_kernel(kernel)

    def export(
        self,
        recorder: Recorder,
        folder: str | os.PathLike[str],
        inputs: Mapping[str, Array] | None,
        outputs: Mapping[str, Array] | None,
    ) -> None:
        from shoal.export.bundle import export_recording

        export_recording(recorder, folder, inputs, outputs)


def _run_driver_check(name: str, device: Device) -> str | None:
    from shoal.selftest.checks import fault_of
    from shoal.selftest.driver_checks import DRIVER_CHECKS

    return fault_of(DRIVER_CHECKS[name], device)


def _call_with_tensors(function: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    from shoal.runtime.jit.tensor_calls import call_with_tensors

    return call_with_tensors(function, args, named)


seam.upcalls = _LibraryUpcalls()
device_seam.run_driver_check = _run_driver_check
device_seam.call_with_tensors = _call_with_tensors
