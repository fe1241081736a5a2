"""Evaluating statements, other than loops."""

from __future__ import annotations

import ast

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context, evaluates
from shoal.dsl.front.control_flow import branch, jump
from shoal.dsl.front.conversions import convert
from shoal.dsl.front.expressions import OPERATORS, closure, condition, keep_run_time
from shoal.dsl.front.guards import Static
from shoal.dsl.front.iteration import unpack
from shoal.dsl.front.lvalues import LValue, locate
from shoal.dsl.front.messages import as_text, escaped, report
from shoal.dsl.front.operators import BINARY, binary, special_method
from shoal.dsl.front.tiles import call_tile_method
from shoal.dsl.front.values import NONE, ArrayRef, FormatString, LazyRef, TileValue, Value, describe, named_type
from shoal.dsl.front.variables import assign, bind, read_variable
from shoal.dsl.ir.nodes import FALSE, TRUE
from shoal.dsl.types import ValueType


@evaluates(ast.Pass)
def _pass(context: Context, node: ast.Pass) -> None:
    pass


@evaluates(ast.Expr)
def _expression(context: Context, node: ast.Expr) -> None:
    value = context.evaluate(node.value)
    if isinstance(node.value, ast.Name | ast.Attribute) and isinstance(value, Static) and callable(value.unguarded):
        raise CompileError("this names a function without calling it", hint=f"write {ast.unparse(node.value)}()")


def _target(context: Context, target: ast.expr) -> LValue:
    try:
        found = locate(context, target, writing=True)
        if isinstance(found, LValue):
            return found
        if isinstance(found, ArrayRef | LazyRef):
            raise CompileError(
                f"this leaves {len(found.shape)} of the axes of {found.name} without an index",
                hint="a kernel assigns one element at a time: give every index",
            )
        raise CompileError(
            f"{ast.unparse(target)} can't be assigned: it is {describe(found)} that is read-only",
            hint="only arrays, and vectors and structs in local variables, change; use local(dtype, n) for a list",
        )
    except CompileError as error:
        error._span = error._span or context.span(target)
        raise


def _store(context: Context, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        assign(context, target.id, value)
    else:
        _target(context, target).write(value)


@evaluates(ast.Assign)
def _assignment(context: Context, node: ast.Assign) -> None:
    context.frame.assignment = node
    value = context.evaluate(node.value)
    for pattern in node.targets:
        unpack(context, pattern, value, lambda target, item: _store(context, target, item))


@evaluates(ast.AugAssign)
def _augmented(context: Context, node: ast.AugAssign) -> None:
    def updated(old: Value) -> Value:
        operands = old, context.evaluate(node.value)
        name = OPERATORS[type(node.op)]
        if method := special_method(context, old, f"i{BINARY[name].stem}"):
            return context.call(method, *operands)
        result = keep_run_time(context, binary(context, name, *operands), operands)
        return call_tile_method(context, old, "_updated", result) if isinstance(old, TileValue) else result

    if isinstance(node.target, ast.Name):
        assign(context, node.target.id, updated(read_variable(context, node.target.id)))
    else:
        lvalue = _target(context, node.target)
        span = context.builder.span
        value = updated(lvalue.read())
        context.builder.span = span
        lvalue.write(value)


def annotated_type(context: Context, node: ast.expr | None) -> ValueType | None:
    """The value type that an annotation inside a kernel names, if it names one."""
    if node is None or context.frame.file.trusted:
        return None
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        try:
            inner = ast.parse(node.value, mode="eval").body
        except (SyntaxError, ValueError):
            raise CompileError(f"{node.value!r} is not a type") from None
        for part in ast.walk(inner):
            ast.copy_location(part, node)
        return annotated_type(context, inner)
    if isinstance(node, ast.Subscript):
        owner = context.evaluate(node.value)
        if isinstance(owner, Static) and owner.unguarded is tuple:
            return named_type(context.evaluate(node.slice if isinstance(node.slice, ast.Tuple) else node.value))
        return None
    return None if isinstance(node, ast.BinOp) else named_type(context.evaluate(node))


@evaluates(ast.AnnAssign)
def _annotated(context: Context, node: ast.AnnAssign) -> None:
    context.frame.assignment = node
    value = context.evaluate(node.value) if node.value else None
    if isinstance(node.target, ast.Name) and (of := annotated_type(context, node.annotation)):
        context.frame.declared[node.target.id] = of
    if value is not None:
        _store(context, node.target, value)


@evaluates(ast.If)
def _if(context: Context, node: ast.If) -> None:
    def run(body: list[ast.stmt]) -> Value:
        context.run(body)
        return NONE

    test = condition(context, node.test)
    context.builder.span = context.span(node.test)
    branch(context, test, lambda: run(node.body), lambda: run(node.orelse), may_select=False)


@evaluates(ast.Return)
def _return(context: Context, node: ast.Return) -> None:
    frame = context.frame
    value = context.evaluate(node.value) if node.value else NONE
    jump(context, frame.returns, convert(context, value, frame.result_type) if frame.result_type else value)


@evaluates(ast.Assert)
def _assert(context: Context, node: ast.Assert) -> None:
    if not context.checked:
        return
    builder, span = context.builder, context.builder.span
    ok = condition(context, node.test)
    if ok == TRUE:
        return
    with builder.block() as message_code:
        text = as_text(context.evaluate(node.msg)) if node.msg else FormatString(escaped(ast.unparse(node.test)))
    builder.span = span
    if not message_code:
        report(context, ok, "assert", text)
        return
    with builder.when(builder.op("not", ok)):
        builder.body += message_code
        report(context, FALSE, "assert", text)


@evaluates(ast.FunctionDef)
def _definition(context: Context, node: ast.FunctionDef) -> None:
    decorators = [context.evaluate(decorator) for decorator in node.decorator_list]
    function: Value = closure(context, node)
    for decorator in reversed(decorators):
        function = context.call(decorator, function)
    bind(context, node.name, function)
