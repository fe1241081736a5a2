"""Compile-time programming: queries about the device and about types, host calls, and generic code over any value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NoReturn, TypeVar

from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import conversions, values
from shoal.dsl.front.calls import call_on_host
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.iteration import items_of
from shoal.dsl.front.values import NONE, Value, compile_time
from shoal.dsl.target import CAPABILITIES, FEATURES, QUIRKS, Target
from shoal.dsl.types import ValueType, leaves

_T = TypeVar("_T")
_Helper = TypeVar("_Helper", bound=Callable[..., object])


def type_argument(dtype: Value) -> ValueType:
    """The type that a builtin's argument names."""
    if (found := values.named_type(dtype)) is None:
        raise CompileError(f"expected a type, not {values.describe(dtype)}")
    return found


def target() -> Target:
    """The device that the kernel is being compiled for: its `kind`, `vendor`, `limits` and `has(feature)`."""
    raise outside_kernel("target")


compiles(target)(lambda context: Static(context.target))


@compiles(Target.has)
def _has(context: Context, own: Static, name: Value) -> Value:
    if (feature := compile_time(name, "a feature")) not in FEATURES | CAPABILITIES | QUIRKS:
        raise CompileError(f"there is no feature {feature!r}", hint=f"the features are {', '.join(sorted(FEATURES))}")
    return Static(own.unguarded.has(feature))


def static(function: Callable[..., _T], *args: object, **named: object) -> _T:
    """Calls a pure host function on compile-time values. A launch may call it again, to see if the result changed."""
    return function(*args, **named)


@compiles(static)
def _static(context: Context, function: Value, /, *args: Value, **named: Value) -> Value:
    if not isinstance(function, Static):
        raise CompileError("static takes a function that is defined outside the kernel, and then its arguments")
    return call_on_host(context, function, list(args), named)


def cursor(step: Callable[[Any], tuple[bool, _T, Any]], state: object) -> Iterator[_T]:
    """A sequence for a `for` statement. `step(state)` gives whether there is an item, the item, and the next state."""
    raise outside_kernel("cursor")


compiles(cursor)(lambda context, step, state: values.Cursor(step, conversions.typed(context, state)))


def recursive(helper: _Helper) -> _Helper:
    """A decorator that lets a helper call itself. Every call is inlined, so a compile-time condition must end it."""
    if not isinstance(helper, FunctionType):
        raise TypeError(f"@recursive takes a plain function, not {type(helper).__name__}")
    vars(helper)["_shoal_recursive"] = True
    return helper


def compile_error(message: str, hint: str = "") -> NoReturn:
    """Raises `CompileError` if this call is compiled. Under a compile-time `if`, it is a `static_assert`."""
    raise CompileError(message, hint=hint)


@compiles(compile_error)
def _compile_error(context: Context, message: Value, hint: Value = NONE) -> NoReturn:
    compile_error(str(compile_time(message, "the message")), str(compile_time(hint, "the hint") or ""))


def require_kernel() -> None:
    """Does nothing in a kernel. On the host it raises, before a helper can fail in some less helpful way."""
    raise outside_kernel("this function")


def type_of(v: object) -> Any:
    """The type of a value, which can be called as a cast."""
    raise outside_kernel("type_of")


def scalars_of(v: object) -> tuple[Any, ...]:
    """A value's scalars, in the order of its layout."""
    raise outside_kernel("scalars_of")


def from_scalars(dtype: object, scalars: Sequence[object]) -> Any:
    """The value of that type which has these scalars: the inverse of `scalars_of`."""
    raise outside_kernel("from_scalars")


def zero_of(dtype: object) -> Any:
    """The value of that type whose scalars are all zero."""
    raise outside_kernel("zero_of")


def convert(v: object, dtype: object) -> Any:
    """`v` as a store would convert it: implicitly, so what needs a cast is an error."""
    raise outside_kernel("convert")


compiles(require_kernel)(lambda context: NONE)
compiles(type_of)(lambda context, v: values.type_value(values.type_of(v)))
compiles(scalars_of)(lambda context, v: tuple(values.scalars(conversions.typed(context, v))))
compiles(zero_of)(lambda context, dtype: conversions.zero(type_argument(dtype)))
compiles(convert)(lambda context, v, dtype: conversions.convert(context, v, type_argument(dtype)))


@compiles(from_scalars)
def _from_scalars(context: Context, dtype: Value, scalars: Value) -> Value:
    of, items = type_argument(dtype), items_of(context, scalars)
    if len(items) != len(leaves(of)):
        raise CompileError(f"{of} has {len(leaves(of))} scalars, but from_scalars is given {len(items)}")
    pairs = zip(items, leaves(of), strict=True)
    return values.assemble(of, (conversions.convert(context, item, scalar) for item, (scalar, _) in pairs))
