"""Choosing a value's derivative, inside a kernel. Outside a gradient, these cost nothing."""

from __future__ import annotations

from typing import TypeVar

from shoal.dsl.builtins.lanes import map_scalars
from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert, truth, typed
from shoal.dsl.front.values import Value, as_atom, is_weak, scalars, type_of
from shoal.dsl.ir.nodes import Atom, Const

_T = TypeVar("_T")


def surrogate(value: _T, stand_in: _T) -> _T:
    """`value`, with the derivative of `stand_in`, which only a gradient computes: a straight-through estimator."""
    raise outside_kernel("surrogate")


@compiles(surrogate)
def _surrogate(context: Context, value: Value, stand_in: Value) -> Value:
    others = iter(scalars(convert(context, stand_in, type_of(typed(context, value)))))
    return map_scalars(context, value, lambda atom: _with_derivative_of(context, atom, next(others)))


def nudged(value: _T, nearby: _T) -> _T:
    """`value`, except to the adjoint of a kernel that uses a `basis_vector`, which finds the gradient at `nearby`."""
    raise outside_kernel("nudged")


@compiles(nudged)
def _nudged(context: Context, value: Value, nearby: Value) -> Value:
    others = iter(scalars(nearby))
    return map_scalars(context, value, lambda atom: context.builder.op("nudged", atom, as_atom(next(others))))


def basis_vector(vector: _T, is_arbitrary: object) -> _T:
    """`vector`. If it is arbitrary, and the kernel stores it, a gradient that comes back through it is refused."""
    raise outside_kernel("basis_vector")


@compiles(basis_vector)
def _basis_vector(context: Context, vector: Value, is_arbitrary: Value) -> Value:
    flag = truth(context, is_arbitrary)
    return map_scalars(context, vector, lambda atom: context.builder.op("basis_vector", atom, flag))


def constant(value: _T) -> _T:
    """`stop_gradient`, for the kernel code that lies below the library."""
    raise outside_kernel("constant")


@compiles(constant)
def without_derivative(context: Context, x: Value) -> Value:
    """`stop_gradient`, in a kernel."""
    if is_weak(x):
        return x
    return map_scalars(context, x, lambda atom: _with_derivative_of(context, atom, Const(atom.type, 0)))


def _with_derivative_of(context: Context, value: Atom, other: Atom) -> Atom:
    return context.builder.op("surrogate", value, other) if value.type.is_float else value
