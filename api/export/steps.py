"""A recording as a list of steps, each with the bytes that it reads and writes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shoal.backends.interface import Clear, Copy
from shoal.backends.lower.queries import accesses, writes
from shoal.dsl.arguments import ArrayType
from shoal.dsl.scalars import U8
from shoal.dsl.target import Target
from shoal.runtime.array import layout as layouts
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import Layout
from shoal.runtime.device.hooks import IssuedCommand
from shoal.runtime.device.memory_pool import Storage


class Region(NamedTuple):
    storage: Storage
    layout: Layout


@dataclass(frozen=True)
class Step:
    """A copy, a clear, or a launch with all its dispatches. A launch may write only part of what it `writes`."""

    issued: Sequence[IssuedCommand]
    reads: list[Region]
    writes: list[Region]
    discards: Sequence[Region] = ()  # whose contents stop mattering just before it
    planned_for: Target | None = None  # if it was built for a browser already


def steps_of(commands: Sequence[IssuedCommand], discards: Mapping[int, Sequence[Array]]) -> Iterator[Step]:
    position = 0
    while position < len(commands):
        first = commands[position]
        command, storages = first.command, first.storages
        if isinstance(command, Copy):
            source = _span(storages[0], command.source_offset, command.size)
            step = Step([first], [source], [_span(storages[1], command.target_offset, command.size)])
        elif isinstance(command, Clear):
            step = Step([first], [], [_span(storages[0], command.offset, command.size)])
        else:
            step = _launch_step(commands, position)
        yield replace(step, discards=[Region(array._storage, array._layout) for array in discards.get(position, ())])
        position += len(step.issued)


def _launch_step(commands: Sequence[IssuedCommand], position: int) -> Step:
    launch, built = commands[position].launch, commands[position].build
    assert launch and built
    found = accesses(launch.kernel.body)
    read = {access.memory for access in found if access.kind not in ("store", "atomic_store")}
    written = {access.memory for access in found if writes(access)}
    regions = [(memory, Region(launch.storages[memory], _layout(kind, words))) for memory, kind, words in launch.arrays]
    return Step(
        commands[position : position + len(built.dispatches(launch.shape))],
        [region for memory, region in regions if memory in read],
        [region for memory, region in regions if memory in written],
    )


def _span(storage: Storage, offset: int, size: int) -> Region:
    return Region(storage, layouts.contiguous(U8, (size,), offset))


def _layout(kind: ArrayType, words: tuple[int, ...]) -> Layout:
    shape, strides = words[1 : 1 + kind.ndim], words[1 + kind.ndim :]
    return layouts.strided(kind.element, shape, tuple(stride * kind.unit for stride in strides), words[0] * kind.unit)
