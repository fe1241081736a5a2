"""The library calls behind a graph's commands, so that an export can plan them again for a browser's GPU."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import IssuedCommand, is_differentiating
from shoal.runtime.graph.command_graph import CommandGraph
from shoal.runtime.graph.snapshots import NoSnapshotError, snapshot


@dataclass(frozen=True)
class LoggedCall:
    """One library call, with enough to make it again."""

    function: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]  # a snapshot, from before the call
    operands: list[Array]  # those in the arguments
    results: list[Array]
    commands: range  # the positions of all that were issued meanwhile
    earlier: frozenset[int]  # those among them that evaluate deferred arrays of earlier lines
    inner: list[LoggedCall]  # the calls that it made


def snapshot_with_arrays(value: object) -> tuple[Any, list[Array]]:
    """A snapshot of the value, and its arrays."""
    arrays: list[Array] = []

    def note(array: Array) -> Array:
        if not array.device._target.is_portable:  # so it can't be exported
            raise NoSnapshotError
        arrays.append(array)
        return array

    return snapshot(value, note), arrays


class CallLog(CommandGraph):
    """A graph that also keeps, on a portable device, each call whose commands are all that it does to its arrays."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[LoggedCall] = []
        self._evaluations: list[tuple[object, range]] = []  # a computation, and its commands
        self._threads: set[int] = set()

    @property
    def calls(self) -> list[LoggedCall]:
        """The outermost. There are none if several threads took part, as their commands may be interleaved."""
        return self._calls if len(self._threads) == 1 else []

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        self._threads.add(threading.get_ident())
        super().issued(device, issued, clock)

    @contextlib.contextmanager
    def evaluating(self, computation: object) -> Iterator[None]:
        first, calls = len(self.commands), len(self._calls)
        yield
        del self._calls[calls:]
        self._evaluations.append((computation, range(first, len(self.commands))))

    def substitute(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if is_differentiating() else functools.partial(self._log, function)

    def _log(self, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        try:
            arguments, operands = snapshot_with_arrays((args, named))
        except NoSnapshotError:
            operands = []
        if not operands:
            return function(*args, **named)
        first, calls, evaluations = len(self.commands), len(self._calls), len(self._evaluations)
        pending = [storage.computation for storage in operands[0].device._context.deferred.storages()]
        needed = {array._storage.computation for array in operands} - {None}
        returned = function(*args, **named)
        try:
            results = snapshot_with_arrays(returned)[1]
        except NoSnapshotError:
            return returned
        evaluated = {each: commands for each, commands in self._evaluations[evaluations:] if each in pending}
        is_complete = needed <= evaluated.keys() and not any(array._storage.computation for array in results)
        commands, earlier = range(first, len(self.commands)), frozenset().union(*evaluated.values())
        if is_complete and len(commands) > len(earlier):
            self._calls[calls:] = [
                LoggedCall(function, arguments, operands, results, commands, earlier, self._calls[calls:])
            ]
        return returned
