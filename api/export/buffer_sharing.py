"""Lets temporaries whose live ranges don't overlap share a buffer. It is greedy by size: the largest choose first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

Command: TypeAlias = dict[str, Any]  # as the manifest has it

_BUFFER_FIELDS = ("buffer", "source", "target")  # of clears and copies; a dispatch has a list, "buffers"


def with_shared_buffers(commands: Sequence[Command], temporaries: Mapping[int, int]) -> list[Command]:
    """`temporaries` has the size of each buffer, by its number, whose contents matter only between these commands."""
    live_ranges: dict[int, range] = {}
    for position, command in enumerate(commands):
        for number in filter(temporaries.__contains__, _buffers_of(command)):
            live_ranges[number] = range(live_ranges[number].start if number in live_ranges else position, position + 1)
    busy: dict[int, set[int]] = {}  # for each buffer that stays: the commands during which it is taken
    moves: dict[int, int] = {}
    for number in sorted(live_ranges, key=temporaries.__getitem__, reverse=True):
        # Each that stays is at least as large, as it came earlier.
        moves[number] = next((other for other in reversed(busy) if busy[other].isdisjoint(live_ranges[number])), number)
        busy.setdefault(moves[number], set()).update(live_ranges[number])
    return [_renumbered(command, moves) for command in commands]


def _buffers_of(command: Command) -> list[int]:
    return [*command.get("buffers", ()), *(command[field] for field in _BUFFER_FIELDS if field in command)]


def _renumbered(command: Command, moves: Mapping[int, int]) -> Command:
    if "buffers" in command:
        return command | {"buffers": [moves.get(number, number) for number in command["buffers"]]}
    return command | {field: moves.get(command[field], command[field]) for field in _BUFFER_FIELDS if field in command}
