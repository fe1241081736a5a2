"""Subgroup (warp) builtins: lane ids, shuffles, ballots and hardware sums."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import truth, typed
from shoal.dsl.front.indexing import integer_index
from shoal.dsl.front.memory import from_words, to_words
from shoal.dsl.front.values import NONE, Value, assemble, scalars, type_of
from shoal.dsl.ir.nodes import TRUE, Atom, Const, Op, Var
from shoal.dsl.scalars import I32, I64, U32

_T = TypeVar("_T")


def use_subgroups(context: Context) -> int:
    """Notes that the kernel relies on subgroups, and gives their size."""
    context.is_cooperative = context.uses_subgroups = True
    return context.subgroup_size


def size() -> int:
    """The number of lanes: a power of two from 1 to 32, known at compile time."""
    raise outside_kernel("subgroup.size")


@compiles(size)
def _size(context: Context) -> Value:
    return Const(I32, use_subgroups(context))


def lane() -> int:
    """The thread's position in its subgroup."""
    raise outside_kernel("subgroup.lane")


@compiles(lane)
def _lane(context: Context) -> Atom:
    builder, own = context.builder, _own_lane(context)
    if isinstance(own, Const) and not context.frame.file.trusted:
        # It varies by thread at every width, so that the same programs compile everywhere.
        varying = Var(I32)
        builder.body.append(Op("mul", (varying,), (builder.op("local_index"), own), builder.span))
        return varying
    return own


def id() -> int:
    """The subgroup's position in its group."""
    raise outside_kernel("subgroup.id")


@compiles(id)
def _id(context: Context) -> Value:
    builder = context.builder
    number = builder.with_number("floordiv", builder.op("local_index"), use_subgroups(context))
    if isinstance(number, Const) and context.frame.file.trusted:
        return number
    marked = builder.assume(number, number.low, number.high)
    context.subgroup_ids.add(marked)
    return marked


def barrier() -> None:
    """Waits for the subgroup, and orders its accesses to memory."""
    raise outside_kernel("subgroup.barrier")


@compiles(barrier)
def _barrier(context: Context) -> Value:
    use_subgroups(context)
    context.builder.effect("subgroup_barrier")
    return NONE


def map_scalars(context: Context, value: Value, function: Callable[[Atom], Atom]) -> Value:
    return assemble(type_of(value), map(function, scalars(typed(context, value))))


def _exchange(context: Context, value: Value, operation: str, operand: Atom, inside: Atom) -> Value:
    builder = context.builder

    def moved(atom: Atom) -> Atom:
        if atom.type.bits == 32:
            other = builder.op(operation, atom, operand)
        else:
            other = from_words(builder, [builder.op(operation, w, operand) for w in to_words(builder, atom)], atom.type)
        return builder.op("select", inside, other, atom)

    return map_scalars(context, value, moved)


def _own_lane(context: Context) -> Atom:
    return context.builder.with_number("mod", context.builder.op("local_index"), use_subgroups(context))


def _from_lane(context: Context, value: Value, source: Atom) -> Value:
    builder, width = context.builder, use_subgroups(context)
    source = source if source.type.bits >= 32 else builder.cast(source, I32)
    inside = builder.op("and", builder.with_number("ge", source, 0), builder.with_number("lt", source, width))
    return _exchange(context, value, "shuffle", builder.with_number("mod", builder.cast(source, I32), width), inside)


def _relative(context: Context, value: Value, distance: Value, operation: str, step: str) -> Value:
    builder, width, own = context.builder, use_subgroups(context), _own_lane(context)
    given = integer_index(context, distance)
    if isinstance(given, Const) and 0 <= given.value < width:
        inside: Atom = TRUE
        if step == "sub":
            inside = builder.with_number("ge", own, given.value)
        elif step == "add":
            inside = builder.with_number("lt", own, width - given.value)
        return _exchange(context, value, operation, Const(I32, given.value), inside)
    if given.high > 2 * width and given.type.bits >= 32:
        given = builder.with_number("min", given, 2 * width)
    if given.low < -2 * width and given.type is I64:
        given = builder.with_number("max", given, -2 * width)
    return _from_lane(context, value, builder.op(step, own, builder.cast(given, I32)))


def shuffle(v: _T, lane: int) -> _T:
    """That lane's `v`, or the caller's own if there is no such lane."""
    raise outside_kernel("subgroup.shuffle")


@compiles(shuffle)
def _shuffle(context: Context, v: Value, lane: Value) -> Value:
    return _from_lane(context, v, integer_index(context, lane))


def shuffle_up(v: _T, delta: int) -> _T:
    """The `v` of the lane `delta` below, or the caller's own if there is none."""
    raise outside_kernel("subgroup.shuffle_up")


@compiles(shuffle_up)
def _shuffle_up(context: Context, v: Value, delta: Value) -> Value:
    return _relative(context, v, delta, "shuffle_up", "sub")


def shuffle_down(v: _T, delta: int) -> _T:
    """The `v` of the lane `delta` above, or the caller's own if there is none."""
    raise outside_kernel("subgroup.shuffle_down")


@compiles(shuffle_down)
def _shuffle_down(context: Context, v: Value, delta: Value) -> Value:
    return _relative(context, v, delta, "shuffle_down", "add")


def shuffle_xor(v: _T, mask: int) -> _T:
    """The `v` of lane `lane() ^ mask`, or the caller's own if there is none."""
    raise outside_kernel("subgroup.shuffle_xor")


@compiles(shuffle_xor)
def _shuffle_xor(context: Context, v: Value, mask: Value) -> Value:
    return _relative(context, v, mask, "shuffle_xor", "xor")


def broadcast(v: _T, lane: int = 0) -> _T:
    """One lane's `v`, for all. `lane` is the same in every lane, and is taken modulo `size()`."""
    raise outside_kernel("subgroup.broadcast")


@compiles(broadcast)
def _broadcast(context: Context, v: Value, lane: Value | None = None) -> Value:
    builder = context.builder
    source = builder.cast(integer_index(context, lane), I32) if lane is not None else Const(I32, 0)
    return _exchange(context, v, "shuffle", builder.with_number("mod", source, use_subgroups(context)), TRUE)


def ballot(vote: Any) -> int:
    """A `u32` with a bit for each lane whose vote is true."""
    raise outside_kernel("subgroup.ballot")


@compiles(ballot)
def _ballot(context: Context, vote: Value) -> Atom:
    use_subgroups(context)
    return context.builder.op("ballot", truth(context, vote))


def any(vote: Any) -> bool:
    """Whether some lane's vote is true."""
    raise outside_kernel("subgroup.any")


@compiles(any)
def _any(context: Context, vote: Value) -> Value:
    return context.builder.with_number("ne", _ballot(context, vote), 0)


def all(vote: Any) -> bool:
    """Whether every lane's vote is true."""
    raise outside_kernel("subgroup.all")


@compiles(all)
def _all(context: Context, vote: Value) -> Value:
    return context.builder.with_number("eq", _ballot(context, context.builder.op("not", truth(context, vote))), 0)


def ballot_equal(vote: object) -> int:
    """A `u32` with a bit for each lane whose vote equals the caller's. Bits past the last lane are arbitrary."""
    raise outside_kernel("ballot_equal")


@compiles(ballot_equal)
def _ballot_equal(context: Context, vote: Value) -> Value:
    use_subgroups(context)
    return context.builder.op("ballot_equal", truth(context, vote))


def subgroup_sum(v: int) -> int:
    """The wrapping sum over all lanes of an integer of up to 32 bits, by the hardware's own reduction."""
    raise outside_kernel("subgroup_sum")


def subgroup_inclusive_sum(v: int) -> int:
    """As `subgroup_sum`, over the lanes up to and including this one."""
    raise outside_kernel("subgroup_inclusive_sum")


def _hardware_sum(context: Context, name: str, v: Value) -> Value:
    use_subgroups(context)
    builder = context.builder

    def summed(atom: Atom) -> Atom:
        if not atom.type.is_int or atom.type.bits > 32:
            hint = "use subgroup.reduce or subgroup.inclusive_scan"
            raise CompileError(f"{name} takes integers of up to 32 bits, not {atom.type}", hint=hint)
        return builder.cast(builder.op(name, builder.cast(atom, U32)), atom.type)

    return map_scalars(context, v, summed)


compiles(subgroup_sum)(lambda context, v: _hardware_sum(context, "subgroup_sum", v))
compiles(subgroup_inclusive_sum)(lambda context, v: _hardware_sum(context, "subgroup_inclusive_sum", v))
