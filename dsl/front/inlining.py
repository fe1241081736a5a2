"""Inlining: a call evaluates the function's body in place, and repeats that until its types reach a fixed point."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Container
from dataclasses import dataclass, field

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.annotations import read_annotations
from shoal.dsl.front.captures import read_default
from shoal.dsl.front.context import MAX_CALL_DEPTH, Context, Frame, TypeInference
from shoal.dsl.front.control_flow import jump, place_label
from shoal.dsl.front.conversions import convert
from shoal.dsl.front.defaults import NARROW, default_types, using_defaults
from shoal.dsl.front.guards import Static
from shoal.dsl.front.joins import is_same, merge, phi_by_copies, require_defined
from shoal.dsl.front.jumps import Label
from shoal.dsl.front.size_limits import bounded_tuple
from shoal.dsl.front.source import FunctionNode, SourceFile, enclosing_functions, find_definition
from shoal.dsl.front.statements import annotated_type
from shoal.dsl.front.syntax import local_names, parameters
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
    is_weak_atom,
    scalars,
)
from shoal.dsl.front.variables import assign
from shoal.dsl.ir.builder import Mark
from shoal.dsl.ir.nodes import Report
from shoal.dsl.ir.walk import walk, written
from shoal.dsl.types import ValueType


@dataclass
class Callee:
    """A function that is about to be inlined, with its arguments by parameter name."""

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
        _bind_arguments(callee, args, named, lambda name, _: function.defaults.get(name))
        if not home.file.trusted and isinstance(node := function.node, ast.FunctionDef):
            context.frames.append(home)
            try:
                types = {arg.arg: annotated_type(context, arg.annotation) for arg in parameters(node)}
                types["return"] = annotated_type(context, node.returns)
            finally:
                context.frames.pop()
    else:
        callee = host_callee(function)
        _bind_arguments(callee, args, named, lambda name, key: _host_default(context, function, name, key))
        if not callee.file.trusted:
            annotations = read_annotations(context.guards, function, strict=False, defaults=context.defaults)
            _warn_of_lost_types(callee, annotations)
            for name, wanted in annotations.items():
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


def _warn_of_lost_types(callee: Callee, evaluated: Container[str]) -> None:
    """Python keeps none of a factory's variables for a postponed annotation, unless the function's body uses them."""
    node, file = callee.node, callee.file
    written = {each.arg: each.annotation for each in parameters(node)} | {"return": getattr(node, "returns", None)}
    for name, annotation in written.items():
        if name in evaluated or not isinstance(annotation, ast.Name):
            continue
        if any(annotation.id in local_names(outer).names for outer in enclosing_functions(file, node)):
            message = f"the annotation {annotation.id} is postponed and Python has not kept it, so it is ignored"
            hint = f"convert in the body, as in {annotation.id}(x)"
            warnings.warn_explicit(f"{message}: {hint}", RuntimeWarning, file.name, annotation.lineno)


def _host_default(context: Context, function: Static, name: str, key: int | str) -> Value | None:
    host = function.unguarded
    exists = -key <= len(host.__defaults__ or ()) if isinstance(key, int) else key in (host.__kwdefaults__ or ())
    return read_default(context, function, key, name) if exists else None


def _bind_arguments(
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
    may_recurse = callee.file.trusted or hasattr(callee.function.unguarded, "_shoal_recursive")
    if not may_recurse and identity in context.call_stack:
        hint = "write it as a loop, or mark it @intrinsics.recursive if its depth is known at compile time"
        raise CompileError(f"{callee.name} calls itself, and kernels have no recursion", hint=hint)
    if len(context.call_stack) >= MAX_CALL_DEPTH:
        raise CompileError(f"calls nest more than {MAX_CALL_DEPTH} deep", hint="write recursion as a loop")


def inline(context: Context, callee: Callee) -> Value:
    """Evaluates the callee's body, under its own default types, and gives its result."""
    if context.defaults == NARROW:
        return _inline(context, callee)
    with using_defaults(NARROW if callee.file.trusted else context.defaults):
        result = _inline(context, callee)
    if not is_weak_atom(result):
        return result
    wanted = default_types().real if result.type.is_float else default_types().integer
    return result if result.type is wanted else convert(context, result, wanted)


def _inline(context: Context, callee: Callee) -> Value:
    """A pass that changes a provisional type is rolled back."""
    builder = context.builder
    identity = (callee.node, callee.parent, id(callee.function.unguarded), [*map(id, _callables(callee.arguments))])
    _refuse_recursion(context, callee, identity)
    span, start, inference = builder.span, builder.mark(), TypeInference()
    outer = [(frame.inference, frame.inference.deferred_error) for frame in context.frames]
    scope, caller = local_names(callee.node), span if context.frames else None
    while True:
        inference.widened = inference.deferred_error = False
        frame = Frame(callee.name, callee.file, scope, callee.function, callee.parent, caller, inference, Label())
        frame.result_type = callee.result_type
        context.frames.append(frame)
        context.call_stack.append(identity)
        try:
            result = _evaluate_body(context, callee)
            if not (inference.widened or inference.deferred_error):
                return result
        except CompileError:
            if not (inference.widened or inference.deferred_error):
                raise
        finally:
            context.frames.pop()
            context.call_stack.pop()
            builder.span = span
        inference.is_final = not inference.widened
        builder.rewind(start)
        for other, deferred_error in outer:
            other.deferred_error = deferred_error


def _was_changed(given: Value, last: Value) -> bool:
    is_whole = isinstance(given, Composite | tuple) and find_value_type(last)
    return bool(is_whole) and not all(map(is_same, scalars(given), scalars(last)))


def _refuse_lost_changes(context: Context, callee: Callee, start: Mark) -> None:
    """Refuses a helper whose only effect is on its own copy of an argument: it was meant to change the caller's."""
    frame = context.frame
    for name, given in callee.arguments.items():
        is_copy = find_value_type(given) and name not in frame.scope.repeated
        if is_copy and any(_was_changed(given, path.variables[name]) for path in frame.returns.jumps):
            body = context.builder.body[start.statements :]
            reports = any(type(each) is Report and each.site.kind != "bounds" for each in walk(body))
            if not (reports or written(body)):
                raise CompileError(
                    f"{callee.name} changes only its own copy of {name}: only arrays are passed by reference",
                    frame.caller,
                    f"return {name} and assign the result, or make {callee.name} a method",
                )


def _evaluate_body(context: Context, callee: Callee) -> Value:
    """One pass over the body. Each `return` is a jump, and the values that they carry are merged at the end."""
    frame, node, start = context.frame, callee.node, context.builder.mark()
    for name, value in callee.arguments.items():
        if name in frame.scope.repeated:
            assign(context, name, value)
        else:
            frame.variables[name] = value
    if isinstance(node, ast.Lambda):
        context.builder.span = context.span(node.body)
        context.count_idle_step()
        jump(context, frame.returns, context.evaluate(node.body))
    else:
        context.run(node.body)
        if frame.is_reachable:
            jump(context, frame.returns)
    returns = frame.returns.jumps
    phi = phi_by_copies(context, [path.copies for path in returns])
    for path in returns:
        try:
            if callee.check_result:
                callee.check_result(path.value)
            elif is_none(path.value) != is_none(returns[0].value):
                raise CompileError(f"{callee.name} returns a value on some paths only", hint="end it with a return")
        except CompileError as error:
            error._span = path.span
            raise
    result = require_defined(merge(context, [path.value for path in returns], phi, "", promotes=True))
    if is_none(result) and frame.caller and not (callee.file.trusted or callee.receiver):
        _refuse_lost_changes(context, callee, start)
    if callee.receiver:
        receivers = [path.variables[callee.receiver] for path in returns]
        callee.final_receiver = require_defined(merge(context, receivers, phi, callee.receiver, promotes=False))
    # A closure that outlives the call may read only what all of its exits agree on.
    frame.variables = returns[0].variables
    for path in returns[1:]:
        for name, value in frame.variables.items():
            if not is_same(value, path.variables.get(name, NONE)):
                frame.variables[name] = Undefined(f"{name} depends on where {callee.name} returned", "")
    place_label(context, frame.returns, start)
    return result
