"""Command graphs: the launches, copies and fills of a block of code, captured as it runs, to be issued again.

`record` replays a graph on the arrays that it was captured on. The library's calls and the operators bind other arrays
to theirs; and to those that they capture on placeholders, other functions and numbers too.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from shoal.backends.interface import Buffer, Clear, Copy, Dispatch, Driver
from shoal.runtime.array.transfers import WORD, whole_words
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import CommandHook, IssuedCommand
from shoal.runtime.device.memory_pool import Storage

MAX_KEPT_BYTES = 64 << 10  # of scratch that a graph keeps. The rest comes from the pool at each replay.
_MAX_GRAPHS = 1024
_MAX_PATIENCE = 256

_Issuer: TypeAlias = Callable[[list[Buffer]], None]  # issues one command, given the buffers of all the graph's slots


class CommandGraph(CommandHook):
    """The commands of one device, in order. It captures them while it is attached as a hook."""

    is_recording = True

    def __init__(self) -> None:
        self.device: Device | None = None
        self.commands: list[IssuedCommand] = []

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        self.device = device
        self.commands.append(issued)

    def storages(self) -> set[Storage]:
        return {storage for issued in self.commands for storage in issued.storages}

    def written(self) -> set[Storage]:
        return {storage for issued in self.commands for storage in issued.written()}

    def may_report(self) -> bool:
        return any(issued.build and issued.build.reports for issued in self.commands)


class Placeholder(Storage):
    """Stands for another storage, which a replay chooses."""

    __slots__ = ("target",)

    def __init__(self, target: Storage) -> None:
        self.target, self.device, self.size = target, target.device, target.size
        self.computation, self.has_readers, self.is_shared = None, False, False

    @property
    def buffer(self) -> Buffer:
        return self.target.buffer

    def mark_written(self) -> None:
        self.target.mark_written()

    @property
    def buffer_to_write(self) -> Buffer:
        return self.target.buffer_to_write

    def __del__(self) -> None:
        """It owns no buffer."""


class ReadBack(NamedTuple):
    storage: Storage
    offset: int
    size: int


class Capture(CommandGraph):
    """Captures a block that works on `parameters`, on what it allocates and on constants."""

    is_recording, is_capturing = False, True  # the host may take part, though that spoils the graph

    def __init__(self, device: Device, parameters: Sequence[Storage]) -> None:
        super().__init__()
        self.device = device
        self.parameters = parameters
        self.allocations: list[Storage] = []
        self.constants: set[Storage] = set()  # that the block made, and that nothing writes again
        self.read_backs: list[ReadBack] = []
        self.is_repeatable = True  # the host took no part, other than to read results at the end

    def allocated(self, storage: Storage, size: int) -> None:
        self.is_repeatable &= storage.device is self.device
        self.allocations.append(storage)

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        is_known = type(issued.command) in (Dispatch, Copy, Clear) and device is self.device
        self.is_repeatable &= is_known and not self.read_backs
        self.commands.append(issued)

    def involves_host(self, what: str) -> None:
        self.is_repeatable = False

    def waited(self) -> None:
        self.is_repeatable = False

    def warned(self) -> None:
        self.is_repeatable = False

    def read_back(self, storage: Storage, offset: int, size: int) -> None:
        self.read_backs.append(ReadBack(storage, offset, size))


class PlaceholderCapture(Capture):
    """A capture whose launches can go through their launchers again, as the block reaches only placeholders."""

    wants_relaunch = True

    def __init__(self, device: Device, storages: Sequence[Storage]) -> None:
        super().__init__(device, [Placeholder(storage) for storage in storages])

    def stand_in(self, storage: Storage) -> Storage:
        return Placeholder(storage)

    def can_restart(self) -> bool:
        """Whether the block could be run again after a replay that stopped short: that has changed no parameter."""
        early = {storage for issued in self.commands[:-1] for storage in issued.written()}
        return early.isdisjoint(self.parameters)


class RebindableGraph:
    """A capture, ready to be replayed on other storages. All methods need the driver's lock.

    Each storage has a *slot*: first the parameters, then those that a replay allocates, and last those that are kept.
    A replay issues the captured commands as they are, or else sends each launch through its launcher again, which
    checks the guards on functions and numbers and packs their present values.
    """

    def __init__(self, capture: Capture, results: Sequence[Storage], is_always_guarded: bool = False) -> None:
        assert capture.device
        self._device = device = capture.device
        self.is_always_guarded = is_always_guarded
        used, written = capture.storages() | {read.storage for read in capture.read_backs}, capture.written()
        scratch = [storage for storage in capture.allocations if storage in used and storage not in results]
        allocated = [storage for storage in capture.allocations if storage in results] + _too_large_to_keep(scratch)
        rebound = [*capture.parameters, *allocated]
        self._sizes = [storage.size for storage in allocated]
        # A launcher finds its own storages, which may be arrays that a function captures, and must not be kept alive.
        direct = [issued for issued in capture.commands if not (is_always_guarded and issued.launch)]
        needed = {storage for issued in direct for storage in issued.storages}
        self._kept = [*needed.union(results, [read.storage for read in capture.read_backs]).difference(rebound)]
        slots: dict[Storage, int] = {storage: k for k, storage in enumerate([*rebound, *self._kept])}
        self.result_slots = [slots[storage] for storage in results]
        self._written = [
            slots[storage] for storage in written if storage in slots and storage not in capture.allocations
        ]
        self._read_backs = [(slots[storage], offset, size) for storage, offset, size in capture.read_backs]
        self._may_report = capture.may_report()
        self._expects_errors = self._may_report or device._error_buffer.is_simulated
        driver = device._context.driver
        self._issuers = [] if is_always_guarded else [_issuer(issued, slots, driver) for issued in capture.commands]
        self._guarded = [*_guarded_issuers(capture.commands, slots, driver)] if capture.wants_relaunch else []
        self._placeholders = [storage for storage in rebound if isinstance(storage, Placeholder)]
        self._unbind()

    def replay(self, storages: list[Storage], is_guarded: bool) -> bool:
        """Issues the commands on these parameters, to which it adds the other slots. False if a guard failed."""
        device = self._device
        for size in self._sizes:
            storages.append(device._context.allocate(device, size))
        storages += self._kept
        # Either of these may evaluate a deferred array, perhaps with this very graph, so they come before any binding.
        for slot in self._written:
            storages[slot].mark_written()
        buffers = [storage.buffer for storage in storages]
        if is_guarded:
            return self._relaunch(storages, buffers)
        if self._expects_errors:
            device._error_buffer.expect(self._may_report)
        for issue in self._issuers:
            issue(buffers)
        return True

    def read_results(self, storages: list[Storage]) -> list[memoryview]:
        """The bytes that the block read back, after the replay that filled in `storages`."""
        results = []
        for slot, offset, size in self._read_backs:
            skipped = offset % WORD
            words = memoryview(bytearray(whole_words(skipped + size)))
            self._device._error_buffer.read(storages[slot].buffer, offset - skipped, words, True)
            results.append(words[skipped : skipped + size])
        return results

    def _relaunch(self, storages: list[Storage], buffers: list[Buffer]) -> bool:
        for placeholder, storage in zip(self._placeholders, storages, strict=False):
            placeholder.target = storage
        try:
            return all(issue(buffers) is not False for issue in self._guarded)
        finally:
            self._unbind()

    def _unbind(self) -> None:
        for placeholder in self._placeholders:
            del placeholder.target


def _too_large_to_keep(scratch: list[Storage]) -> list[Storage]:
    """Those that are left once the smallest have filled a graph's allowance."""
    ordered = sorted(scratch, key=lambda storage: storage.size)
    totals = itertools.accumulate(storage.size for storage in ordered)
    return [storage for storage, total in zip(ordered, totals, strict=True) if total > MAX_KEPT_BYTES]


def _issuer(issued: IssuedCommand, slots: dict[Storage, int], driver: Driver) -> _Issuer:
    command, own = issued.command, [slots[storage] for storage in issued.storages]
    if isinstance(command, Dispatch):
        launch, groups, params = command.program.launch, command.groups, command.params
        error_buffer = tuple(command.buffers[len(own) :])
        select = operator.itemgetter(*own) if len(own) > 1 else lambda buffers: tuple([buffers[k] for k in own])
        return lambda buffers: launch(groups, select(buffers) + error_buffer, params)
    size = command.size
    if isinstance(command, Copy):
        source_offset, target_offset = command.source_offset, command.target_offset
        return lambda buffers: driver.copy(buffers[own[0]], source_offset, buffers[own[1]], target_offset, size)
    offset = command.offset
    return lambda buffers: driver.clear(buffers[own[0]], offset, size)


def _guarded_issuers(
    commands: Sequence[IssuedCommand], slots: dict[Storage, int], driver: Driver
) -> Iterator[Callable[[list[Buffer]], object]]:
    for previous, issued in zip([None, *commands], commands, strict=False):
        if not issued.launch:
            yield _issuer(issued, slots, driver)
        elif not (previous and previous.launch is issued.launch):  # a large launch has several dispatches
            assert issued.launch.relaunch
            yield _relauncher(issued.launch.relaunch)


def _relauncher(relaunch: Callable[[], bool | None]) -> Callable[[list[Buffer]], bool]:
    return lambda buffers: bool(relaunch())


class CacheEntry:
    """What a context's `graphs` holds for one kind of call: a way to replay it, once it has been seen to repeat."""

    __slots__ = ("kept", "misses", "patience", "replay")

    def __init__(self, kept: object) -> None:
        self.kept = kept  # the objects whose ids are in the key
        self.replay: Callable[..., object] | None = None
        self.misses, self.patience = 0, 1


def entry_to_capture(device: Device, key: object, kept: object = None) -> CacheEntry | None:
    """Counts a call that no graph served. If it is to be captured, this gives the entry for its graph.

    The second is, and later ones ever more rarely, so that calls whose guards keep failing don't pay for captures.
    """
    graphs = device._context.graphs
    entry = graphs.get(key)
    if entry is None:
        if len(graphs) >= _MAX_GRAPHS:
            for oldest in [*graphs][: _MAX_GRAPHS // 4]:
                graphs.pop(oldest, None)
        graphs[key] = CacheEntry(kept)
        return None
    entry.misses += 1
    if entry.misses < entry.patience:
        return None
    entry.misses, entry.patience = 0, min(2 * entry.patience, _MAX_PATIENCE)
    return entry  # type: ignore[no-any-return]
