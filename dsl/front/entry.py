"""The front end's entry points: compiling a kernel or a pure function to IR, and inferring a function's result type."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from shoal.dsl import language
from shoal.dsl.analysis.features import require_features
from shoal.dsl.analysis.uniformity import check_uniformity
from shoal.dsl.builtins import linear_algebra, mathematics, reductions
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import calls, loops, patterns
from shoal.dsl.front.access_paths import ARGUMENTS, FUNCTION
from shoal.dsl.front.buffers import stored_ref
from shoal.dsl.front.captures import guard_function, load
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import typed
from shoal.dsl.front.defaults import NARROW, DefaultTypes
from shoal.dsl.front.grid_stride import emit_grid_stride_loop
from shoal.dsl.front.guards import GuardSet, History, RestagedError, Stage, Static
from shoal.dsl.front.inlining import Callee, host_callee, inline
from shoal.dsl.front.parameters import bind_parameters
from shoal.dsl.front.values import Value, assemble, describe, find_value_type, is_none, scalars
from shoal.dsl.front.widening import widen
from shoal.dsl.gc_pause import gc_paused
from shoal.dsl.ir.nodes import Axis, Function, Kernel, Var
from shoal.dsl.scalars import I32, Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import ValueType, leaves

# Importing these fills the tables of syntax and of builtins.
_REGISTERED = (calls, loops, patterns, reductions, mathematics, linear_algebra, language)
DEFAULT_GROUP_SIZE = 256
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Options:
    group_size: tuple[int, ...] | None = None  # one for each axis
    checked: bool = True
    fast_math: bool = False
    defaults: DefaultTypes = NARROW
    count_form: str | None = None  # "threads", "groups" or "cover", if one more argument has the launch's size


class Compiled(NamedTuple):
    """A kernel's IR, and the guards that a launch must pass to use it."""

    kernel: Kernel
    guards: GuardSet


@gc_paused()
def _with_restarts(action: Callable[[GuardSet], _Result], history: History | None, stage: Stage | None) -> _Result:
    """Runs a compilation, and starts it again if host arrays overlap or a changing capture must be a constant."""
    host_arrays: list[Any] = []
    while True:
        try:
            return action(GuardSet(history, stage, host_arrays))
        except RestagedError as error:
            host_arrays = error.arrays
        except RecursionError:
            raise CompileError("the code nests too deeply", hint="split long expressions into statements") from None
        except CompileError:
            if history is None or not history.changed:
                raise
            history = None  # a captured number may be needed at compile time


def _axis(group_size: int, suffix: str) -> Axis:
    thread, group, size, first = (Var(I32, name + suffix) for name in ("thread", "group", "threads", "first_group"))
    thread.low, thread.high, size.low, first.low = 0, I32.highest - 1, 1, 0
    group.low, group.high = 0, thread.high // group_size
    return Axis(group_size, thread, group, size, first)


def _refuse_result(value: Value) -> None:
    if not is_none(value):
        raise CompileError("a kernel can't return a value", hint="write it into an array")


def _inline_with_count(context: Context, callee: Callee, args: Sequence[object], form: str) -> None:
    *own, array = args
    callee.arguments = bind_parameters(context, callee.function, callee.node, own)
    count = stored_ref(context, array, context.guards.read(ARGUMENTS.item(len(own))), "count")
    launch = _axis(context.group_size, "")
    emit_grid_stride_loop(context, callee.name, count, form, launch, lambda: inline(context, callee))


def compile_kernel(
    function: FunctionType,
    args: Sequence[object],
    target: Target,
    options: Options,
    rank: int,
    history: History | None,
    stage: Stage | None,
    *,
    whole_groups: bool = False,
) -> Compiled:
    """Specialises a kernel for a launch on `rank` axes. `args` has each parameter's value, in `co_varnames` order."""
    group_shape = options.group_size or (*[1] * (rank - 1), DEFAULT_GROUP_SIZE)

    def attempt(guards: GuardSet) -> Compiled:
        context = Context(guards, target, group_shape, options.checked)
        context.axes = [_axis(size, str(k) if rank > 1 else "") for k, size in enumerate(group_shape)]
        context.is_cooperative = whole_groups
        context.defaults = options.defaults
        guard_function(guards, FUNCTION, function)
        callee = host_callee(Static(function, FUNCTION, function.__code__, "capture"))
        callee.check_result = _refuse_result
        span = context.builder.span = callee.file.span(callee.node, callee.name, None)
        try:
            if options.count_form:
                _inline_with_count(context, callee, args, options.count_form)
            else:
                callee.arguments = bind_parameters(context, callee.function, callee.node, args)
                inline(context, callee)
            body = context.prologue + widen(context)
        except CompileError as error:
            error._span = error._span or span
            raise
        sizes = [var for axis in context.axes for var in (axis.size, axis.first_group)]
        kernel = Kernel(
            function.__name__,
            (*guards.sources, *sizes),
            tuple(guards.buffers),
            tuple(context.axes),
            body,
            context.is_cooperative,
            context.subgroup_size if context.uses_subgroups else 1,
            options.fast_math,
            span,
        )
        require_features(kernel, target)
        if context.is_cooperative:
            unwritten = {var for var, use in context.loaded_through.items() if use and not use.written}
            check_uniformity(kernel, unwritten, context.subgroup_ids)
        return Compiled(kernel, guards)

    return _with_restarts(attempt, history, stage)


def infer_result(
    function: object,
    arg_types: Sequence[ValueType],
    target: Target,
    stage: Stage | None,
    history: History | None = None,
    defaults: DefaultTypes = NARROW,
) -> tuple[ValueType, GuardSet]:
    """The type that any callable gives for arguments of these types."""

    def attempt(guards: GuardSet) -> tuple[ValueType, GuardSet]:
        context = Context(guards, target, (DEFAULT_GROUP_SIZE,), checked=True)
        context.axes, context.defaults = [_axis(DEFAULT_GROUP_SIZE, "")], defaults
        callee = host_callee(Static(_apply))
        callee.arguments = {
            "function": load(context, function, FUNCTION, "function", "capture"),
            "args": tuple(assemble(of, (Var(scalar) for scalar, _ in leaves(of))) for of in arg_types),
        }
        try:
            result = inline(context, callee)
            if (found := find_value_type(result)) is None:
                raise CompileError(
                    f"this function has to return a number, vector, struct or tuple, not {describe(result)}"
                )
        except CompileError as error:
            if isinstance(function, FunctionType) and (error._span is None or error._span.blamed().internal):
                own = host_callee(Static(function))
                error._span = own.file.span(own.node, own.name, None)
            raise
        return found, guards

    return _with_restarts(attempt, history, stage)


def _apply(function: Callable[..., _Result], args: Sequence[object]) -> _Result:
    return function(*args)


def compile_function(function: FunctionType, args: Sequence[Hashable], target: Target) -> Function:
    """A pure function as IR. Each `Scalar` among `args` becomes a parameter; the rest are compile-time."""
    return _compile_function(function, target, *args)


@functools.lru_cache(maxsize=None, typed=True)
def _compile_function(function: FunctionType, target: Target, *args: Hashable) -> Function:
    context = Context(GuardSet(None, None), target, (1,), checked=False)
    context.weak.is_tracked = False  # a polyfill means exactly the types that it is written in
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    values = tuple(
        Var(arg, names[k] if k < len(names) else "") if isinstance(arg, Scalar) else load(context, arg)
        for k, arg in enumerate(args)
    )
    callee = host_callee(Static(_apply))
    callee.arguments = {"function": load(context, function), "args": values}
    results = scalars(typed(context, inline(context, callee)))
    params = tuple(value for value in values if isinstance(value, Var))
    return Function(function.__name__.strip("_<>"), params, tuple(results), context.builder.body)
