"""Thread and group ids, the sizes of the launch, and the group barrier."""

from __future__ import annotations

import math

from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context, LaunchShapeError
from shoal.dsl.front.guards import Static
from shoal.dsl.front.values import NONE, Value, compile_time_int, is_none
from shoal.dsl.ir.nodes import Const
from shoal.dsl.scalars import I32


def _axis(context: Context, name: str, axis: Value) -> int:
    rank = len(context.axes)
    if not rank:
        raise CompileError(f"{name} can't be used here: there is no launch")
    if is_none(axis):
        if rank > 1:
            raise LaunchShapeError(
                f"the kernel calls {name}() with no axis, but is launched on {rank}. Unlike Numba's "
                "k[blocks, threads], k[m, n] runs m x n threads on two axes: launch it as k[n], or as "
                "k.groups[blocks] with a group_size"
            )
        return 0
    number = compile_time_int(axis, "the axis")
    if not -3 <= number < 3:
        raise CompileError(f"a launch has at most three axes, so there is no axis {number}")
    if not -rank <= number < rank:
        raise LaunchShapeError(f"the kernel calls {name}({number}), but is launched on {rank} ax{'ie'[rank > 1]}s")
    return number % rank


def _group_axis(context: Context, name: str, axis: Value) -> int:
    context.is_cooperative = True
    return _axis(context, name, axis)


def global_id(axis: int | None = None) -> int:
    """The thread's position in the launch."""
    raise outside_kernel("global_id")


@compiles(global_id)
def _global_id(context: Context, axis: Value = NONE) -> Value:
    return context.axes[_axis(context, "global_id", axis)].thread


def global_size(axis: int | None = None) -> int:
    """The number of threads in the launch."""
    raise outside_kernel("global_size")


@compiles(global_size)
def _global_size(context: Context, axis: Value = NONE) -> Value:
    return context.axes[_axis(context, "global_size", axis)].size


def local_id(axis: int | None = None) -> int:
    """The thread's position in its group."""
    raise outside_kernel("local_id")


@compiles(local_id)
def _local_id(context: Context, axis: Value = NONE) -> Value:
    builder = context.builder
    own, *inner = (each.group_size for each in context.axes[_group_axis(context, "local_id", axis) :])
    return builder.with_number("mod", builder.with_number("floordiv", builder.op("local_index"), math.prod(inner)), own)


def group_id(axis: int | None = None) -> int:
    """The group's position in the launch."""
    raise outside_kernel("group_id")


@compiles(group_id)
def _group_id(context: Context, axis: Value = NONE) -> Value:
    return context.axes[_group_axis(context, "group_id", axis)].group


def group_count(axis: int | None = None) -> int:
    """The number of groups in the launch."""
    raise outside_kernel("group_count")


@compiles(group_count)
def _group_count(context: Context, axis: Value = NONE) -> Value:
    own = context.axes[_group_axis(context, "group_count", axis)]
    return context.builder.with_number("floordiv", own.size, own.group_size)


def group_size(axis: int | None = None) -> int:
    """The number of threads in a group, known at compile time."""
    raise outside_kernel("group_size")


@compiles(group_size)
def _group_size(context: Context, axis: Value = NONE) -> Value:
    return Const(I32, context.axes[_group_axis(context, "group_size", axis)].group_size)


def barrier() -> None:
    """Waits for the whole group, and orders its accesses to shared and global memory."""
    raise outside_kernel("barrier")


@compiles(barrier)
def _barrier(context: Context) -> Value:
    context.is_cooperative = True
    context.builder.effect("barrier")
    return NONE


def local_index() -> int:
    """The thread's linear position in its group, across all axes."""
    raise outside_kernel("local_index")


@compiles(local_index)
def _local_index(context: Context) -> Value:
    context.is_cooperative = True
    return context.builder.op("local_index")


def group_threads() -> int:
    """The number of threads in a group, across all axes, known at compile time."""
    raise outside_kernel("group_threads")


@compiles(group_threads)
def _group_threads(context: Context) -> Value:
    context.is_cooperative = True
    return Static(context.group_size)
