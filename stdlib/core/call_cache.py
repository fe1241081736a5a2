"""The call cache: a repeated library call replays its command graph, as on small arrays planning takes longest.

The second call with a signature is captured, on stand-ins for its arrays and functions. Later ones bind their own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from sys import modules
from typing import Any, TypeAlias, TypeVar, cast

from shoal.runtime.array.arrays import Array, _wrap
from shoal.runtime.device.error_ownership import adapter_for, current, library_call
from shoal.runtime.device.hooks import attach, hook_stack
from shoal.runtime.device.pytorch import DYNAMO
from shoal.runtime.graph.command_graph import CacheEntry, Placeholder, PlaceholderCapture, entry_to_capture
from shoal.runtime.graph.rebindable_graph import RebindableGraph
from shoal.stdlib.core.call_signatures import Arguments, Signature, while_bound
from shoal.stdlib.core.captured_arrays import reachable_arrays
from shoal.stdlib.core.expressions import NumberBinder
from shoal.stdlib.core.result_templates import Maker, ResultTemplate
from shoal.stdlib.core.views import View

_DATA = (Array, View)
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Replayer: TypeAlias = Callable[[Signature], tuple[object] | None]  # gives the result, unless a guard fails


def cached_call(function: _Function) -> _Function:
    """Makes a function a `library_call` whose commands are cached.

    Those must follow from its arguments, never from the arrays' contents. It gives arrays, scalars or tuples of them,
    and writes only to new arrays and to the parameters whose names have `out` in them.
    """
    return _cached(function, fuses=False)


def fused_call(function: _Function) -> _Function:
    """`cached_call` for a function that reads each element of its positional inputs about once.

    It gets a deferred array as a lazy view, and so computes it inside its own kernel.
    """
    return _cached(function, fuses=True)


def _cached(function: _Function, fuses: bool) -> _Function:
    code = function.__code__
    inputs = next((k for k, name in enumerate(code.co_varnames[: code.co_argcount]) if "out" in name), 1 << 30)
    function = library_call(function)

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if DYNAMO in modules and not current.caller.is_in_call:
            return as_library_call(*args, **named)  # which comes back here, out of the sight of `torch.compile`
        first = args[0] if args else None
        if type(first) is Array:
            device = first._storage.device
        elif adapt := adapter_for(args):
            return adapt(call, args, named)
        elif not (device := _device_of(first)):  # CUDA tensors come back here as arrays
            return (function if current.caller.is_in_call else as_library_call)(*args, **named)
        context, hooks, signature = device._context, hook_stack.get(), Signature(function, device)
        with context.lock:  # so that no other thread changes an inlined array's operands, or a graph's scratch memory
            signature.add(args[:inputs], hooks if fuses else None)
            if signature.has_inlined and not signature.can_bind():
                signature = Signature(function, device)
                signature.add(args[:inputs])
            if len(args) > inputs:
                signature.add(args[inputs:])
            if named:
                signature.parts.append(tuple(named))
                signature.add(named.values())
            if signature.is_cacheable and not hooks:
                key = tuple(signature.parts)
                entry = context.graphs.get(key)
                if entry and entry.replay and (replayed := entry.replay(signature)):
                    return replayed[0]
                entry = entry_to_capture(device, key, signature.kept)
                if entry and (captured := _capture(entry, signature, function, args, named, inputs)):
                    return captured[0]
            if signature.has_inlined:
                reached = reachable_arrays([*signature.functions, *filter(callable, (*args, *named.values()))])
                if reached is not None and not _clashes(reached, signature):
                    return function(*Arguments(signature).rebuilt(args), **named)
        return function(*args, **named)

    as_library_call = library_call(call)
    return cast(_Function, call)


def _device_of(data: object) -> Any:
    if isinstance(data, _DATA):
        return data.device
    for item in data if type(data) is tuple else data[:1] if type(data) is list else ():
        if device := _device_of(item):
            return device
    return None


def _clashes(captured: list[Array], signature: Signature) -> bool:
    """Whether these captured arrays are too many to bind beside the inlined inputs, or include one of the call's.

    If a function wrote to that one, an inlined reader would see it.
    """
    is_crowded = bool(captured) and signature.has_inlined and not signature.can_bind(len(captured))
    return is_crowded or any(array._storage in signature.storages for array in captured)


def _capture(
    entry: CacheEntry,
    signature: Signature,
    function: Callable[..., object],
    args: Any,
    named: dict[str, Any],
    inputs: int,
) -> tuple[object] | None:
    """Makes the call on stand-ins, and keeps its graph if that can be replayed. None if it made no call."""
    # Stand-ins would hide that an array which a function captures is also an argument.
    structs = signature.structs()
    reached = reachable_arrays([*signature.functions, *structs])
    has_out = len(args) > inputs or any("out" in name and value is not None for name, value in named.items())
    if reached is None or (reached and (has_out or _clashes(reached, signature))):
        return None
    for array, expression in signature.arrays:
        if expression is None:
            array._storage.evaluate()
    capture = PlaceholderCapture(signature.device, signature.storages)
    arguments = Arguments(signature, capture.parameters)
    own_args, own_named = arguments.rebuilt(args), {name: arguments.rebuilt(value) for name, value in named.items()}

    def run() -> tuple[object]:
        scope = attach(capture)
        try:
            return (function(*own_args, **own_named),)
        finally:
            scope.end()

    returned: tuple[object] | None = while_bound(arguments.functions, signature.functions, run)
    if returned is None:
        return None
    result = _without_stand_ins(returned[0], arguments, signature)
    template = ResultTemplate(returned[0], arguments.arrays, capture)
    is_guarded = bool(arguments.functions or structs)
    can_replay = capture.is_repeatable and template.is_complete and any(issued.launch for issued in capture.commands)
    writes_captures = any(array._storage in capture.written() for array in reached)
    if can_replay and not writes_captures and (not (is_guarded or arguments.uniforms) or capture.can_restart()):
        graph = RebindableGraph(capture, template.storages, is_guarded=is_guarded, has_numbers=bool(arguments.uniforms))
        entry.replay = (_guarded_replayer if is_guarded else _replayer)(graph, arguments, template.make)
    return (result,)


def _replayer(graph: RebindableGraph, arguments: Arguments, make: Maker) -> _Replayer:
    rebind = NumberBinder(arguments.uniforms)

    def replay(signature: Signature) -> tuple[object] | None:
        has_new_numbers = signature.numbers and rebind(signature.numbers)
        replayed = graph.relaunch(signature.storages) if has_new_numbers else graph.replay(signature.storages)
        return (make(signature, replayed[0], replayed[1]),) if replayed else None

    return replay


def _guarded_replayer(graph: RebindableGraph, arguments: Arguments, make: Maker) -> _Replayer:
    """For a call with functions or structs, where only the launchers' guards notice a change in what those capture."""
    rebind, stand_ins = NumberBinder(arguments.uniforms), arguments.functions

    def replay(signature: Signature) -> tuple[object] | None:
        rebind.always(signature.numbers)
        replayed = while_bound(stand_ins, signature.functions, lambda: graph.relaunch(signature.storages))
        return (make(signature, replayed[0], replayed[1]),) if replayed else None

    return replay


def _without_stand_ins(value: object, arguments: Arguments, signature: Signature) -> object:
    """What a captured call returned, as its caller is to have it."""
    if type(value) is tuple:
        return tuple([_without_stand_ins(item, arguments, signature) for item in value])
    if type(value) is not Array:
        return value
    for stand_in, (array, _) in zip(arguments.arrays, signature.arrays, strict=True):
        if value is stand_in:
            return array
    return _wrap(value._storage.target, value._layout) if isinstance(value._storage, Placeholder) else value
