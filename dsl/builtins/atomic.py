"""Atomic operations on global and shared arrays. All but `store` give the element's old value."""

from __future__ import annotations

from typing import Any, Protocol

from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.builtins.storage import element_at
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert
from shoal.dsl.front.guards import Static
from shoal.dsl.front.memory import Element
from shoal.dsl.front.values import NONE, ArrayRef, Value, assemble, compile_time, scalars
from shoal.dsl.ir.nodes import ORDERS, Const
from shoal.dsl.scalars import I32, Scalar
from shoal.dsl.types import leaves

__all__ = ["add", "and_", "cas", "exchange", "fence", "load", "max", "min", "or_", "store", "sub", "xor"]

_RELAXED = Static("relaxed")
_MEANINGLESS = {"load": ("release", "acq_rel"), "store": ("acquire", "acq_rel")}


def _order(name: str, order: Value) -> str:
    allowed = [known for known in ORDERS if known not in _MEANINGLESS.get(name, ())]
    if (given := compile_time(order, "the order")) not in allowed:
        raise CompileError(f"the order of atomic.{name} is one of {', '.join(map(repr, allowed))}, not {given!r}")
    return str(given)


def _atomic(context: Context, name: str, array: Value, index: Value, values: list[Value], order: Value) -> Value:
    element = element_at(context, f"atomic.{name}", array, index)
    if not isinstance(element, ArrayRef) or element.memories[0].space == "local":
        raise CompileError(f"atomic.{name} works on global and shared arrays, and {element.name} is neither")
    of, kind = element.element, name.rstrip("_")
    scalar = leaves(of)[0][0]
    is_supported = isinstance(of, Scalar) or (of.kind in ("vec", "mat", "complex") and kind in ("add", "sub"))
    if not is_supported or scalar.bits < 32 or (scalar.is_float and kind in ("and", "or", "xor")):
        raise CompileError(
            f"atomic.{name} doesn't work on {of}",
            hint="atomics take integers and floats of 32 or 64 bits; bitwise ones only integers, and add vectors "
            "and complex numbers too",
        )
    columns = [scalars(convert(context, value, of)) for value in values]
    if kind == "sub":
        kind, columns = "add", [[context.builder.op("neg", atom) for atom in columns[0]]]
    old = [
        Element(context, element).access(
            f"atomic_{kind}", leaf, *[column[leaf] for column in columns], order=_order(name, order)
        )
        for leaf in range(len(leaves(of)))
    ]
    return NONE if kind == "store" else assemble(of, iter(old))


class _Update(Protocol):
    def __call__(self, array: Any, index: int | tuple[int, ...], value: Any, order: str = "relaxed") -> Any: ...


def _update(name: str, meaning: str) -> _Update:
    def host(array: Any, index: int | tuple[int, ...], value: Any, order: str = "relaxed") -> Any:
        raise outside_kernel(f"atomic.{name}")

    @compiles(host, takes_index=True)
    def compile(context: Context, array: Value, index: Value, value: Value, order: Value = _RELAXED) -> Value:
        return _atomic(context, name, array, index, [value], order)

    host.__name__ = host.__qualname__ = name
    host.__doc__ = meaning
    return host


add = _update("add", "Adds `value` to `array[index]`. A vector is added by component.")
sub = _update("sub", "Subtracts `value` from `array[index]`.")
min = _update("min", "Keeps the lesser of `array[index]` and `value`.")
max = _update("max", "Keeps the greater of `array[index]` and `value`.")
and_ = _update("and_", "Clears the bits of `array[index]` that `value` lacks.")
or_ = _update("or_", "Sets the bits of `value` in `array[index]`.")
xor = _update("xor", "Flips the bits of `value` in `array[index]`.")
exchange = _update("exchange", "Replaces `array[index]` with `value`.")
store = _update("store", "Writes `value` to `array[index]`.")


def load(array: Any, index: int | tuple[int, ...], order: str = "relaxed") -> Any:
    """Reads `array[index]`, which other threads may be changing."""
    raise outside_kernel("atomic.load")


@compiles(load, takes_index=True)
def _load(context: Context, array: Value, index: Value, order: Value = _RELAXED) -> Value:
    return _atomic(context, "load", array, index, [], order)


def cas(array: Any, index: int | tuple[int, ...], expected: Any, value: Any, order: str = "relaxed") -> Any:
    """Writes `value` if `array[index]` has the bits of `expected`. It never fails spuriously."""
    raise outside_kernel("atomic.cas")


@compiles(cas, takes_index=True)
def _cas(context: Context, array: Value, index: Value, expected: Value, value: Value, order: Value = _RELAXED) -> Value:
    return _atomic(context, "cas", array, index, [expected, value], order)


def fence(order: str = "acq_rel") -> None:
    """Orders this thread's accesses, as the other threads of the device see them."""
    raise outside_kernel("atomic.fence")


@compiles(fence)
def _fence(context: Context, order: Value | None = None) -> Value:
    if (given := _order("fence", order or Static("acq_rel"))) != "relaxed":
        context.builder.effect("fence", Const(I32, ORDERS.index(given)))
    return NONE
