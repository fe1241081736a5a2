"""What a kernel promises the compiler (value ranges, uniformity), and what it demands of its input."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any, TypeVar

from shoal.dsl.builtins.lanes import map_scalars, use_subgroups
from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.builtins.storage import element_at
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.buffers import trailing_zeros
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import truth
from shoal.dsl.front.guards import Static
from shoal.dsl.front.indexing import integer_index
from shoal.dsl.front.memory import Element
from shoal.dsl.front.messages import as_text, report
from shoal.dsl.front.values import (
    NONE,
    ArrayRef,
    FormatString,
    Value,
    assemble,
    compile_time,
    compile_time_int,
    describe,
    find_value_type,
    is_none,
)
from shoal.dsl.ir.nodes import Atom, Const
from shoal.dsl.scalars import Scalar

_T = TypeVar("_T")
_ONE = Static(1)
_ERROR_KINDS = ("assert", "bounds", "device", "value")


def assume(v: int, low: int | None = None, high: int | None = None, multiple_of: int = 1) -> int:
    """`v`, with a range and an alignment that the compiler can't work out, like `__builtin_assume`.

    The bounds are inclusive. A checked kernel verifies the promise, and fails as an `assert` does.
    """
    return v


@compiles(assume)
def _assume(context: Context, v: Value, low: Value = NONE, high: Value = NONE, multiple_of: Value = _ONE) -> Value:
    is_known = isinstance(v, Static | Const)
    if is_known and not context.checks_indices:
        return v
    if not (isinstance(scalar := find_value_type(v), Scalar) and scalar.is_int):
        raise CompileError(f"assume takes an integer, not {describe(v)}")
    atom = integer_index(context, v)
    least = atom.type.lowest if is_none(low) else max(atom.type.lowest, compile_time_int(low, "assume's low"))
    most = atom.type.highest if is_none(high) else min(atom.type.highest, compile_time_int(high, "assume's high"))
    factor = compile_time_int(multiple_of, "assume's multiple_of")
    if not 1 <= factor <= atom.type.highest:
        raise CompileError(f"assume's multiple_of must be from 1 to {atom.type.highest}, not {factor}")
    if least + -least % factor > most:
        raise CompileError(f"no {atom.type} is {_promise(atom.type, least, most, factor)}")
    if context.checks_indices:
        atom = _verified(context, atom, least, most, factor)
    return v if is_known else context.builder.assume(atom, least, most, trailing_zeros(factor))


def _promise(scalar: Scalar, least: int, most: int, factor: int) -> str:
    parts = [f"at least {least}"] * (least > scalar.lowest) + [f"at most {most}"] * (most < scalar.highest)
    return " and ".join(parts + [f"a multiple of {factor}"] * (factor > 1))


def _verified(context: Context, atom: Atom, least: int, most: int, factor: int) -> Atom:
    """Reports a broken promise, and substitutes a value that keeps it: bounds checks may be dropped on its word."""
    builder = context.builder
    is_multiple = builder.with_number("eq", builder.with_number("mod", atom, factor), 0)
    tests = builder.with_number("ge", atom, least), builder.with_number("le", atom, most), is_multiple
    ok = reduce(partial(builder.op, "and"), tests)
    message = f"assume is given {{}}, which isn't {_promise(atom.type, least, most, factor)}"
    report(context, ok, "assert", FormatString(message, (atom,)))
    nearest_to_zero = min(max(0, least + -least % factor), most - most % factor)
    return builder.op("select", ok, atom, Const(atom.type, nearest_to_zero))


def require(ok: object, kind: str, message: str) -> None:
    """Raises on the host unless `ok`, even in an unchecked kernel. The thread carries on.

    `kind` picks the exception: "bounds", "value", "assert" or "device".
    """
    raise outside_kernel("require")


@compiles(require)
def _require(context: Context, ok: Value, kind: Value, message: Value) -> Value:
    if (name := compile_time(kind, "the kind")) not in _ERROR_KINDS:
        raise CompileError(f"require's kind is one of {', '.join(map(repr, _ERROR_KINDS))}, not {name!r}")
    report(context, truth(context, ok), name, as_text(message))
    return NONE


def uniform_load(array: Any, index: int | tuple[int, ...]) -> Any:
    """Reads a shared element as a group-uniform value, which may decide a barrier: WGSL's `workgroupUniformLoad`.

    The caller puts a barrier between this and any write to the element.
    """
    raise outside_kernel("uniform_load")


@compiles(uniform_load, takes_index=True)
def _uniform_load(context: Context, array: Value, index: Value) -> Value:
    found = element_at(context, "uniform_load", array, index)
    if not (isinstance(found, ArrayRef) and found.memories[0].space == "shared"):
        raise CompileError(f"uniform_load reads a shared array, and {found.name} isn't one")
    if not (isinstance(found.offset, Const) and isinstance(found.guard, Const)):
        raise CompileError("uniform_load's index must be known at compile time")
    element = Element(context, found)
    return assemble(found.element, (element.access("load", k, uniform=True) for k in range(len(found.memories))))


def subgroup_uniform(v: _T) -> _T:
    """`v`, which the caller promises is the same in every lane, so that it may decide a subgroup collective."""
    raise outside_kernel("subgroup_uniform")


@compiles(subgroup_uniform)
def _subgroup_uniform(context: Context, v: Value) -> Value:
    use_subgroups(context)
    return map_scalars(context, v, lambda atom: context.builder.op("subgroup_uniform", atom))
