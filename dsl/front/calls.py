"""Calls: to builtins, to types, and to Python functions and whatever wraps them."""

from __future__ import annotations

import ast
import functools
import math
import operator
import sys
from enum import EnumType
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from shoal.dsl.builtins.registry import Builtin, find_builtin
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.captures import class_attribute, load, read_attribute, read_item
from shoal.dsl.front.constructors import construct
from shoal.dsl.front.context import Context, evaluates
from shoal.dsl.front.control_flow import branch
from shoal.dsl.front.enums import member_with_value
from shoal.dsl.front.expressions import condition, evaluate_all, keep_run_time
from shoal.dsl.front.guards import Static
from shoal.dsl.front.indexing import evaluate_index
from shoal.dsl.front.inlining import inline, prepare
from shoal.dsl.front.iteration import comprehension, generator, has_run_time_length, items_of
from shoal.dsl.front.lvalues import LValue, locate, member, rvalue, subscript
from shoal.dsl.front.methods import call_method
from shoal.dsl.front.operators import special_method
from shoal.dsl.front.size_limits import bounded_call, bounded_tuple
from shoal.dsl.front.source import defining_module
from shoal.dsl.front.values import (
    Closure,
    Composite,
    Keywords,
    Method,
    Value,
    as_atom,
    compile_time,
    describe,
    is_text,
    named_type,
)
from shoal.dsl.ir.nodes import FALSE, TRUE, Atom
from shoal.dsl.scalars import BF16, Scalar, float_info
from shoal.dsl.trust import is_trusted_module

# The parts of Shoal whose functions users' kernels may call. The others work from the host.
_KERNEL_MODULES = (
    "shoal.dsl.",
    *(f"shoal.stdlib.{name}" for name in ("subgroup", "group", "random", "matrix", "hash_grid")),
)
_KERNEL_FUNCTIONS = frozenset({"add", "sub", "mul", "minimum", "maximum", "and_", "or_", "xor", "group_sort"})
_PURE_FUNCTIONS = (np.finfo, np.iinfo, np.dtype, np.result_type, str, repr, ord, format)
_HINTS = {
    "random": "use shoal.random.uniform(seed, counter)",
    "numpy.random": "use shoal.random.uniform(seed, counter)",
    "numpy.linalg": "of np.linalg, kernels have det, inv, solve, norm, svd, eigh, qr and cholesky",
}
_ARRAY_MAKERS = ("array", "asarray", "empty", "zeros", "ones", "full", "arange", "linspace")


@evaluates(ast.Call)
def _call(context: Context, node: ast.Call) -> Value:
    owner: LValue | Value | None = None
    if isinstance(node.func, ast.Attribute):
        owner = locate(context, node.func.value)
        found = member(context, owner, node.func.attr)
    else:
        found = locate(context, node.func)
    callee = rvalue(found)
    if method := special_method(context, callee, "call"):
        owner, callee = found, Method(method, callee)
    host = callee.unguarded if isinstance(callee, Static) else None
    if (host is any or host is all) and len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp):
        return _short_circuit(context, node.args[0], host)
    builtin = find_builtin(host)
    if builtin and builtin.takes_index and node.args[1:] and not any(isinstance(a, ast.Starred) for a in node.args):
        args = [context.evaluate(node.args[0]), evaluate_index(context, node.args[1])]
        args += evaluate_all(context, node.args[2:])
    else:
        args = evaluate_all(context, node.args)
    named = _evaluate_keywords(context, node.keywords)
    span, context.builder.span = context.builder.span, context.span(node)
    if isinstance(callee, Method) and isinstance(callee.receiver, Composite):
        if isinstance(owner, LValue) and _has_calls([*node.args, *node.keywords]):
            callee = Method(callee.function, owner.read())  # evaluating the arguments may have changed it
        result = call_method(context, callee, args, named, owner)
    else:
        result = call(context, callee, args, named)
    context.builder.span = span
    return result


def _has_calls(nodes: list[ast.AST]) -> bool:
    return any(isinstance(inner, ast.Call) for node in nodes for inner in ast.walk(node))


def _evaluate_keywords(context: Context, keywords: list[ast.keyword]) -> dict[str, Value]:
    named: dict[str, Value] = {}
    for keyword in keywords:
        value = context.evaluate(keyword.value)
        given = {keyword.arg: value} if keyword.arg else _mapping(context, value)
        if repeated := given.keys() & named.keys():
            raise CompileError(f"{min(repeated)} is given twice")
        named |= given
    return named


def _mapping(context: Context, value: Value) -> dict[str, Value]:
    if isinstance(value, Keywords):
        return value.items
    if not (isinstance(value, Static) and isinstance(value.unguarded, dict)):
        raise CompileError(f"** needs a dict, not {describe(value)}")
    return {key: read_item(context, value, key) for key in context.guards.derive(tuple, value).value}


def _short_circuit(context: Context, node: ast.GeneratorExp, host: Any) -> Value:
    """`any` or `all` of a generator expression, which stops evaluating at the item that decides it."""
    first, stops_at = context.evaluate(node.generators[0].iter), host is any
    if has_run_time_length(first):
        return call(context, Static(host), [generator(context, node, first)], {})
    result: Atom = FALSE if stops_at else TRUE
    with comprehension(context, node.generators, first) as steps:
        for _ in steps:
            sides = (lambda: TRUE if stops_at else FALSE), (lambda: condition(context, node.elt))
            result = as_atom(branch(context, result, *(sides if stops_at else sides[::-1])))
    return result


def call(context: Context, callee: Value, args: list[Value], named: dict[str, Value]) -> Value:
    """Calls any callable value. Python functions are inlined, and builtins compiled by their registered handlers."""
    if isinstance(callee, Closure):
        return inline(context, prepare(context, callee, args, named))
    if isinstance(callee, Method):
        return call(context, callee.function, [callee.receiver, *args], named)
    if isinstance(callee, Static) and (builtin := find_builtin(callee.unguarded)):
        return keep_run_time(context, _call_builtin(context, builtin, callee.unguarded, args, named), args)
    is_function = type(callee) is Static and type(callee.unguarded) is FunctionType
    if not is_function and (of := named_type(callee)):
        host = callee.unguarded if isinstance(callee, Static) else None
        if len(args) == 1 and is_text(args[0]):
            number = context.guards.derive(float, args[0])  # as in float("inf")
            return number if host is float else construct(context, of, [number], named)
        is_pythons = (host is float or host is int) and len(args) == 1 and not named
        if is_pythons and isinstance(of, Scalar) and (cast := weak.cast(context, args[0], of)):
            return keep_run_time(context, cast, args)
        return keep_run_time(context, construct(context, of, args, named), args)
    if method := special_method(context, callee, "call"):
        return call(context, method, [callee, *args], named)
    if not (isinstance(callee, Static) and callable(callee.unguarded)):
        hint = "index it with square brackets" if hasattr(callee, "shape") else ""
        raise CompileError(f"{describe(callee)} can't be called", hint=hint)
    host = callee.unguarded
    if host is np.finfo and args and named_type(args[0]) is BF16:
        return Static(float_info(BF16.dtype))
    if not is_function and _is_pure(host):
        return call_on_host(context, callee, args, named)
    if isinstance(host, EnumType) and len(args) == 1 and not named:
        if isinstance(args[0], Static):
            return call_on_host(context, callee, args, named)
        return member_with_value(context, callee.unguarded, args[0])
    if isinstance(host, functools.partial):
        keywords = _mapping(context, read_attribute(context, callee, "keywords"))
        first = items_of(context, read_attribute(context, callee, "args"))
        return call(context, read_attribute(context, callee, "func"), [*first, *args], keywords | named)
    if type(host) in (operator.itemgetter, operator.attrgetter) and args and not named:
        return _call_getter(context, callee, args[0] if len(args) == 1 else tuple(args))
    if isinstance(host, FunctionType):
        _refuse_host_only(context, host)
        return inline(context, prepare(context, callee, args, named))
    if hasattr(host, "cover") and hasattr(host, "groups"):
        raise CompileError("a kernel can't call or launch a kernel", hint="remove @kernel: helpers are plain functions")
    _refuse_host_only(context, host)
    if hasattr(host, "__wrapped__"):
        return call(context, read_attribute(context, callee, "__wrapped__"), args, named)
    if method := class_attribute(context, type(host), "__call__", functions_only=True):
        return call(context, method, [callee, *args], named)
    hint = "mark it with @struct" if isinstance(host, type) else ""
    raise CompileError(f"{describe(callee)} can't be called in a kernel", hint=hint)


def _call_builtin(context: Context, builtin: Builtin, host: Any, args: list[Value], named: dict[str, Value]) -> Value:
    try:
        result: Value = builtin.compile(context, *args, **named)
        return bounded_tuple(result)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        given = ", ".join([*map(describe, args), *(f"{name}=" for name in named)])
        raise CompileError(f"in a kernel, {host.__name__} doesn't take ({given})") from None


def _call_getter(context: Context, getter: Static, owner: Value) -> Value:
    """Applies an `itemgetter` or `attrgetter`. The library unpacks tuples, so the caller packs its arguments again."""
    found = []
    for key in context.guards.derive(lambda host: host.__reduce__()[1], getter).value:
        part: LValue | Value = owner
        if type(getter.unguarded) is operator.itemgetter:
            part = subscript(context, part, load(context, key))
        else:
            for name in key.split("."):
                part = member(context, part, name)
        found.append(rvalue(part))
    return found[0] if len(found) == 1 else tuple(found)


def _is_pure(host: Any) -> bool:
    """Whether this host function may be evaluated at compile time, although kernels can't call it at run time."""
    if isinstance(host, BuiltinFunctionType):
        owner = host.__self__
        is_lookup = isinstance(owner, dict) and host.__name__ == "get"
        if host.__module__ == "math" or isinstance(owner, int | float | str) or is_lookup:
            return True
    return any(host is known for known in _PURE_FUNCTIONS)


def call_on_host(context: Context, function: Static, args: list[Value], named: dict[str, Value]) -> Value:
    """Calls a host function on compile-time arguments, and guards the result."""
    what = f"an argument of {getattr(function.unguarded, '__name__', 'this function')}"
    given = [arg if isinstance(arg, Static) else Static(compile_time(arg, what)) for arg in (*args, *named.values())]

    count, names = len(args), tuple(named)  # all that the guard keeps

    def apply(host: Any, *values: Any) -> Any:
        return bounded_call(host, *values[:count], **dict(zip(names, values[count:], strict=True)))

    result = context.guards.derive(apply, function, *given)
    return load(context, result.unguarded, result.path)


def _refuse_host_only(context: Context, host: Any) -> None:
    """Refuses those functions of NumPy, SciPy, the standard library and Shoal that work only on the host."""
    name = getattr(host, "__name__", type(host).__name__)
    module = str(defining_module(host) or type(getattr(host, "__self__", host)).__module__)
    package = module.partition(".")[0]
    if is_trusted_module(module) or getattr(host, "__module__", None) == "shoal":
        is_for_kernels = (module.startswith(_KERNEL_MODULES) and name != "permutation") or name in _KERNEL_FUNCTIONS
        is_public = isinstance(host, FunctionType) and name.isidentifier() and not name.startswith("_")
        if is_public and not is_for_kernels and not context.frame.file.trusted:
            raise CompileError(
                f"shoal.{name} works on whole arrays from the host, so a kernel can't call it",
                hint="call it before or after the launch; inside, use a loop, local(...) or the group collectives",
            )
    elif package in ("numpy", "scipy") or (_is_standard_library(package) and not hasattr(host, "__wrapped__")):
        raise CompileError(f"{_full_name(host, name)} isn't available in kernels", hint=_replacement_hint(module, name))


def _full_name(host: Any, name: str) -> str:
    """The name under which a function of NumPy or SciPy is imported. A ufunc may not know its own module."""
    public = [module for module in list(sys.modules) if module.startswith(("numpy", "scipy")) and "._" not in module]
    for module in sorted(public):
        if getattr(sys.modules[module], "__dict__", {}).get(name) is host:
            return f"{module}.{name}"
    return name


def _replacement_hint(module: str, name: str) -> str:
    """What to write in place of a function that kernels lack."""
    if hint := next((hint for prefix, hint in _HINTS.items() if module.lstrip("_").startswith(prefix)), ""):
        return hint
    if name.removesuffix("_like") in _ARRAY_MAKERS:
        return "for a small array, use a tuple, a vector, a matrix or local(dtype, n)"
    for spelling, library in (("math", math), ("np", np)):
        if find_builtin(vars(library).get(name)):
            return f"write {spelling}.{name}"
    return "write it as a plain function (see docs/reference/language.md), or call it on the host and pass the result"


def _is_standard_library(package: str) -> bool:
    path = getattr(sys.modules.get(package), "__file__", None)
    return package in sys.stdlib_module_names and (path is None or path.startswith(sys.base_prefix))
