"""Launches with other libraries' arrays among the arguments. Each becomes a NumPy array or an `Array`."""

import functools
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeVar

from shoal.backends.interface import CUDA, HOST, Dispatch
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.interop.cuda_views import is_transient, run_in_place, views_of
from shoal.runtime.array.interop.dlpack import Tensor, overlapping_groups
from shoal.runtime.array.interop.dlpack_import import Mirror, home_of, own_view, view_in
from shoal.runtime.array.interop.foreign_arrays import as_tensor, is_foreign, on_host
from shoal.runtime.array.interop.streams import streams_of
from shoal.runtime.device.api import Device
from shoal.runtime.device.error_ownership import any_on_device, run_as_call
from shoal.runtime.device.hooks import CommandHook, IssuedCommand, attach, refuse_while_recording
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.jit.argument_binding import const_parameters, parameter_names

_Result = TypeVar("_Result")


def on_the_host(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The values with NumPy views or copies for the foreign arrays. Bytes might be a `Const`, and so they stay."""
    found = [value for value in _foreign_in(values) if not isinstance(value, bytes)]
    arrays: tuple[Any, ...] = replaced(values, {id(value): on_host(as_tensor(value)) for value in found})
    return arrays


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


def replaced(value: Any, arrays: dict[int, Any]) -> Any:
    """The value or nested tuple, with each object whose id is in `arrays` replaced."""
    if not isinstance(value, tuple):
        return arrays.get(id(value), value)
    items = [replaced(item, arrays) for item in value]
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
        if self._immutable.intersection(issued.written()):
            raise ValueError("the call writes to an array that is read-only")
        self.written.update(issued.written())


def device_for(tensors: dict[int, Tensor], found: Device | None) -> Device:
    """Where work on these tensors runs. `found` is the device of the `Array`s beside them, if there are any."""
    return found or home_of(max(tensors.values(), key=lambda tensor: tensor.place[0] == CUDA))


def in_place(
    run: Callable[[dict[int, Array]], _Result], tensors: dict[int, Tensor], device: Device
) -> Callable[[], _Result] | None:
    """What calls `run` with arrays in the CUDA tensors' own memory, on their stream. None if the device can't."""
    sharing = streams_of(device)
    if not sharing or not (views := views_of(tensors, device, sharing)):
        return None
    # A new storage tells its tensors of writes. An existing one doesn't know them.
    watched = [key for key, view in views.items() if not (tensors[key].is_writable and is_transient(view._storage))]

    def run_watched(arrays: dict[int, Array]) -> _Result:
        return _watching(run, arrays, tensors, watched)[0]

    return functools.partial(run_in_place, run_watched if watched else run, views, tensors, device, sharing)


def _watching(
    run: Callable[[dict[int, Any]], _Result], arrays: dict[int, Any], tensors: dict[int, Tensor], keys: list[int]
) -> tuple[_Result, set[Storage]]:
    """Runs work that may not write to the read-only ones of these tensors, and tells the others if it does.

    Gives its result, and the storages that it wrote to.
    """
    writes = _WriteHook({arrays[key]._storage for key in keys if not tensors[key].is_writable})
    block = attach(writes)
    try:
        return run(arrays), writes.written
    finally:
        block.end()
        for key in keys:
            if arrays[key]._storage in writes.written:
                tensors[key].mark_written()


def launch_with(
    launch: Callable[[tuple[Any, ...]], None], args: tuple[Any, ...], tensors: dict[int, Tensor], device: Device
) -> None:
    """Launches. The tensors hold what the kernel wrote by the time that their own library next reads them."""
    on_cuda = {key: tensor for key, tensor in tensors.items() if tensor.place[0] == CUDA}
    if on_cuda and (queue := in_place(lambda arrays: launch(replaced(args, arrays)), on_cuda, device)):
        queue()  # any host tensors come back here, beside `Array`s
        return
    refuse_while_recording("another library's array")
    run_as_call(not any_on_device(args), _launch_with, launch, args, tensors, device)


def _launch_with(
    launch: Callable[[tuple[Any, ...]], None], args: tuple[Any, ...], tensors: dict[int, Tensor], device: Device
) -> None:
    own = {key: view for key, tensor in tensors.items() if (view := own_view(tensor, device)) is not None}
    others = {key: tensor for key, tensor in tensors.items() if key not in own}
    arrays: dict[int, Any] = own | {key: on_host(tensor) for key, tensor in others.items() if tensor.place == HOST}
    mirrors = []
    for keys, low, high in overlapping_groups(
        {key: tensor for key, tensor in others.items() if tensor.place[0] == CUDA}
    ):
        mirror = Mirror(device, tensors[keys[0]].place[1], low, high)
        arrays.update({key: view_in(mirror.storage, mirror.origin, tensors[key]) for key in keys})
        mirrors.append((mirror, low, high))
    on_device = [key for key in arrays if key in own or tensors[key].place != HOST]
    if not on_device:
        launch(replaced(args, arrays))
        return
    written = _watching(lambda arrays: launch(replaced(args, arrays)), arrays, tensors, on_device)[1]
    device.synchronize()
    for mirror, low, high in mirrors:
        if mirror.storage in written:
            mirror.copy_back(low, high)
