"""Calling a Python function: its body is evaluated in place, and again until its variables' types settle."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.annotations import read_annotations
from shoal.dsl.front.captures import read_default
from shoal.dsl.front.context import MAX_CALL_DEPTH, Context, Frame, Inference
from shoal.dsl.front.control_flow import close, jump
from shoal.dsl.front.conversions import convert
from shoal.dsl.front.guards import Static
from shoal.dsl.front.joins import by_assignment, merge, readable, same
from shoal.dsl.front.jumps import Label
from shoal.dsl.front.size_limits import bounded_tuple
from shoal.dsl.front.source import FunctionNode, SourceFile, find_definition
from shoal.dsl.front.statements import annotated_type
from shoal.dsl.front.syntax import parameters, scope_of
from shoal.dsl.front.values import (
    NONE,
    ArrayRef,
    Closure,
    Composite,
    Keywords,
    Undefined,
    Value,
    find_value_type,
    is_none,
    scalars,
)
from shoal.dsl.front.variables import assign
from shoal.dsl.ir.builder import Mark
from shoal.dsl.ir.nodes import Report
from shoal.dsl.ir.walk import walk, written
from shoal.dsl.types import ValueType


@dataclass
class Callee:
    node: FunctionNode
    file: SourceFile
    function: Static
    parent: Frame | None = None
    result_type: ValueType | None = None
    receiver: str = ""  # for a method, the name of `self`
    final_receiver: Value = NONE  # the value that `self` has when the method returns
    check_result: Callable[[Value], None] | None = None
    arguments: dict[str, Value] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")


def host_callee(function: Static) -> Callee:
    file, node = find_definition(function.unguarded)
    return Callee(node, file, function)


def prepare(context: Context, function: Static | Closure, args: list[Value], named: dict[str, Value]) -> Callee:
    """The callee with its arguments matched to its parameters, and converted as its annotations ask."""
    types: dict[str, ValueType | None] = {}
    if isinstance(function, Closure):
        home = function.frame
        callee = Callee(function.node, home.file, home.function, home)
        _match(callee, args, named, lambda name, _: function.defaults.get(name))
        if not home.file.trusted and isinstance(node := function.node, ast.FunctionDef):
            context.frames.append(home)
            try:
                types = {arg.arg: annotated_type(context, arg.annotation) for arg in parameters(node)}
                types["return"] = annotated_type(context, node.returns)
            finally:
                context.frames.pop()
    else:
        callee = host_callee(function)
        _match(callee, args, named, lambda name, key: _host_default(context, function, name, key))
        if not callee.file.trusted:
            for name, wanted in read_annotations(context.guards, function, strict=False).items():
                given = callee.arguments.get(name)
                if wanted.kind == "value":
                    types[name] = wanted.type
                elif wanted.type and isinstance(given, ArrayRef) and given.element is not wanted.type:
                    raise CompileError(f"{name} must be an array of {wanted.type}, not of {given.element}")
    callee.result_type = types.pop("return", None)
    spec = callee.node.args
    for name, of in types.items():
        is_variadic = any(extra and extra.arg == name for extra in (spec.vararg, spec.kwarg))
        if of and not is_variadic and name in callee.arguments and not is_none(callee.arguments[name]):
            callee.arguments[name] = convert(context, callee.arguments[name], of)
    return callee


def _host_default(context: Context, function: Static, name: str, key: int | str) -> Value | None:
    host = function.unguarded
    exists = -key <= len(host.__defaults__ or ()) if isinstance(key, int) else key in (host.__kwdefaults__ or ())
    return read_default(context, function, key, name) if exists else None


def _match(
    callee: Callee, args: list[Value], named: dict[str, Value], default: Callable[[str, int | str], Value | None]
) -> None:
    spec, bound, title = callee.node.args, callee.arguments, callee.name
    positional = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
    bound.update(zip(positional, args, strict=False))
    if spec.vararg:
        bound[spec.vararg.arg] = bounded_tuple(tuple(args[len(positional) :]))
    elif len(args) > len(positional):
        raise CompileError(f"{title} takes {len(positional)} positional arguments, but is given {len(args)}")
    extra = {}
    for name, value in named.items():
        if any(arg.arg == name for arg in (*spec.args, *spec.kwonlyargs)):
            if name in bound:
                raise CompileError(f"{title} is given {name} twice")
            bound[name] = value
        elif spec.kwarg:
            extra[name] = value
        else:
            raise CompileError(f"{title} has no parameter {name}")
    if spec.kwarg:
        bound[spec.kwarg.arg] = Keywords(extra)
    keys: dict[str, int | str] = {name: k - len(positional) for k, name in enumerate(positional)}
    for name, key in (keys | {arg.arg: arg.arg for arg in spec.kwonlyargs}).items():
        if name not in bound:
            if (fallback := default(name, key)) is None:
                raise CompileError(f"{title} needs the argument {name}")
            bound[name] = fallback


def _callables(arguments: dict[str, Value]) -> list[object]:
    return [
        value.node if isinstance(value, Closure) else value.unguarded
        for value in arguments.values()
        if isinstance(value, Closure) or (isinstance(value, Static) and callable(value.unguarded))
    ]


def _refuse_recursion(context: Context, callee: Callee, identity: object) -> None:
    # Wrappers and higher-order helpers may nest, as long as they are given other functions.
    if not callee.file.trusted and identity in context.active:
        raise CompileError(f"{callee.name} calls itself, and kernels have no recursion", hint="write it as a loop")
    if len(context.active) >= MAX_CALL_DEPTH:
        raise CompileError(f"calls nest more than {MAX_CALL_DEPTH} deep", hint="write recursion as a loop")


def inline(context: Context, callee: Callee) -> Value:
    """The function's result. With a `receiver`, a pair of that and the receiver's last value."""
    builder = context.builder
    identity = (callee.node, callee.parent, id(callee.function.unguarded), [*map(id, _callables(callee.arguments))])
    _refuse_recursion(context, callee, identity)
    span, start, inference = builder.span, builder.mark(), Inference()
    outer = [(frame.inference, frame.inference.forgave) for frame in context.frames]
    scope, caller = scope_of(callee.node), span if context.frames else None
    while True:
        inference.widened = inference.forgave = False
        frame = Frame(callee.name, callee.file, scope, callee.function, callee.parent, caller, inference, Label())
        frame.result_type = callee.result_type
        context.frames.append(frame)
        context.active.append(identity)
        try:
            result = _evaluate_body(context, callee)
            if not (inference.widened or inference.forgave):
                return result
        except CompileError:
            if not (inference.widened or inference.forgave):
                raise
        finally:
            context.frames.pop()
            context.active.pop()
            builder.span = span
        inference.is_final = not inference.widened
        builder.rewind(start)
        for other, forgave in outer:
            other.forgave = forgave


def _differ(given: Value, last: Value) -> bool:
    is_whole = isinstance(given, Composite | tuple) and find_value_type(last)
    return bool(is_whole) and not all(map(same, scalars(given), scalars(last)))


def _refuse_lost_changes(context: Context, callee: Callee, start: Mark) -> None:
    """A helper whose only effect is on its own copy of an argument was meant to change the caller's."""
    frame = context.frame
    for name, given in callee.arguments.items():
        is_copy = find_value_type(given) and name not in frame.scope.repeated
        if is_copy and any(_differ(given, arrival.variables[name]) for arrival in frame.returns.jumps):
            body = context.builder.body[start.statements :]
            speaks = any(type(each) is Report and each.site.kind != "bounds" for each in walk(body))
            if not (speaks or written(body)):
                raise CompileError(
                    f"{callee.name} changes only its own copy of {name}: only arrays are passed by reference",
                    frame.caller,
                    f"return {name} and assign the result, or make {callee.name} a method",
                )


def _evaluate_body(context: Context, callee: Callee) -> Value:
    frame, node, start = context.frame, callee.node, context.builder.mark()
    for name, value in callee.arguments.items():
        if name in frame.scope.repeated:
            assign(context, name, value)
        else:
            frame.variables[name] = value
    if isinstance(node, ast.Lambda):
        context.builder.span = context.span(node.body)
        context.pass_over()
        jump(context, frame.returns, context.evaluate(node.body))
    else:
        context.run(node.body)
        if frame.is_reachable:
            jump(context, frame.returns)
    arrivals = frame.returns.jumps
    combine = by_assignment(context, [arrival.moves for arrival in arrivals])
    for arrival in arrivals:
        try:
            if callee.check_result:
                callee.check_result(arrival.value)
            elif is_none(arrival.value) != is_none(arrivals[0].value):
                raise CompileError(f"{callee.name} returns a value on some paths only", hint="end it with a return")
        except CompileError as error:
            error._span = arrival.span
            raise
    result = readable(merge(context, [arrival.value for arrival in arrivals], combine, "", promotes=True))
    if is_none(result) and frame.caller and not (callee.file.trusted or callee.receiver):
        _refuse_lost_changes(context, callee, start)
    if callee.receiver:
        receivers = [arrival.variables[callee.receiver] for arrival in arrivals]
        callee.final_receiver = readable(merge(context, receivers, combine, callee.receiver, promotes=False))
    # A closure that outlives the call may read only what all of its exits agree on.
    frame.variables = arrivals[0].variables
    for arrival in arrivals[1:]:
        for name, value in frame.variables.items():
            if not same(value, arrival.variables.get(name, NONE)):
                frame.variables[name] = Undefined(f"{name} depends on where {callee.name} returned", "")
    close(context, frame.returns, start)
    return result
