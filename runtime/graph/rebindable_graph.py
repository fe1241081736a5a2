"""Replaying a capture on other storages, through generated Python: straight-line code is quicker than a loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from shoal.backends.interface import Copy, Dispatch
from shoal.runtime.array.transfers import read_bytes
from shoal.runtime.device.hooks import IssuedCommand
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.graph.command_graph import Capture, Placeholder
from shoal.runtime.jit.guard_codegen import constant_in, define, listed

MAX_KEPT_BYTES = 64 << 10  # of scratch that a graph keeps. The rest comes from the pool at each replay.

Replayed: TypeAlias = tuple[list[Storage], list[memoryview]]  # the results, and the bytes that the block read back


class RebindableGraph:
    """A capture, as functions of the storages that take its parameters' places. They need the driver's lock.

    `replay` issues the captured commands as they are. `relaunch`, for a `PlaceholderCapture`, sends each launch through
    its launcher again, which packs the present values of functions and numbers, and gives None if a guard fails.
    A graph that `is_guarded` has only `relaunch`, one that `has_numbers` has both, and any other has only `replay`.
    """

    __slots__ = ("relaunch", "replay")

    def __init__(
        self, capture: Capture, results: Sequence[Storage], *, is_guarded: bool = False, has_numbers: bool = False
    ) -> None:
        code = _ReplayCode(capture, results)
        if not is_guarded:
            self.replay: Callable[[list[Storage]], Replayed] = code.replay()
        if is_guarded or has_numbers:
            self.relaunch: Callable[[list[Storage]], Replayed | None] = code.relaunch()
        for storage in code.slots:
            if isinstance(storage, Placeholder):
                del storage.target


class _ReplayCode:
    """Writes those functions. The parameters have the first *slots*, and what each call allocates has the rest.

    Slot k has its storage in `storages[k]` and its buffer in `b{k}`. Any other storage lives as long as code that names
    it. A launcher finds its own, which may be arrays that a function captures, so `relaunch` doesn't name those.
    """

    def __init__(self, capture: Capture, results: Sequence[Storage]) -> None:
        assert capture.device
        self._capture, self._results, self._device = capture, results, capture.device
        used = capture.storages() | {read.storage for read in capture.read_backs}
        scratch = [storage for storage in capture.allocations if storage in used and storage not in results]
        self._allocated = [storage for storage in capture.allocations if storage in results]
        self._allocated += _too_large_to_keep(scratch)
        self.slots = {storage: k for k, storage in enumerate([*capture.parameters, *self._allocated])}
        self._scope: dict[str, Any] = {
            "allocate": self._device._context.allocate,
            "device": self._device,
            "driver": self._device._context.driver,
            "error_buffer": self._device._error_buffer,
            "read_bytes": read_bytes,
        }

    def replay(self) -> Callable[..., Any]:
        commands, may_report = self._capture.commands, self._capture.may_report()
        expects_errors = may_report or self._device._error_buffer.is_simulated
        lines = [f"error_buffer.expect({may_report})"] if expects_errors else []
        return self._define(commands, [*lines, *map(self._issuing, commands)])

    def relaunch(self) -> Callable[..., Any]:
        targets = listed(f"{self._constant(placeholder)}.target" for placeholder in self.slots)
        guarded = [f"    {line}" for line in self._relaunching()]
        lines = [f"({targets}) = storages", "try:", *guarded, "finally:", f"    del ({targets})"]
        return self._define([issued for issued in self._capture.commands if not issued.launch], lines)

    def _define(self, direct: Iterable[IssuedCommand], lines: list[str]) -> Callable[..., Any]:
        """The function around these lines, which issue the `direct` commands without a launcher."""
        allocations = listed(f"allocate(device, {storage.size})" for storage in self._allocated)
        named = {*self.slots, *[storage for issued in direct for storage in issued.storages]}
        written = (self._capture.written() & named).difference(self._capture.allocations)
        reads = listed(
            f"read_bytes(error_buffer, {self._buffer(storage)}, {offset}, memoryview(bytearray({size})), is_call=True)"
            for storage, offset, size in self._capture.read_backs
        )
        body = [
            f"storages = [*storages, {allocations}]" if allocations else "",
            # Either of these may evaluate a deferred array, perhaps with this very graph, so they precede any binding.
            *[f"{self._storage(storage)}.mark_written()" for storage in written],
            *[f"b{k} = storages[{k}].buffer" for k in self.slots.values()],
            *lines,
            f"return [{listed(map(self._storage, self._results))}], [{reads}]",
        ]
        return define("replay(storages)", body, self._scope)

    def _relaunching(self) -> Iterator[str]:
        commands = self._capture.commands
        for previous, issued in zip([None, *commands], commands, strict=False):
            if not issued.launch:
                yield self._issuing(issued)
            elif not (previous and previous.launch is issued.launch):  # a large launch has several dispatches
                assert issued.launch.relaunch
                yield f"if not {self._constant(issued.launch.relaunch)}(): return None"

    def _issuing(self, issued: IssuedCommand) -> str:
        command, buffers = issued.command, [*map(self._buffer, issued.storages)]
        if isinstance(command, Dispatch):
            buffers += map(self._constant, command.buffers[len(buffers) :])  # the error buffer
            launch, groups, params = map(self._constant, (command.program.launch, command.groups, command.params))
            return f"{launch}({groups}, ({listed(buffers)}), {params})"
        if isinstance(command, Copy):
            source, target = f"{buffers[0]}, {command.source_offset}", f"{buffers[1]}, {command.target_offset}"
            return f"driver.copy({source}, {target}, {command.size})"
        return f"driver.clear({buffers[0]}, {command.offset}, {command.size})"

    def _storage(self, storage: Storage) -> str:
        if storage in self.slots:
            return f"storages[{self.slots[storage]}]"
        return self._constant(storage.target if isinstance(storage, Placeholder) else storage)

    def _buffer(self, storage: Storage) -> str:
        return f"b{self.slots[storage]}" if storage in self.slots else f"{self._storage(storage)}.buffer"

    def _constant(self, value: object) -> str:
        return constant_in(self._scope, value)


def _too_large_to_keep(scratch: list[Storage]) -> list[Storage]:
    """Those that are left once the smallest have filled a graph's allowance."""
    ordered = sorted(scratch, key=lambda storage: storage.size)
    totals = itertools.accumulate(storage.size for storage in ordered)
    return [storage for storage, total in zip(ordered, totals, strict=True) if total > MAX_KEPT_BYTES]
