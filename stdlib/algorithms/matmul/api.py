"""`matmul`: its arguments, and the launches of its plan."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple, cast

from shoal.dsl.scalars import BOOL, I32, Scalar
from shoal.dsl.types import ValueType, is_complex_type, real_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import requested_type
from shoal.runtime.array.layout import MAX_ELEMENTS, Layout, Shape, contiguous
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import is_differentiating
from shoal.runtime.jit.result_types import result_type
from shoal.stdlib.algorithms.matmul import shapes
from shoal.stdlib.algorithms.matmul.dispatch import GemmPlan, GemmPolicies, GemmProblem, plan_gemm
from shoal.stdlib.algorithms.matmul.embedding import real_embedding
from shoal.stdlib.algorithms.matmul.epilogue import UNALIGNED, EpilogueConfig, EpilogueOp, reduce_split_k
from shoal.stdlib.algorithms.matmul.launching import run_gemm
from shoal.stdlib.collectives.mma.layouts import QUAD, accumulator_type
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.callable_checks import require_function
from shoal.stdlib.core.creation import asarray, empty, zeros
from shoal.stdlib.core.hints import ArrayLike, DTypeLike, Number, OutLike
from shoal.stdlib.core.integers import round_up
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.python_numbers import together
from shoal.stdlib.core.views import Input


class _Product(NamedTuple):
    shape: Shape
    result: Scalar  # without an epilogue
    element: Scalar  # to which the operands convert
    columns: int


@cached_call
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    out: OutLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    epilogue: Callable[..., Number] | None = None,
) -> Any:
    """The matrix product, by NumPy's rules. `f16` is summed in `f32`, and narrow integers in `i32`.

    `epilogue` turns each sum into the result's element. After the sum it may take the element's last indices.
    """
    if type(a) is not Array or type(b) is not Array:
        a, b = together((a, b), dtype)
    call = LibraryCall({"a": a, "b": b}, out, (epilogue,))
    device = call.device
    a, b = (_as_array(source, name) for source, name in zip(call.inputs, "ab", strict=True))
    requested = None if dtype is None else requested_type(dtype, a, b, device=device)
    if is_complex_type(a._layout.element) or is_complex_type(b._layout.element) or is_complex_type(requested):
        return call.finish(_complex_product(call, a, b, out, requested, epilogue))
    product = _product(a._layout, b._layout, requested)
    shape, sums = product.shape, accumulator_type(product.element)
    result: ValueType = product.result
    op: EpilogueOp = (None,)
    takes_column = False
    if epilogue is not None:
        count = _index_count(epilogue, len(shape))
        result = result_type(epilogue, sums, *(I32,) * count, device=device)
        if not isinstance(result, Scalar):
            raise TypeError(f"epilogue must return a number, not {result}")
        takes_column = count > 0 and len(b.shape) > 1
        op = (epilogue, *shape[len(shape) - count : len(shape) - takes_column])
    output = cast("Array", call.output(out, shape, result))
    if not output.size:
        return call.finish(output)
    flat = output if len(shape) == 1 else output._with(contiguous(result, (output.size,), output._layout.offset))
    if not a.size or (epilogue is not None and is_differentiating()):  # then the epilogue is a kernel of its own
        totals = (
            matmul(a, b, empty(shape, sums, device=device), dtype=sums) if a.size else zeros(shape, sums, device=device)
        )
        reduce_split_k[output.size](totals.reshape(-1), flat, op, product.columns, UNALIGNED[takes_column])
        return call.finish(output)

    if dtype is not None:
        a, b = (x if _is_direct(x._array_type.element, product.result) else x.astype(product.result) for x in (a, b))
    kind, target = flat._array_type, device._target
    is_aligned = product.columns % QUAD == 0 and kind.layout == "contiguous" and kind.start != "any"
    policies = GemmPolicies.pick(target)
    problem, plan = _plan(a._layout, b._layout, product.element, device, takes_column, is_aligned, policies)
    if plan.pad_to:
        a, b = _padded(a._with(problem.a), plan.pad_to), _padded(b._with(problem.b), plan.pad_to)
        plan = plan_gemm(replace(problem, a=a._layout, b=b._layout), policies)
    first, second = (b, a) if plan.is_swapped else (a, b)
    run_gemm(plan, first._with(plan.a), second._with(plan.b), flat, op, sums, product.columns, takes_column)
    return call.finish(output)


def _complex_product(
    call: LibraryCall, a: Array, b: Array, out: OutLike | None, requested: ValueType | None, epilogue: object
) -> Array:
    """One real product, of `a`'s interleaved parts with the real embedding of `b`. It takes no extra arithmetic."""
    if epilogue is not None:
        raise TypeError("matmul takes no epilogue for complex numbers")
    shape = shapes.result_shape(a.shape, b.shape)
    element = shapes.complex_result(a._layout.element, b._layout.element, requested)
    output, part = cast("Array", call.output(out, shape, element)), real_type(element)
    if not output.size or not a.size:
        output.fill(0)
        return output
    rows = a.astype(element, copy=not a._is_contiguous).view(part)
    product = matmul(rows, real_embedding(b if b.ndim > 1 else b[:, None], element))
    output[...] = product.view(element).reshape(shape)
    return output


def _as_array(source: Input, name: str) -> Array:
    """A lazy view is materialised first, since each element is read many times."""
    if isinstance(source, Array):
        return source
    if isinstance(source.dtype, tuple):
        raise TypeError(f"matmul takes arrays of numbers, but {name} holds tuples")
    return asarray(source)


@functools.lru_cache(1024)
def _product(a: Layout, b: Layout, dtype: DTypeLike | None) -> _Product:
    shape = shapes.result_shape(a.shape, b.shape)
    if dtype is None:
        result = element = shapes.common_type(a.element, b.element)
    else:
        result = element = shapes.requested_type(dtype, a.element, b.element)
        if a.element is b.element and isinstance(a.element, Scalar) and accumulator_type(a.element) is result:
            element = a.element  # which may have tensor cores
    return _Product(shape, result, element, b.shape[-1] if len(b.shape) > 1 else 1)


def _is_direct(given: ValueType, result: Scalar) -> bool:
    """Whether converting straight to the type of the sums is as good as going by way of the result's."""
    return given is result or given is BOOL or result.size >= 4


@functools.lru_cache(1024)
def _plan(
    a: Layout, b: Layout, element: Scalar, device: Device, takes_column: bool, is_aligned: bool, policies: GemmPolicies
) -> tuple[GemmProblem, GemmPlan]:
    problem = GemmProblem(*shapes.canonical(a, b), element, device._target, EpilogueConfig(takes_column, is_aligned))
    return problem, plan_gemm(problem, policies)


def _index_count(epilogue: Callable[..., Number], rank: int) -> int:
    """How many indices it takes: the parameters after the first that have no default."""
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


def _padded(x: Array, width: int) -> Array:
    """An unaligned operand, copied to be K-major and zero-padded to whole vectors, if there is room."""
    shape = (*x.shape[:-1], round_up(x.shape[-1], width))
    room = min(MAX_ELEMENTS, x.device.limits.max_array_bytes // x.itemsize)
    if shapes.is_aligned(shapes.contiguous_last(x._layout)[0], width) or math.prod(shape) > room:
        return x
    copy = zeros(shape, x.dtype, device=x.device)
    copy[..., : x.shape[-1]] = x
    return copy
