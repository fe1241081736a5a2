"""Command graphs: the launches, copies and fills of a block of code, captured as it runs, to be issued again.

`record` replays a graph on the arrays that it was captured on. The library's calls and the operators bind other arrays
to theirs; and to those that they capture on placeholders, other functions and numbers too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from shoal.backends.interface import Buffer, Clear, Copy, Dispatch
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import CommandHook, IssuedCommand
from shoal.runtime.device.memory_pool import Storage

_MAX_GRAPHS = 1024
_MAX_PATIENCE = 256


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
