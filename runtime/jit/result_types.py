"""Type inference for the library: the type that a user's function returns, cached under guards as a kernel is."""

import functools
import json
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

from shoal.dsl.front.defaults import NARROW, DefaultTypes
from shoal.dsl.front.guards import GuardSet, History
from shoal.dsl.types import ValueType
from shoal.runtime.array.dtypes import element_type
from shoal.runtime.device.api import Device
from shoal.runtime.jit.guard_codegen import GuardCode
from shoal.runtime.jit.host_arrays import stage

_MAX_RESULTS = 128


class _GuardedResults:
    """Generated functions that each return a type if their guards hold, most recently used first."""

    def __init__(self) -> None:
        self.known: tuple[Callable[[object], ValueType | None], ...] = ()
        self.history = History()


def result_type(
    function: Callable[..., Any], *types: Any, device: Device, defaults: DefaultTypes = NARROW
) -> ValueType:
    """What `function` returns in a kernel for arguments of these types."""
    # The key only narrows the search, as each result has its own guards. It holds nothing that could own an array.
    is_function = type(function) is FunctionType
    key = id(function.__code__) if is_function else getattr(function, "__name__", type(function).__qualname__)
    elements = [element_type(name) for name in types]
    results = _results(key, device, defaults, *elements)
    known = results.known
    for guarded in known:
        if found := guarded(function):
            if guarded is not known[0]:
                results.known = (guarded, *(other for other in known if other is not guarded))
            return found
    result, guards = _load_or_infer(function, elements, device, results.history, defaults)
    code = GuardCode(guards)
    code.scope["result"] = result
    results.known = (code.define("guarded(function)", ["return result"]), *known[:_MAX_RESULTS])
    return result


def _load_or_infer(
    function: object, elements: list[ValueType], device: Device, history: History, defaults: DefaultTypes
) -> tuple[ValueType, GuardSet]:
    from shoal.runtime.jit.stored_compilations import StoredCompilations

    stored = StoredCompilations(function, (), device._target, (elements, *defaults))
    if found := stored.find():
        reader, text = found
        return reader.value(json.loads(text)), reader.guards
    from shoal.dsl.front.entry import infer_result

    result, guards = infer_result(function, elements, device._target, stage, history, defaults)
    stored.add(guards, lambda writer: json.dumps(writer.value(result)))
    return result, guards


@functools.lru_cache(4096)
def _results(*key: Hashable) -> _GuardedResults:
    return _GuardedResults()
