"""`matmul`."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

from shoal.dsl.scalars import BOOL, I32, Scalar
from shoal.dsl.types import ValueType
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import requested_type
from shoal.runtime.array.layout import MAX_ELEMENTS, Layout, Shape, contiguous
from shoal.runtime.device.api import Device
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.result_types import result_type
from shoal.stdlib.algorithms.elementwise.creation import asarray, empty, zeros
from shoal.stdlib.algorithms.elementwise.python_numbers import together
from shoal.stdlib.algorithms.matmul import shapes
from shoal.stdlib.algorithms.matmul.dispatch import Launch, Problem, choose, is_aligned, oriented
from shoal.stdlib.algorithms.matmul.epilogue import Delivery, add_pieces
from shoal.stdlib.algorithms.matmul.policies import CORES, DIRECT, SERIAL, TILES
from shoal.stdlib.collectives.mma.layouts import QUAD, sum_type
from shoal.stdlib.collectives.tile_load import ceil_div
from shoal.stdlib.core.callable_checks import require_function
from shoal.stdlib.core.operands import LibraryCall

_SINGLY = {takes_column: Delivery(takes_column) for takes_column in (False, True)}


class _Product(NamedTuple):
    shape: Shape
    result: Scalar  # without an epilogue
    element: Scalar  # whose sums these are
    columns: int


@library_call
def matmul(a: Any, b: Any, out: Any = None, *, dtype: Any = None, epilogue: Callable[..., Any] | None = None) -> Any:
    """The matrix product, by NumPy's rules. `f16` is summed in `f32`, and narrow integers in `i32`.

    `epilogue` turns each sum into the result's element. After the sum it may take the element's last indices.
    """
    if type(a) is not Array or type(b) is not Array:
        a, b = together((a, b), dtype)
    call = LibraryCall({"a": a, "b": b}, out, (epilogue,))
    device = call.device
    a, b = (_stored(source, name) for source, name in zip(call.inputs, "ab", strict=True))
    product = _product(a._layout, b._layout, dtype if dtype is None else requested_type(dtype, a, b))
    shape, sums = product.shape, sum_type(product.element)
    result: ValueType = product.result
    finish: tuple[Any, ...] = (None,)
    takes_column = False
    if epilogue is not None:
        count = _index_count(epilogue, len(shape))
        result = result_type(epilogue, sums, *(I32,) * count, device=device)
        if not isinstance(result, Scalar):
            raise TypeError(f"epilogue must return a number, not {result}")
        takes_column = count > 0 and len(b.shape) > 1
        finish = (epilogue, *shape[len(shape) - count : len(shape) - takes_column])
    sink = call.output(out, shape, result)
    if not sink.size:
        return call.finish(sink)
    flat = sink if len(shape) == 1 else sink._with(contiguous(result, (sink.size,), sink._layout.offset))
    if not a.size:
        add_pieces[sink.size](
            zeros(sink.size, sums, device=device), flat, finish, product.columns, _SINGLY[takes_column]
        )
        return call.finish(sink)

    if dtype is not None:
        a, b = (x if _converts(x._array_type.element, product.result) else x.astype(product.result) for x in (a, b))
    is_wide = (
        product.columns % QUAD == 0 and flat._array_type.layout == "contiguous" and flat._array_type.start != "any"
    )
    target = device._target
    policies = TILES.pick(target), CORES.pick(target), DIRECT.pick(target), SERIAL.pick(target)
    problem, launch = _plan(a._layout, b._layout, product.element, device, takes_column, is_wide, *policies)
    if launch.wants_alignment:
        a, b = _padded(a._with(problem.a), b._with(problem.b), launch.wants_alignment)
        launch = choose(replace(problem, a=a._layout, b=b._layout), *policies)
    first, second = (b, a) if launch.is_swapped else (a, b)
    operands = first._with(launch.a), second._with(launch.b)
    if launch.pieces == 1:
        launch.kernel(*operands, flat, finish, *launch.settings)
    else:
        partial = empty(launch.pieces * sink.size, sums, device=device)
        launch.kernel(*operands, partial, (None,), *launch.settings)
        add_pieces[sink.size](partial, flat, finish, product.columns, _SINGLY[takes_column])
    return call.finish(sink)


def _stored(source: Any, name: str) -> Array:
    """A lazy view is worked out first, since each element is read many times."""
    if isinstance(source, Array):
        return source
    if isinstance(source.dtype, tuple):
        raise TypeError(f"matmul takes arrays of numbers, but {name} holds tuples")
    return asarray(source)


@functools.lru_cache(1024)
def _product(a: Layout, b: Layout, dtype: Any) -> _Product:
    shape = shapes.result_shape(a.shape, b.shape)
    if dtype is None:
        result = element = shapes.common_type(a.element, b.element)
    else:
        result = element = shapes.requested_type(dtype, a.element, b.element)
        if a.element is b.element and isinstance(a.element, Scalar) and sum_type(a.element) is result:
            element = a.element  # which may have tensor cores
    return _Product(shape, result, element, b.shape[-1] if len(b.shape) > 1 else 1)


def _converts(given: ValueType, result: Scalar) -> bool:
    """Whether converting straight to the type of the sums is as good as going by way of the result's."""
    return given is result or given is BOOL or result.size >= 4


@functools.lru_cache(1024)
def _plan(
    a: Layout, b: Layout, element: Scalar, device: Device, takes_column: bool, is_wide: bool, *policies: Any
) -> tuple[Problem, Launch]:
    problem = Problem(*shapes.canonical(a, b), element, device._target, Delivery(takes_column, is_wide))
    return problem, choose(problem, *policies)


def _index_count(epilogue: Callable[..., Any], rank: int) -> int:
    """The parameters after the first that have no default."""
    require_function(epilogue, "epilogue")
    if type(epilogue) is FunctionType and not epilogue.__dict__:
        count = epilogue.__code__.co_argcount - len(epilogue.__defaults__ or ())
        takes_all = bool(epilogue.__code__.co_flags & inspect.CO_VARARGS)
    else:
        try:
            parameters = [*inspect.signature(epilogue).parameters.values()]
        except ValueError:  # a builtin or a type
            parameters = []
        count = sum(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)
        takes_all = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    if count - 1 > rank:
        raise TypeError(f"epilogue takes {count - 1} indices after the sum, but the result has {rank} axes")
    return rank if takes_all and count else max(0, count - 1)


def _padded(a: Array, b: Array, run: int) -> tuple[Array, Array]:
    """The operands, aligned. A copy has its summed axis last, which zeros extend to whole runs."""

    def copied(x: Array) -> Array:
        shape = (*x.shape[:-1], ceil_div(x.shape[-1], run) * run)
        room = min(MAX_ELEMENTS, x.device.limits.max_array_bytes // x.itemsize)
        if is_aligned(oriented(x._layout)[0], run) or math.prod(shape) > room:
            return x
        copy = zeros(shape, x.dtype, device=x.device)
        copy[..., : x.shape[-1]] = x
        return copy

    return copied(a), copied(b)
