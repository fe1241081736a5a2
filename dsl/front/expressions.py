"""Evaluating expressions, other than calls and f-strings."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeVar

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.comparisons import compare, equal
from shoal.dsl.front.context import Context, evaluates
from shoal.dsl.front.control_flow import branch
from shoal.dsl.front.conversions import truth
from shoal.dsl.front.enums import is_member
from shoal.dsl.front.guards import Static
from shoal.dsl.front.iteration import items_of
from shoal.dsl.front.lvalues import locate, rvalue
from shoal.dsl.front.operators import binary, unary
from shoal.dsl.front.size_limits import bounded_tuple
from shoal.dsl.front.values import Closure, Value, as_atom, describe, is_none
from shoal.dsl.front.variables import assign, read_variable
from shoal.dsl.ir.nodes import FALSE, TRUE, Atom, Const, Var

_Result = TypeVar("_Result", bound=Value)

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "shl",
    ast.RShift: "shr",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.MatMult: "matmul",
}
_UNARY: dict[type[ast.AST], str] = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_COMPARISONS: dict[type[ast.AST], str] = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def keep_run_time(context: Context, result: _Result, operands: Iterable[Value]) -> _Result | Var:
    """Keeps a result that was folded from run-time operands a variable, so that types never depend on folding."""
    if isinstance(result, Const) and not context.frame.file.trusted and any(type(item) is Var for item in operands):
        return weak.copy(context, result)
    return result


@evaluates(ast.Constant)
def _constant(context: Context, node: ast.Constant) -> Value:
    return Static(node.value)


@evaluates(ast.Name)
def _name(context: Context, node: ast.Name) -> Value:
    return read_variable(context, node.id)


@evaluates(ast.Attribute, ast.Subscript)
def _attribute_or_subscript(context: Context, node: ast.expr) -> Value:
    return rvalue(locate(context, node))


def evaluate_all(context: Context, nodes: Sequence[ast.expr]) -> list[Value]:
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += items_of(context, context.evaluate(node.value))
        else:
            values.append(context.evaluate(node))
    return values


@evaluates(ast.Tuple, ast.List)
def _tuple(context: Context, node: ast.Tuple | ast.List) -> Value:
    return bounded_tuple(tuple(evaluate_all(context, node.elts)))


@evaluates(ast.BinOp)
def _binary(context: Context, node: ast.BinOp) -> Value:
    # A long sum is a deep left-leaning tree. Walking it in a loop avoids Python's recursion limit.
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    result = context.evaluate(chain[-1].left)
    for link in reversed(chain):
        operands = result, context.evaluate(link.right)
        try:
            result = keep_run_time(context, binary(context, OPERATORS[type(link.op)], *operands), operands)
        except CompileError as error:
            error._span = error._span or context.span(link)
            raise
    return result


@evaluates(ast.UnaryOp)
def _unary(context: Context, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        if isinstance(node.operand, ast.BoolOp):
            return context.builder.op("not", condition(context, node.operand))
        return negation(context, context.evaluate(node.operand))
    return unary(context, _UNARY[type(node.op)], context.evaluate(node.operand))


def negation(context: Context, value: Value) -> Value:
    result = context.builder.op("not", truth(context, value))
    return Static(result == TRUE) if isinstance(value, Static | tuple) else keep_run_time(context, result, [value])


def condition(context: Context, node: ast.expr) -> Atom:
    """Evaluates an expression for its truth alone, so the operands of `and` and `or` may differ in type."""
    if not isinstance(node, ast.BoolOp):
        value = context.evaluate(node)
        try:
            result: Atom = keep_run_time(context, truth(context, value), [value])
        except CompileError as error:
            error._span = error._span or context.span(node)
            raise
        return result
    result = condition(context, node.values[0])
    for operand in node.values[1:]:
        rest = partial(condition, context, operand)

        sides = (rest, lambda: FALSE) if isinstance(node.op, ast.And) else (lambda: TRUE, rest)
        result = keep_run_time(context, as_atom(branch(context, result, *sides)), [result])
    return result


@evaluates(ast.BoolOp)
def _boolean(context: Context, node: ast.BoolOp) -> Value:
    is_and = isinstance(node.op, ast.And)
    result = context.evaluate(node.values[0])
    for operand in node.values[1:]:
        test = keep_run_time(context, truth(context, result), [result])

        rest = partial(context.evaluate, operand)

        def decided(result: Value = result, test: Atom = test) -> Value:
            return Const(test.type, not is_and) if result is test else result

        sides = (rest, decided) if is_and else (decided, rest)
        result = keep_run_time(context, branch(context, test, *sides), [test])
    return result


@evaluates(ast.IfExp)
def _conditional(context: Context, node: ast.IfExp) -> Value:
    test = condition(context, node.test)
    result = branch(context, test, lambda: context.evaluate(node.body), lambda: context.evaluate(node.orelse))
    return keep_run_time(context, result, [test])


@evaluates(ast.Compare)
def _comparison(context: Context, node: ast.Compare) -> Value:
    def from_link(k: int, left: Value) -> Value:
        right = context.evaluate(node.comparators[k])
        result = keep_run_time(context, _compared(context, node.ops[k], left, right), (left, right))
        if k + 1 == len(node.ops):
            return result
        test = truth(context, result)
        chained = branch(context, test, lambda: from_link(k + 1, right), lambda: Static(False))
        return keep_run_time(context, chained, [test])

    return from_link(0, context.evaluate(node.left))


def _compared(context: Context, op: ast.cmpop, a: Value, b: Value) -> Value:
    if type(op) in _COMPARISONS:
        return compare(context, _COMPARISONS[type(op)], a, b)
    result = _identical(context, a, b) if isinstance(op, ast.Is | ast.IsNot) else _contains(context, b, a)
    return negation(context, result) if isinstance(op, ast.IsNot | ast.NotIn) else result


def _identical(context: Context, a: Value, b: Value) -> Value:
    if is_none(a) or is_none(b):
        return Static(is_none(a) and is_none(b))
    if isinstance(a, Static) and isinstance(b, Static):
        return Static(context.guards.derive(operator.is_, a, b).value)
    if is_member(a) or is_member(b):
        return compare(context, "eq", a, b)
    if any(isinstance(side, Closure) or (isinstance(side, Static) and callable(side.unguarded)) for side in (a, b)):
        return Static(a is b)
    raise CompileError(f"`is` can't compare {describe(a)} and {describe(b)}", hint="use ==")


def _contains(context: Context, container: Value, item: Value) -> Value:
    if isinstance(container, Static) and isinstance(item, Static):
        return Static(context.guards.derive(operator.contains, container, item).value)
    found: Atom = FALSE
    for candidate in items_of(context, container):
        found = context.builder.op("or", found, equal(context, item, candidate))
    return Static(found == TRUE) if isinstance(item, Static) and isinstance(found, Const) else found


@evaluates(ast.NamedExpr)
def _walrus(context: Context, node: ast.NamedExpr) -> Value:
    if node.target.id not in context.frame.scope.names:
        raise CompileError(":= can't be used in a comprehension", hint="write a for loop")
    assign(context, node.target.id, context.evaluate(node.value))
    return read_variable(context, node.target.id)


def closure(context: Context, node: ast.FunctionDef | ast.Lambda) -> Closure:
    spec = node.args
    positional = [*spec.posonlyargs, *spec.args]
    given = [*zip(positional[len(positional) - len(spec.defaults) :], spec.defaults, strict=True)]
    given += [(arg, default) for arg, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if default]
    return Closure(node, context.frame, {arg.arg: context.evaluate(default) for arg, default in given})


evaluates(ast.Lambda)(closure)
