"""Queries and promises about an array's layout, which let `load` and `store` be vectorised with no run-time test."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeVar

from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.builtins.storage import element_at
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.buffers import trailing_zeros
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.messages import escaped, report
from shoal.dsl.front.values import NONE, ArrayRef, FormatString, Value, compile_time_int, describe
from shoal.dsl.ir.nodes import FALSE, TRUE, Access, Atom, Const, Var
from shoal.dsl.scalars import I32, U32

_T = TypeVar("_T")


def unit_axis(x: object) -> int:
    """The last axis along which an array in a buffer is known at compile time to have a stride of one, or -1."""
    raise outside_kernel("unit_axis")


def _find_unit_axis(x: Value) -> int:
    if not isinstance(x, ArrayRef) or x.unit != x.element.size:
        return -1
    return max((axis for axis, stride in enumerate(x.strides) if stride == Const(I32, 1)), default=-1)


compiles(unit_axis)(lambda context, x: Static(_find_unit_axis(x)))


def _has_contiguous_rows(x: ArrayRef) -> bool:
    return 0 <= _find_unit_axis(x) == len(x.shape) - 1


def is_aligned(x: object, width: int) -> bool:
    """Whether the last axis consists of whole vectors of `width` adjacent elements, each aligned to its size."""
    raise outside_kernel("is_aligned")


@compiles(is_aligned)
def _is_aligned(context: Context, x: Value, width: Value) -> Atom:
    builder, count = context.builder, compile_time_int(width, "the width")
    if not 0 < count <= I32.highest or count.bit_count() != 1:
        raise CompileError(f"an alignment is a power of two, not {count}")
    if not (isinstance(x, ArrayRef) and _has_contiguous_rows(x)):
        return FALSE
    bits = reduce(partial(builder.op, "or"), (x.offset, x.shape[-1], *x.strides[:-1]))
    return builder.with_number("eq", builder.with_number("and", bits, count - 1), 0)


def assume_aligned(x: _T, width: int) -> _T:
    """`x`, for which the caller promises that `is_aligned(x, width)` holds. A checked kernel verifies it."""
    return x


@compiles(assume_aligned)
def _assume_aligned(context: Context, x: Value, width: Value) -> Value:
    if not (isinstance(x, ArrayRef) and x.shape):
        raise CompileError(f"assume_aligned takes an array with at least one axis, not {describe(x)}")
    builder, count = context.builder, compile_time_int(width, "the width")
    ok = _is_aligned(context, x, width) if context.checks_indices else TRUE
    report(context, ok, "assert", FormatString(f"{escaped(x.name)} isn't aligned to {count} elements, as assumed", ()))
    zeros = trailing_zeros(count)

    def multiple(atom: Atom) -> Atom:
        atom = builder.op("select", ok, atom, Const(I32, 0))  # a broken promise leaves an empty array
        return atom if atom.zeros >= zeros else builder.assume(atom, atom.low, atom.high, zeros)

    strides = (*map(multiple, x.strides[:-1]), Const(I32, 1))
    return replace(x, offset=multiple(x.offset), shape=(*x.shape[:-1], multiple(x.shape[-1])), strides=strides)


def assume_private_vectors(x: object) -> None:
    """Promises that where a thread stores one element of `x`, no other stores to the vector round it.

    The vectors are those of the kernel's `store`s to `x`, which in a browser would otherwise go an element at a time.
    """
    raise outside_kernel("assume_private_vectors")


@compiles(assume_private_vectors)
def _assume_private_vectors(context: Context, x: Value) -> Value:
    if not isinstance(x, ArrayRef):
        raise CompileError(f"assume_private_vectors takes an array, not {describe(x)}")
    for memory in x.memories:
        memory.has_private_vectors = True
    return NONE


def load_words(x: Any, index: int | tuple[int, ...], count: int) -> tuple[int, ...]:
    """1, 2 or 4 raw `u32`s from the address of `x[index]`, in one access. The address is aligned to their size."""
    raise outside_kernel("load_words")


@compiles(load_words)
def _load_words(context: Context, x: Value, index: Value, count: Value) -> Value:
    builder, length = context.builder, compile_time_int(count, "the number of words")
    if length not in (1, 2, 4):
        raise CompileError(f"load_words loads 1, 2 or 4 words, not {length}")
    if not (isinstance(x, ArrayRef) and x.memories[0].space == "buffer"):
        raise CompileError("load_words reads only an array that is an argument of the kernel")
    if 4 * length % x.element.size or (context.checks_indices and not _has_contiguous_rows(x)):
        raise CompileError(f"load_words needs contiguous rows, and a whole number of elements in {length} words")
    elements = 4 * length // x.element.size
    first = element_at(context, "load_words", x, index, elements)
    assert isinstance(first, ArrayRef)
    ok: Atom = TRUE
    if context.checks_indices:
        ok = builder.with_number("eq", builder.with_number("mod", first.offset, elements), 0)
        report(context, ok, "assert", FormatString(f"load_words is given an address not aligned to {length} words", ()))
    words, guard = tuple(Var(U32) for _ in range(length)), builder.op("and", first.guard, ok)
    address = first.memories[0], U32, first.offset, first.unit
    builder.body.append(Access("load", words, (), *address, guard=guard, span=builder.span))
    return words
