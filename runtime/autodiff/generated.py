"""Launching a kernel that exists only as IR.

An adjoint binds up to twice as many buffers as its kernel, and a stack. Where the device has too few bindings, the
smallest are packed into arenas for the launch.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from shoal.backends.build import Build, build, grid_class
from shoal.backends.interface import Dispatch, Program
from shoal.backends.lower.queries import accesses, is_atomic
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.ir.nodes import Access, Kernel, Memory, Var
from shoal.dsl.ir.walk import written
from shoal.dsl.scalars import I32
from shoal.runtime.array.transfers import copy_words
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import IssuedCommand, LaunchRequest, issue
from shoal.runtime.device.memory_pool import Storage

dispatches_of = functools.lru_cache(1024)(Build.dispatches)


def packed(number: int) -> bytes:
    """An `i32` or `u32` parameter."""
    return (number & 0xFFFFFFFF).to_bytes(4, "little")


class GeneratedKernel:
    def __init__(self, kernel: Kernel, device: Device, group_size: tuple[int, ...] | None) -> None:
        self.kernel, self._device, self._group_size = kernel, device, group_size
        self._builds: dict[Hashable, tuple[Build, Program]] = {}
        self._packings: dict[tuple[tuple[Memory, ...], ...], _Packing] = {}

    def launch(self, shape: Sequence[int], storages: Mapping[Memory, Storage], params: Mapping[Var, bytes]) -> None:
        kernel, device = self.kernel, self._device
        if not kernel.buffers or 0 in shape:
            return
        if len(kernel.buffers) > device.limits.max_buffers:
            self._launch_packed(shape, storages, params)
            return
        shape = tuple(shape)
        with device._context.lock:
            built, program = self._build(None if kernel.cooperative else grid_class(shape, device._target))
            if not built.buffers and not built.reports:  # all its work has moved to other kernels
                return
            bound = tuple([storages[memory] for memory in built.buffers])
            pairs = zip(bound, built.shader.writable, strict=False)
            buffers = [storage.buffer_to_write if is_written else storage.buffer for storage, is_written in pairs]
            buffers += [device._error_buffer.buffer()] if built.reports else []
            request = LaunchRequest(
                lambda: kernel, self._group_size, shape, dict(zip(built.buffers, bound, strict=True)), []
            )
            for groups, own in dispatches_of(built, shape):
                block = b"".join([packed(own[var]) if var in own else params[var] for var in built.params])
                dispatch = Dispatch(program, groups, tuple(buffers), block.ljust(built.shader.param_bytes, b"\0"))
                device._error_buffer.expect(bool(built.reports))
                issue(device, IssuedCommand(dispatch, bound, built, request))

    def _build(self, shapes: Hashable) -> tuple[Build, Program]:
        if shapes not in self._builds:
            device = self._device
            try:
                built = build(self.kernel, device._target, shapes, self._group_size)
                self._builds[shapes] = built, device._context.program(built.shader)
            except DeviceError:
                built = build(self.kernel, device._target, shapes, self._group_size, plain=True)
                self._builds[shapes] = built, device._context.program(built.shader)
        return self._builds[shapes]

    def _launch_packed(
        self, shape: Sequence[int], storages: Mapping[Memory, Storage], params: Mapping[Var, bytes]
    ) -> None:
        groups = self._arena_members(storages)
        if groups not in self._packings:
            self._packings[groups] = _Packing(self.kernel, groups, self._device, self._group_size)
        packing, bound, values = self._packings[groups], dict(storages), dict(params)
        placed: list[tuple[Memory, Storage, int]] = []
        for arena, members in zip(packing.arenas, groups, strict=True):
            starts, end = [], 0
            for memory in members:
                bases = packing.bases[memory]
                starts.append(end + -end % math.lcm(WIDEST_ACCESS, *bases))
                values.update({base: packed(starts[-1] // stride) for stride, base in bases.items()})
                end = starts[-1] + storages[memory].size
            bound[arena] = self._device._allocate(end)
            placed += [(memory, bound[arena], start) for memory, start in zip(members, starts, strict=True)]
        for memory, storage, start in placed:
            copy_words(storages[memory], 0, storage, start, storages[memory].size & -4)
        packing.generated.launch(shape, bound, values)
        for memory, storage, start in placed:
            if memory in packing.written:
                copy_words(storage, start, storages[memory], 0, storages[memory].size & -4)

    def _arena_members(self, storages: Mapping[Memory, Storage]) -> tuple[tuple[Memory, ...], ...]:
        """Buffers share an arena only if they are accessed alike, as a typed binding has one kind of access."""
        changed, kinds = written(self.kernel.body), dict.fromkeys(self.kernel.buffers, 0)
        for access in filter(is_atomic, accesses(self.kernel.body)):
            kinds[access.memory] = access.element.size
        arenas: dict[tuple[bool, int], list[list[Memory]]] = defaultdict(lambda: [[]])
        excess, room = len(self.kernel.buffers) - self._device.limits.max_buffers, self._device.limits.max_array_bytes
        for memory in sorted(self.kernel.buffers, key=lambda memory: storages[memory].size):
            alike = arenas[memory in changed, 8 if kinds[memory] == 8 else 0]
            if sum(storages[member].size + 1024 for member in (*alike[-1], memory)) > room:
                alike.append([])
            if excess > 0:
                excess -= bool(alike[-1])
                alike[-1].append(memory)
        if excess > 0:
            raise MemoryError(
                f"the arrays of '{self.kernel.name}' don't fit in this device's limits.max_buffers buffers"
            )
        return tuple(tuple(members) for alike in arenas.values() for members in alike if len(members) > 1)


class _Packing(Rewriter):
    """The kernel on arenas. A buffer's start in its arena is a parameter for each stride with which it is indexed."""

    def __init__(
        self, kernel: Kernel, groups: Sequence[Sequence[Memory]], device: Device, group_size: tuple[int, ...] | None
    ) -> None:
        super().__init__(kernel.group_size)
        self.arenas = [Memory("buffer", "arena") for _ in groups]
        self.written = written(kernel.body)
        self._homes = {memory: arena for arena, members in zip(self.arenas, groups, strict=True) for memory in members}
        self.bases: dict[Memory, dict[int, Var]] = {memory: {} for memory in self._homes}
        self.statements(kernel.body)
        params = (*kernel.params, *(base for bases in self.bases.values() for base in bases.values()))
        buffers = (*(memory for memory in kernel.buffers if memory not in self._homes), *self.arenas)
        rewritten = replace(kernel, params=params, buffers=buffers, body=self.builder.body)
        self.generated = GeneratedKernel(rewritten, device, group_size)

    def access(self, access: Access) -> None:
        if access.memory in self._homes:
            stride = access.stride or WIDEST_ACCESS
            base = self.bases[access.memory].setdefault(stride, Var(I32, f"{access.memory.name}_start"))
            base.low, base.zeros = 0, (WIDEST_ACCESS // math.gcd(WIDEST_ACCESS, stride)).bit_length() - 1
            index = self.builder.op("add", self.atom(access.index), base) if access.stride else base
            access = replace(access, memory=self._homes[access.memory], index=index, stride=stride)
        super().access(access)
