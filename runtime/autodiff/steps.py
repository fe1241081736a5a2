"""What a tape records. It names storages by `Cell`, so that it keeps none alive unless it needs the contents."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from shoal.dsl.ir.nodes import Memory
from shoal.dsl.scalars import I32, U32
from shoal.runtime.array.arrays import Array, view_of
from shoal.runtime.array.layout import Layout, contiguous
from shoal.runtime.array.transfers import WORD, copy_words
from shoal.runtime.autodiff.regions import Region
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import IssuedCommand, hidden_from_tapes, issue
from shoal.runtime.device.memory_pool import Storage


class Cell:
    """One storage, through all its versions. `active` is as of the latest. No array reaches past `used` bytes."""

    __slots__ = ("active", "device", "size", "used")

    def __init__(self, storage: Storage, used: int | None = None) -> None:
        self.device: Device = storage.device
        self.size = storage.size
        self.used = storage.size & -WORD if used is None else used
        self.active: tuple[Region, ...] = ()

    def allocate(self) -> Storage:
        return self.device._allocate(self.size)


class Version:
    """A storage's contents between two writes.

    `producer` is the position of the step that can compute it again, if one can. `kept` has the contents, if the tape
    keeps them: the storage itself until that is written, and then a copy. A blank version was never written.
    """

    __slots__ = ("cell", "is_blank", "kept", "producer")

    def __init__(self, cell: Cell, producer: int | None = None, is_blank: bool = False) -> None:
        self.cell = cell
        self.producer = producer
        self.is_blank = is_blank
        self.kept: Storage | None = None


class Place(NamedTuple):
    """An array on the tape."""

    version: Version
    layout: Layout


class Adjoints(Protocol):
    """What the backward pass offers the reverse of a step."""

    shadows: dict[Cell, Storage]

    def contents(self, version: Version) -> Storage:
        """One of the versions that the step `needs`, to be read only."""

    def shadow(self, cell: Cell) -> Storage:
        """The cell's shadow, which starts as zeros."""

    def add(self, cell: Cell, layout: Layout, adjoint: Array, is_spare: bool = False) -> None:
        """Adds to a view of the cell's shadow. An adjoint that `is_spare` is nobody else's, so it can become that."""


class Step:
    """One launch, copy, clear or upload, or the backward pass of a rule.

    `reverse` is None if nothing active is written. It is called only if one of `outputs` has an adjoint. The cells in
    `activated` had nothing active before this step, so their shadows end with it.
    """

    __slots__ = ("activated", "commands", "needs", "outputs", "reads", "reverse", "writes")

    def __init__(self) -> None:
        self.commands: list[tuple[IssuedCommand, Sequence[Cell]]] = []  # to run it again; without their storages
        self.reads: list[Version] = []  # with the earlier versions of what it writes only in part
        self.writes: list[Version] = []
        self.reverse: Callable[[Adjoints], None] | None = None
        self.needs: Sequence[Version] = ()
        self.outputs: Sequence[Cell] = ()
        self.activated: list[Cell] = []

    def remember(self, issued: IssuedCommand, cells: Sequence[Cell]) -> None:
        launch = issued.launch and issued.launch._replace(storages={}, relaunch=None)
        self.commands.append((issued._replace(storages=(), launch=launch), cells))

    def replay(self, storages: Mapping[Cell, Storage]) -> None:
        for issued, cells in self.commands:
            device, bound = cells[0].device, tuple(storages[cell] for cell in cells)
            launch, build = issued.launch, issued.build
            if launch and build:
                named: dict[Memory, Storage] = dict(zip(build.buffers, bound, strict=True))
                launch = launch._replace(storages=named, arrays=[array for array in launch.arrays if array[0] in named])
            with device._context.lock:
                device._error_buffer.expect(bool(build and build.reports))
                issue(device, issued._replace(storages=bound, launch=launch).rebound())


def copy_of(storage: Storage) -> Storage:
    copy = storage.device._allocate(storage.size)
    if storage.device._target.has("slow_copies") and storage.size // WORD <= I32.highest:
        words = contiguous(U32, (storage.size // WORD,))
        with hidden_from_tapes():  # so that an assignment may move bits with a kernel
            view_of(copy, words)[...] = view_of(storage, words)
    else:
        copy_words(storage, 0, copy, 0, storage.size & -WORD)
    return copy
