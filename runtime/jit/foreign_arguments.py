"""Launches with other libraries' arrays among the arguments. Each becomes a NumPy array or an `Array`."""

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from shoal.backends.interface import CUDA, HOST, Dispatch
from shoal.runtime.array.interop.dlpack import Tensor
from shoal.runtime.array.interop.dlpack_import import Mirror, own_view, view_in
from shoal.runtime.array.interop.foreign_arrays import as_tensor, is_foreign, on_host
from shoal.runtime.device.api import Device
from shoal.runtime.device.error_ownership import any_on_device, run_as_call
from shoal.runtime.device.hooks import CommandHook, IssuedCommand, attach, refuse_while_recording
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.jit.argument_binding import const_parameters, parameter_names


def on_the_host(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The values with NumPy views or copies for the foreign arrays. Bytes might be a `Const`, and so they stay."""
    found = [value for value in _foreign_in(values) if not isinstance(value, bytes)]
    replaced: tuple[Any, ...] = _replaced(values, {id(value): on_host(as_tensor(value)) for value in found})
    return replaced


def foreign_tensors(function: FunctionType, args: tuple[Any, ...]) -> dict[int, Tensor]:
    """The foreign arrays among a launch's arguments and in tuples of them, by identity."""
    tensors = {}
    for name, arg in zip(parameter_names(function.__code__), args, strict=False):  # a count may follow
        for value in _foreign_in(arg):
            if isinstance(value, bytes) and name in const_parameters(function):
                continue
            try:
                tensors[id(value)] = as_tensor(value)
            except (TypeError, ValueError, BufferError) as error:
                kind = next(kind for kind in (TypeError, ValueError, BufferError) if isinstance(error, kind))
                raise kind(f"{name}: {error}") from None
    return tensors


def _foreign_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _foreign_in(item)
    elif is_foreign(value):
        yield value


def _replaced(value: Any, arrays: dict[int, Any]) -> Any:
    if not isinstance(value, tuple):
        return arrays.get(id(value), value)
    items = [_replaced(item, arrays) for item in value]
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return value._make(items) if hasattr(value, "_make") else tuple(items)


class _WriteHook(CommandHook):
    """Learns which storages a launch writes to, and stops it if one of them stands for an immutable tensor."""

    def __init__(self, immutable: set[Storage]) -> None:
        self._immutable = immutable
        self.written: set[Storage] = set()

    def check_command(self, issued: IssuedCommand) -> None:
        if isinstance(issued.command, Dispatch) and (build := issued.build):
            for memory, storage, is_written in zip(build.buffers, issued.storages, build.shader.writable, strict=False):
                if is_written and storage in self._immutable:
                    raise ValueError(f"the kernel writes to {memory.name}, but that array is read-only")
                if is_written:
                    self.written.add(storage)


def launch_with(
    launch: Callable[[tuple[Any, ...]], None], args: tuple[Any, ...], tensors: dict[int, Tensor], device: Device
) -> None:
    """Launches, and returns once the tensors hold what the kernel wrote."""
    refuse_while_recording("another library's array")
    run_as_call(not any_on_device(args), _launch_with, launch, args, tensors, device)


def _launch_with(
    launch: Callable[[tuple[Any, ...]], None], args: tuple[Any, ...], tensors: dict[int, Tensor], device: Device
) -> None:
    own = {key: view for key, tensor in tensors.items() if (view := own_view(tensor, device)) is not None}
    others = {key: tensor for key, tensor in tensors.items() if key not in own}
    arrays: dict[int, Any] = own | {key: on_host(tensor) for key, tensor in others.items() if tensor.place == HOST}
    mirrors = []
    for keys, low, high in _overlapping({key: tensor for key, tensor in others.items() if tensor.place[0] == CUDA}):
        mirror = Mirror(device, tensors[keys[0]].place[1], low, high)
        arrays.update({key: view_in(mirror.storage, mirror.origin, tensors[key]) for key in keys})
        mirrors.append((mirror, low, high))
    on_device = [key for key in arrays if key in own or tensors[key].place != HOST]
    writes = _WriteHook({arrays[key]._storage for key in on_device if not tensors[key].is_writable})
    if not on_device:
        launch(_replaced(args, arrays))
        return
    block = attach(writes)
    try:
        launch(_replaced(args, arrays))
    finally:
        block.end()
    for key in on_device:
        if arrays[key]._storage in writes.written:
            tensors[key].mark_written()
    device.synchronize()
    for mirror, low, high in mirrors:
        if mirror.storage in writes.written:
            mirror.copy_back(low, high)


def _overlapping(tensors: dict[int, Tensor]) -> list[tuple[list[int], int, int]]:
    """The tensors in groups that overlap, each with the range of addresses that it covers."""
    groups: list[tuple[list[int], int, int]] = []
    for (low, high), key in sorted((tensor.extent(), key) for key, tensor in tensors.items()):
        if groups and low < groups[-1][2]:
            keys, start, end = groups.pop()
            groups.append(([*keys, key], start, max(end, high)))
        else:
            groups.append(([key], low, high))
    return groups
