"""Builtins for Shoal's own library and polyfills. They are private, and check little."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from shoal.dsl.builtins.lanes import by_scalar, use_subgroups
from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.builtins.storage import indexed_fully
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import conversions, values
from shoal.dsl.front.buffers import trailing_zeros
from shoal.dsl.front.calls import call_on_host
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.memory import Element
from shoal.dsl.front.messages import as_text, report
from shoal.dsl.front.values import NONE, ArrayRef, Number, Value, compile_time, is_none
from shoal.dsl.ir.nodes import Const
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.scalars import BOOL, F32, I32, U32, Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import ValueType, leaves

_T = TypeVar("_T")


def _named(dtype: Value) -> ValueType:
    if (found := values.named_type(dtype)) is None:
        raise CompileError(f"expected a type, not {values.describe(dtype)}")
    return found


def target() -> Target:
    """What the device can do."""
    raise outside_kernel("target")


compiles(target)(lambda context: Static(context.target))
compiles(Target.has)(lambda context, own, name: Static(own.unguarded.has(compile_time(name, "a feature"))))


def static(function: Callable[..., _T], *args: Any, **named: Any) -> _T:
    """Calls a host function at compile time, on compile-time values."""
    return function(*args, **named)


compiles(static)(lambda context, function, *args, **named: call_on_host(context, function, list(args), named))


def compile_error(message: str, hint: str = "") -> NoReturn:
    """Raises `CompileError` if this call is compiled."""
    raise CompileError(message, hint=hint)


compiles(compile_error)(lambda context, message, hint=NONE: compile_error(message.value, hint.value or ""))


def require_kernel() -> None:
    """Does nothing in a kernel. On the host it raises, before a function can fail in some less helpful way."""
    raise outside_kernel("this function")


compiles(require_kernel)(lambda context: NONE)


def type_of(v: Any) -> Any:
    raise outside_kernel("type_of")


def scalars_of(v: Any) -> tuple[Any, ...]:
    """A value's scalars, in the order of its layout."""
    raise outside_kernel("scalars_of")


def from_scalars(dtype: Any, scalars: Sequence[Any]) -> Any:
    raise outside_kernel("from_scalars")


def zero_of(dtype: Any) -> Any:
    raise outside_kernel("zero_of")


def convert(v: Any, dtype: Any) -> Any:
    """`v` as a store would convert it."""
    raise outside_kernel("convert")


compiles(type_of)(lambda context, v: values.type_value(values.type_of(v)))
compiles(scalars_of)(lambda context, v: tuple(values.scalars(conversions.typed(context, v))))
compiles(zero_of)(lambda context, dtype: conversions.zero(_named(dtype)))
compiles(convert)(lambda context, v, dtype: conversions.convert(context, v, _named(dtype)))


@compiles(from_scalars)
def _from_scalars(context: Context, dtype: Value, scalars: tuple[Value, ...]) -> Value:
    pairs = zip(scalars, leaves(_named(dtype)), strict=True)
    return values.assemble(_named(dtype), (conversions.convert(context, item, of) for item, (of, _) in pairs))


def local_index() -> int:
    """The thread's position in its group, across all axes."""
    raise outside_kernel("local_index")


@compiles(local_index)
def _local_index(context: Context) -> Value:
    context.is_cooperative = True
    return context.builder.op("local_index")


def group_threads() -> int:
    """The number of threads in a group, across all axes."""
    raise outside_kernel("group_threads")


@compiles(group_threads)
def _group_threads(context: Context) -> Value:
    context.is_cooperative = True
    return Static(context.group_size)


def uniform_load(array: Any, index: Any) -> Any:
    """An element of a shared array that no thread changes between the barriers on either side."""
    raise outside_kernel("uniform_load")


@compiles(uniform_load, takes_index=True)
def _uniform_load(context: Context, array: Value, index: Value) -> Value:
    found = indexed_fully(context, "uniform_load", array, index)
    assert isinstance(found, ArrayRef) and found.memories[0].space == "shared"
    element = Element(context, found)
    return values.assemble(found.element, (element.access("load", k, uniform=True) for k in range(len(found.memories))))


def subgroup_uniform(v: _T) -> _T:
    """`v`, which the caller promises is the same in every lane."""
    raise outside_kernel("subgroup_uniform")


@compiles(subgroup_uniform)
def _subgroup_uniform(context: Context, v: Value) -> Value:
    use_subgroups(context)
    return by_scalar(context, v, lambda atom: context.builder.op("subgroup_uniform", atom))


def ballot_equal(vote: Any) -> int:
    """A bit for each lane whose vote equals the caller's. Those past the last lane are arbitrary."""
    raise outside_kernel("ballot_equal")


@compiles(ballot_equal)
def _ballot_equal(context: Context, vote: Value) -> Value:
    use_subgroups(context)
    return context.builder.op("ballot_equal", conversions.truth(context, vote))


def subgroup_sum(v: int) -> int:
    raise outside_kernel("subgroup_sum")


def subgroup_inclusive_sum(v: int) -> int:
    raise outside_kernel("subgroup_inclusive_sum")


def _summed(context: Context, name: str, v: Value) -> Value:
    use_subgroups(context)
    builder = context.builder
    return by_scalar(context, v, lambda atom: builder.cast(builder.op(name, builder.cast(atom, U32)), atom.type))


compiles(subgroup_sum)(lambda context, v: _summed(context, "subgroup_sum", v))
compiles(subgroup_inclusive_sum)(lambda context, v: _summed(context, "subgroup_inclusive_sum", v))


def assume(v: int, low: int | None = None, high: int | None = None, multiple_of: int = 1) -> int:
    """`v`, with facts about it that the compiler can't work out. The bounds are inclusive."""
    return v


@compiles(assume)
def _assume(context: Context, v: Number, low: Value = NONE, high: Value = NONE, multiple_of: Value = NONE) -> Value:
    if isinstance(v, Static | Const):
        return v
    least, most, factor = (
        default if is_none(given) else values.compile_time_int(given, "a fact")
        for given, default in ((low, v.low), (high, v.high), (multiple_of, 1))
    )
    return context.builder.assume(v, least, most, trailing_zeros(factor))


def require(ok: Any, kind: str, message: str) -> None:
    """Raises on the host unless `ok`, even when checks are off. `kind` is "bounds", "value", "assert" or "device"."""
    raise outside_kernel("require")


@compiles(require)
def _require(context: Context, ok: Value, kind: Value, message: Value) -> Value:
    report(context, conversions.truth(context, ok), compile_time(kind, "the kind"), as_text(message))
    return NONE


def operation(name: str, *args: Any, to: Any = None) -> Any:
    """Any operation of the IR. `to` is the result's type, where its signature leaves that open."""
    raise outside_kernel("operation")


@compiles(operation)
def _operation(context: Context, name: Value, *args: Value, to: Value = NONE) -> Value:
    declared = OPERATIONS[compile_time(name, "the operation")]
    letters = declared.signature.partition(">")[0]
    types: dict[str, Scalar] = {"b": BOOL, "i": I32, "u": U32, "f": F32}
    if "T" in letters:
        types["T"] = conversions.common_type(context, [a for a, kind in zip(args, letters, strict=True) if kind == "T"])
    atoms = [conversions.convert_number(context, arg, types[kind]) for arg, kind in zip(args, letters, strict=True)]
    if declared.scope == "subgroup":
        use_subgroups(context)
    if declared.has_effect:
        context.builder.effect(declared.name, *atoms)
        return NONE
    result_type = None if is_none(to) else _named(to)
    assert result_type is None or isinstance(result_type, Scalar)
    return context.builder.op(declared.name, *atoms, to=result_type)
