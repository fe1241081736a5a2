"""Choosing a value's derivative, inside a kernel. Outside a gradient, these cost nothing."""

from __future__ import annotations

from typing import TypeVar

from shoal.dsl.builtins.lanes import map_scalars
from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert, typed
from shoal.dsl.front.values import Value, is_weak, scalars, type_of
from shoal.dsl.ir.nodes import Atom, Const

_T = TypeVar("_T")


def surrogate(value: _T, stand_in: _T) -> _T:
    """`value`, with the derivative of `stand_in`, which only a gradient computes: a straight-through estimator."""
    raise outside_kernel("surrogate")


@compiles(surrogate)
def _surrogate(context: Context, value: Value, stand_in: Value) -> Value:
    others = iter(scalars(convert(context, stand_in, type_of(typed(context, value)))))
    return map_scalars(context, value, lambda atom: _with_derivative_of(context, atom, next(others)))


def without_derivative(context: Context, x: Value) -> Value:
    """`stop_gradient`, in a kernel."""
    if is_weak(x):
        return x
    return map_scalars(context, x, lambda atom: _with_derivative_of(context, atom, Const(atom.type, 0)))


def _with_derivative_of(context: Context, value: Atom, other: Atom) -> Atom:
    return context.builder.op("surrogate", value, other) if value.type.is_float else value
