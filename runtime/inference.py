"""The type that a function returns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from shoal.dsl.target import Target
from shoal.dsl.types import ValueType
from shoal.runtime.devices import Device
from shoal.runtime.elements import element_type
from shoal.runtime.guards import define, forget_arrays, guard_lines
from shoal.runtime.staging import stage

_MOST_ANSWERS = 32


def result_type(function: Callable[..., Any], *types: Any, device: Device) -> ValueType:
    """What `function` gives in a kernel for arguments of these types."""
    family = id(function.__code__) if type(function) is FunctionType else _family(function)
    answers = _answers(family, device, *types)
    for place, answer in enumerate(answers[0]):
        if found := answer(function, ()):
            if place:
                answers[0] = (answer, *(other for other in answers[0] if other is not answer))
            result: ValueType = found
            return result
    result, answer = _infer(function, types, device._target)
    answers[0] = (answer, *answers[0][:_MOST_ANSWERS])
    return result


def _family(function: Any) -> Any:
    """Callables that may well share answers. Each answer checks for itself that it applies."""
    return type(function), getattr(function, "__name__", None)


@functools.lru_cache(4096)
def _answers(*key: Any) -> list[tuple[Callable[..., ValueType | None], ...]]:
    """A cell for the answers under this key, most recently used first."""
    return [()]


def _infer(function: Any, types: tuple[Any, ...], target: Target) -> tuple[ValueType, Callable[..., Any]]:
    from shoal.dsl.front.entry import infer_result

    result, trace = infer_result(function, [element_type(name) for name in types], target, stage)
    scope: dict[str, Any] = {"result": result}
    lines = guard_lines(trace, None, scope)
    forget_arrays(trace)
    return result, define("answer(f, args)", [*lines, "return result"], scope)
