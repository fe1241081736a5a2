"""Replaying a capture on other storages, through generated Python: straight-line code is quicker than a loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from shoal.backends.interface import Buffer, Copy, Dispatch
from shoal.runtime.array.transfers import WORD, whole_words
from shoal.runtime.device.error_buffer import ErrorBuffer
from shoal.runtime.device.hooks import IssuedCommand
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.graph.command_graph import Capture, Placeholder
from shoal.runtime.jit.guard_codegen import define, listed

MAX_KEPT_BYTES = 64 << 10  # of scratch that a graph keeps. The rest comes from the pool at each replay.

Replayed: TypeAlias = tuple[list[Storage], list[memoryview]]  # the results, and the bytes that the block read back


class RebindableGraph:
    """A capture, as functions of the storages that take its parameters' places. They need the driver's lock.

    `replay` issues the captured commands as they are; a graph that `is_always_guarded` lacks it. `relaunch`, for a
    `PlaceholderCapture`, sends each launch through its launcher again, which packs the present values of functions and
    numbers. That gives None if one of the launcher's guards fails.
    """

    __slots__ = ("relaunch", "replay")

    def __init__(self, capture: Capture, results: Sequence[Storage], is_always_guarded: bool = False) -> None:
        code = _ReplayCode(capture, results)
        if not is_always_guarded:
            self.replay: Callable[[list[Storage]], Replayed] = code.replay()
        if capture.wants_relaunch:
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
            "read_back": _read_back,
        }

    def replay(self) -> Callable[..., Any]:
        commands, may_report = self._capture.commands, self._capture.may_report()
        expects_errors = may_report or self._device._error_buffer.is_simulated
        lines = [f"error_buffer.expect({may_report})"] if expects_errors else []
        return self._define(commands, [*lines, *map(self._issuing, commands)])

    def relaunch(self) -> Callable[..., Any]:
        targets = listed(f"{self._name(placeholder)}.target" for placeholder in self.slots)
        guarded = [f"    {line}" for line in self._relaunching()] or ["    pass"]
        lines = [f"({targets}) = storages", "try:", *guarded, "finally:", f"    del ({targets})"]
        return self._define([issued for issued in self._capture.commands if not issued.launch], lines)

    def _define(self, direct: Iterable[IssuedCommand], lines: list[str]) -> Callable[..., Any]:
        """The function around these lines, which issue the `direct` commands without a launcher."""
        allocations = listed(f"allocate(device, {storage.size})" for storage in self._allocated)
        named = {*self.slots, *[storage for issued in direct for storage in issued.storages]}
        written = (self._capture.written() & named).difference(self._capture.allocations)
        reads = listed(
            f"read_back(error_buffer, {self._buffer(storage)}, {offset}, {size})"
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
                yield f"if not {self._name(issued.launch.relaunch)}(): return None"

    def _issuing(self, issued: IssuedCommand) -> str:
        command, buffers = issued.command, [*map(self._buffer, issued.storages)]
        if isinstance(command, Dispatch):
            buffers += map(self._name, command.buffers[len(buffers) :])  # the error buffer
            launch, groups, params = map(self._name, (command.program.launch, command.groups, command.params))
            return f"{launch}({groups}, ({listed(buffers)}), {params})"
        if isinstance(command, Copy):
            source, target = f"{buffers[0]}, {command.source_offset}", f"{buffers[1]}, {command.target_offset}"
            return f"driver.copy({source}, {target}, {command.size})"
        return f"driver.clear({buffers[0]}, {command.offset}, {command.size})"

    def _storage(self, storage: Storage) -> str:
        if storage in self.slots:
            return f"storages[{self.slots[storage]}]"
        return self._name(storage.target if isinstance(storage, Placeholder) else storage)

    def _buffer(self, storage: Storage) -> str:
        return f"b{self.slots[storage]}" if storage in self.slots else f"{self._storage(storage)}.buffer"

    def _name(self, value: object) -> str:
        name = f"c{len(self._scope)}"
        self._scope[name] = value
        return name


def _too_large_to_keep(scratch: list[Storage]) -> list[Storage]:
    """Those that are left once the smallest have filled a graph's allowance."""
    ordered = sorted(scratch, key=lambda storage: storage.size)
    totals = itertools.accumulate(storage.size for storage in ordered)
    return [storage for storage, total in zip(ordered, totals, strict=True) if total > MAX_KEPT_BYTES]


def _read_back(error_buffer: ErrorBuffer, buffer: Buffer, offset: int, size: int) -> memoryview:
    skipped = offset % WORD
    words = memoryview(bytearray(whole_words(skipped + size)))
    error_buffer.read(buffer, offset - skipped, words, True)
    return words if len(words) == size else words[skipped : skipped + size]
