"""Pickled kernels and elementwise functions: the function that each wraps, by source, and its options."""

from collections.abc import Callable
from typing import Any

from shoal.runtime.array.upcalls import upcalls
from shoal.runtime.jit.kernels import Kernel
from shoal.runtime.jit.specializations import Settings
from shoal.runtime.serialization.formats import VERSION, published, require_version


def reduce_kernel(kernel: Kernel) -> tuple[Any, ...]:
    leading = kernel._leading and _by_source(kernel._leading)
    return restore_kernel, (VERSION, _by_source(kernel._function), leading, *kernel._cache.settings.options)


def restore_kernel(version: int, *fields: Any) -> Kernel:
    """A kernel that this process can import is that very object."""
    require_version(version)
    function, leading, *settings = fields
    named = published(function)
    if isinstance(named, Kernel) and named._function is function and named._cache.settings == Settings(*settings):
        return named.__get__(leading[0]) if leading else named
    return Kernel(function.__get__(leading[0]) if leading else function, *settings)


def reduce_elementwise(function: Callable[..., object]) -> tuple[Any, ...]:
    return restore_elementwise, (VERSION, _by_source(function))


def restore_elementwise(version: int, *fields: Any) -> object:
    require_version(version)
    return upcalls.elementwise(*fields)


def _by_source(value: object) -> object:
    from shoal.runtime.serialization.pickler import BySource  # here, as it loads cloudpickle

    return BySource(value)
