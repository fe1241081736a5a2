"""Predicated commands: a graph's commands made to do nothing unless a gate on the device is open.

No portable API has conditional commands. With these, the host can queue more replays than a loop turns out to need.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from shoal.backends.build import grid_class
from shoal.backends.interface import Clear, Copy, Dispatch
from shoal.dsl.diagnostics import DeviceError, UnsupportedError
from shoal.dsl.ir.nodes import Access, Const, If, Kernel, Memory, Op, Statement, Var
from shoal.dsl.ir.walk import param_offsets
from shoal.dsl.language import global_id
from shoal.dsl.scalars import BOOL, I32, U32
from shoal.runtime.array import layout as layouts
from shoal.runtime.array.arrays import Array, _wrap
from shoal.runtime.array.transfers import WORD
from shoal.runtime.device.hooks import IssuedCommand, LaunchRequest, issue
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.jit.kernel_code import KernelCode
from shoal.runtime.jit.kernels import kernel

IS_OPEN, TIMES_OPEN = 0, 1  # the elements of a gate, which are `i32`s

_Issuer: TypeAlias = Callable[[], None]


@kernel
def update_gate(gate: Array, flag: Array) -> None:
    is_open = flag.flat[0] != 0
    gate[IS_OPEN] = is_open
    gate[TIMES_OPEN] += is_open


@kernel
def gated_copy(gate: Array, source: Array | None, target: Array) -> None:
    if gate[IS_OPEN]:
        target[global_id()] = 0 if source is None else source[global_id()]


def predicated(commands: Sequence[IssuedCommand], gate: Array) -> list[_Issuer] | None:
    """Functions that issue the commands' gated forms, or None if one of them has none."""
    issuers: list[_Issuer] = []
    for previous, issued in zip([None, *commands], commands, strict=False):
        command, storages = issued.command, issued.storages
        if isinstance(command, Copy):
            source = _words(storages[0], command.source_offset, command.size)
            target = _words(storages[1], command.target_offset, command.size)
            issuers.append(functools.partial(gated_copy[target.size], gate, source, target))
        elif isinstance(command, Clear):
            target = _words(storages[0], command.offset, command.size)
            issuers.append(functools.partial(gated_copy[target.size], gate, None, target))
        elif not (previous and issued.launch and previous.launch is issued.launch):  # which has several dispatches
            if (issuer := _gated_launch(issued, gate)) is None:
                return None
            issuers.append(issuer)
    return issuers


def _words(storage: Storage, offset: int, size: int) -> Array:
    return _wrap(storage, layouts.contiguous(U32, (size // WORD,), offset))


def _gated_kernel(original: Kernel, gate: Memory) -> Kernel:
    word, is_open = Var(I32), Var(BOOL, "is_open")
    body: list[Statement] = [
        Access("load", (word,), (), gate, I32, Const(I32, IS_OPEN), WORD),
        Op("ne", (is_open,), (word, Const(I32, 0))),
        If(is_open, original.body, [], original.span),
    ]
    return replace(original, buffers=(*original.buffers, gate), body=body)


def _parameter_bytes(issued: IssuedCommand) -> dict[Var, bytes]:
    assert issued.build and isinstance(issued.command, Dispatch)
    params, packed = issued.build.params, issued.command.params
    return {var: packed[at : at + var.type.size] for var, at in zip(params, param_offsets(params), strict=False)}


def _gated_launch(issued: IssuedCommand, gate: Array) -> _Issuer | None:
    if not (issued.launch and issued.build and isinstance(issued.command, Dispatch)):
        return None
    device, memory, original = gate.device, Memory("buffer", "gate"), issued.launch
    gated = _gated_kernel(original.kernel, memory)
    launch = LaunchRequest(
        lambda: gated, original.group_size, original.shape, original.storages | {memory: gate._storage}, original.arrays
    )
    try:
        shapes = None if gated.cooperative else grid_class(launch.shape, device._target)
        built = KernelCode.compiled(gated, device._target).build(shapes, launch.group_size)
        program = device._context.program(built.shader)
    except (UnsupportedError, DeviceError):  # as when the gate is one buffer too many
        return None
    dispatches, known = [], _parameter_bytes(issued)
    for groups, own in built.dispatches(launch.shape):
        values = known | {var: struct.pack("<I", value % 2**32) for var, value in own.items()}
        if not values.keys() >= set(built.params):
            return None
        params = bytearray(built.shader.param_bytes)
        for var, at in zip(built.params, param_offsets(built.params), strict=False):
            params[at : at + len(values[var])] = values[var]
        dispatches.append((groups, bytes(params)))

    def issue_all() -> None:
        storages = tuple(launch.storages[each] for each in built.buffers)
        with device._context.lock:
            pairs = zip(storages, built.shader.writable, strict=False)
            buffers = [storage.buffer_to_write if is_written else storage.buffer for storage, is_written in pairs]
            buffers += [device._error_buffer.buffer()] if built.reports else []
            device._error_buffer.expect(bool(built.reports))
            for groups, params in dispatches:
                issue(device, IssuedCommand(Dispatch(program, groups, tuple(buffers), params), storages, built, launch))

    return issue_all
