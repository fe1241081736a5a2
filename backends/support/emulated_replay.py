"""Replay for APIs whose command buffers can't be reused."""

from collections.abc import Callable, Sequence
from typing import Any

from shoal.backends.interface import Command, Copy, Dispatch, Driver


class EmulatedReplay:
    """A recording that makes each call again."""

    def __init__(self, driver: Driver, commands: Sequence[Command]) -> None:
        self._calls: list[tuple[Callable[..., None], tuple[Any, ...]]] = [
            (command.program.launch, (command.groups, tuple(command.buffers), command.params))
            if isinstance(command, Dispatch)
            else (driver.copy if isinstance(command, Copy) else driver.clear, tuple(command))
            for command in commands
        ]

    def replay(self, times: int) -> None:
        for _ in range(times):
            for call, arguments in self._calls:
                call(*arguments)

    def release(self) -> None:
        self._calls = []
