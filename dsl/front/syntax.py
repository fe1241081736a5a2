"""Analyses of the syntax tree alone: the names that a function or loop assigns, and syntax that kernels lack."""

from __future__ import annotations

import ast
import operator
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.source import FunctionNode

_NO_EXCEPTIONS = "kernels have no exceptions", "test for the case with if, or report it with assert"
_NO_TABLES = "dicts and sets can't be made in a kernel", "use a tuple, a @struct or local(dtype, n)"
_NO_GENERATORS = "kernels can't yield or await", "write results into an array"
_NO_IMPORTS = "kernels can't import", "import at the top of the file; the kernel sees the module from there"
_NO_OUTER_WRITES = "kernels can't assign to outer variables", "return the value, or write it into an array"
_UNSUPPORTED: dict[type[ast.AST], tuple[str, str]] = {
    **dict.fromkeys((ast.Try, ast.TryStar, ast.Raise), _NO_EXCEPTIONS),
    **dict.fromkeys((ast.Dict, ast.Set, ast.DictComp, ast.SetComp), _NO_TABLES),
    **dict.fromkeys((ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFunctionDef), _NO_GENERATORS),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _NO_IMPORTS),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _NO_OUTER_WRITES),
    ast.With: ("kernels have no with statement", "remove it; nothing in a kernel needs closing"),
    ast.Delete: ("kernels have no del statement", "remove it; variables cost nothing after their last use"),
    ast.ClassDef: ("classes can't be defined in a kernel", "define it outside, with @struct"),
    ast.Starred: ("a starred expression can't stand here", "use it in a tuple or a call"),
}


def unsupported_syntax(node: ast.AST) -> CompileError:
    message, hint = _UNSUPPORTED.get(type(node), (f"kernels don't support {type(node).__name__}", ""))
    return CompileError(message, hint=hint)


@dataclass(frozen=True)
class LocalNames:
    names: frozenset[str]  # every local
    repeated: frozenset[str]  # assigned twice on one path
    branched: frozenset[str]  # assigned in two places
    last_use: dict[str, int] = field(default_factory=dict)  # the line on which each name last appears


@dataclass(frozen=True)
class LoopWrites:
    """The variables that a loop may change."""

    assigned: frozenset[str]
    modified: frozenset[str]  # through a field, an index or a method call: matters only for structs and vectors
    stored: frozenset[str]  # by assignment to a field or an item: matters for tuples too


_NOT_ENTERED = (ast.Name, ast.Constant, ast.operator, ast.FunctionDef, ast.Lambda, ast.ClassDef)
_scopes: weakref.WeakKeyDictionary[ast.AST, LocalNames] = weakref.WeakKeyDictionary()
_changes: weakref.WeakKeyDictionary[ast.AST, LoopWrites] = weakref.WeakKeyDictionary()


def parameters(node: FunctionNode) -> list[ast.arg]:
    spec = node.args
    return [*spec.posonlyargs, *spec.args, *spec.kwonlyargs, *filter(None, (spec.vararg, spec.kwarg))]


def _nodes_in_scope(root: ast.AST) -> list[ast.AST]:
    """The nodes that belong to the same scope as `root`."""
    nodes = [root]
    for node in nodes:
        if isinstance(node, ast.comprehension):
            nodes += [node.iter, *node.ifs]
        elif not isinstance(node, _NOT_ENTERED):
            nodes += ast.iter_child_nodes(node)
    return nodes


def _bound_names(root: ast.AST) -> Iterator[str]:
    for node in _nodes_in_scope(root):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.FunctionDef | ast.MatchAs) and node.name:
            yield node.name


def _assignments(body: Sequence[ast.stmt], total: Counter[str]) -> Counter[str]:
    """The most assignments to each name on any one path. Adds those on all paths, and loop targets, to `total`."""
    per_path: Counter[str] = Counter()
    for statement in body:
        own: Counter[str]
        if isinstance(statement, ast.If):
            own = Counter(_bound_names(statement.test))
            per_path.update(_assignments(statement.body, total) | _assignments(statement.orelse, total))
        elif isinstance(statement, ast.Match):
            heads = [statement.subject, *(part for case in statement.cases for part in (case.pattern, case.guard))]
            own = Counter(name for head in heads if head for name in _bound_names(head))
            per_path.update(reduce(operator.or_, [_assignments(case.body, total) for case in statement.cases]))
        elif isinstance(statement, ast.For | ast.While):
            own = Counter(_bound_names(statement.iter if isinstance(statement, ast.For) else statement.test))
            per_path.update(_assignments([*statement.body, *statement.orelse], total))
            if isinstance(statement, ast.For):
                total.update(dict.fromkeys(_bound_names(statement.target), 0))
        else:
            own = Counter(_bound_names(statement))
            if isinstance(statement, ast.AugAssign):
                own += own
        per_path.update(own)
        total.update(own)
    return per_path


def local_names(node: FunctionNode) -> LocalNames:
    if node not in _scopes:
        body = node.body if isinstance(node, ast.FunctionDef) else [ast.Expr(node.body)]
        given = Counter(parameter.arg for parameter in parameters(node))
        total = given.copy()
        per_path = given + _assignments(body, total)
        _scopes[node] = LocalNames(
            frozenset(total),
            frozenset(name for name, count in per_path.items() if count > 1),
            frozenset(name for name, count in total.items() if count > 1),
            dict(sorted((each.id, each.lineno) for each in ast.walk(node) if isinstance(each, ast.Name))),
        )
    return _scopes[node]


def _root(part: ast.AST) -> Iterator[str]:
    """The variable of which this is a field or an item, if any."""
    while isinstance(part, ast.Attribute | ast.Subscript):
        part = part.value
    if isinstance(part, ast.Name):
        yield part.id


def loop_writes(loop: ast.For | ast.While) -> LoopWrites:
    if loop not in _changes:
        modified: set[str] = set()
        stored: set[str] = set()
        for node in _nodes_in_scope(loop):
            if isinstance(node, ast.Call):
                modified.update(_root(node.func))
            elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
                stored.update(_root(node))
        _changes[loop] = LoopWrites(frozenset(_bound_names(loop)), frozenset(modified | stored), frozenset(stored))
    return _changes[loop]


def assigned_name(assignment: ast.Assign | ast.AnnAssign | None, position: tuple[int, int]) -> str:
    """The name that gets the value of the expression at this line and column, or else ""."""

    def search(target: ast.expr, value: ast.expr) -> str:
        if not (value.lineno, value.col_offset) <= position < (value.end_lineno or 0, value.end_col_offset or 0):
            return ""
        if isinstance(target, ast.Tuple | ast.List):
            if isinstance(value, ast.Tuple | ast.List) and len(target.elts) == len(value.elts):
                return "".join(map(search, target.elts, value.elts))
            return ""
        return target.id if isinstance(target, ast.Name) else ""

    if assignment is None or assignment.value is None:
        return ""
    return search(assignment.targets[0] if isinstance(assignment, ast.Assign) else assignment.target, assignment.value)
