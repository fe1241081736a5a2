"""The type that a function returns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from shoal.dsl.front.guards import History
from shoal.dsl.types import ValueType
from shoal.runtime.array.dtypes import element_type
from shoal.runtime.device.api import Device
from shoal.runtime.jit.guard_codegen import define, guard_lines
from shoal.runtime.jit.host_arrays import stage

_MAX_ANSWERS = 128


class _Answers:
    """Functions that each give a type if it applies, most recently used first."""

    def __init__(self) -> None:
        self.known: tuple[Callable[..., ValueType | None], ...] = ()
        self.history = History()


def result_type(function: Callable[..., Any], *types: Any, device: Device) -> ValueType:
    """What `function` gives in a kernel for arguments of these types."""
    # Callables with one key may well share answers, but each answer checks that for itself.
    key: Any = (
        id(function.__code__) if type(function) is FunctionType else getattr(function, "__name__", type(function))
    )
    elements = [element_type(name) for name in types]
    answers = _answers(key, device, *elements)
    known = answers.known
    for answer in known:
        if found := answer(function, ()):
            if answer is not known[0]:
                answers.known = (answer, *(other for other in known if other is not answer))
            return found
    from shoal.dsl.front.entry import infer_result

    result, guards = infer_result(function, elements, device._target, stage, answers.history)
    scope: dict[str, Any] = {"result": result}
    lines = guard_lines(guards, None, scope)
    answers.known = (define("answer(f, args)", [*lines, "return result"], scope), *known[:_MAX_ANSWERS])
    return result


@functools.lru_cache(4096)
def _answers(*key: Any) -> _Answers:
    return _Answers()
