"""Command hooks: callbacks on each launch, copy and clear of this thread or task. `record` and `profile` use them."""

from __future__ import annotations

import contextlib
import itertools
import operator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from shoal.backends.interface import Buffer, Command, Copy, Dispatch
from shoal.runtime.device.scoped_settings import Scope, open_values

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

    from shoal.backends.build_result import Build
    from shoal.dsl.arguments import ArrayType, StoredArray
    from shoal.dsl.ir.nodes import Kernel, Memory
    from shoal.runtime.device.api import Device
    from shoal.runtime.device.memory_pool import Storage


class LaunchRequest(NamedTuple):
    """A launch as it was asked for, before lowering: enough to build it for another device."""

    load_kernel: Callable[[], Kernel]  # which may decode it from the disk cache
    group_size: tuple[int, ...] | None
    shape: tuple[int, ...]  # in threads
    storages: dict[Memory, Storage]
    arrays: list[tuple[Memory, ArrayType, tuple[int, ...]]]  # each with its descriptor
    relaunch: Callable[[], bool | None] | None = None  # launches again on the same objects, if their guards still hold

    @property
    def kernel(self) -> Kernel:
        return self.load_kernel()


class IssuedCommand(NamedTuple):
    """A command, with the storages of its buffers in order. A dispatch's error buffer is not among them."""

    command: Command
    storages: tuple[Storage, ...]
    build: Build | None = None
    launch: LaunchRequest | None = None  # the same for all its dispatches

    def written(self) -> tuple[Storage, ...]:
        if not self.build:
            return self.storages[-1:]
        return tuple(itertools.compress(self.storages, self.build.shader.writable))

    def rebound(self) -> IssuedCommand:
        """This, or if any of its storages now has another buffer, the same command on those."""
        command, buffers = self.command, [storage.buffer for storage in self.storages]
        old: Sequence[Buffer]
        if isinstance(command, Dispatch):
            old, command = command.buffers, command._replace(buffers=(*buffers, *command.buffers[len(buffers) :]))
        elif isinstance(command, Copy):
            old, command = (command.source, command.target), command._replace(source=buffers[0], target=buffers[1])
        else:
            old, command = (command.buffer,), command._replace(buffer=buffers[0])
        return self if all(map(operator.is_, old, buffers)) else self._replace(command=command)


class CommandHook:
    """Every callback does nothing by default."""

    is_recording = False  # its commands will be replayed without the host, which therefore can take no part
    is_capturing = False  # they may be replayed, so a kernel is better than an upload
    is_differentiating = False  # it needs every kernel that reads floats to have a derivative
    wants_times = False
    wants_relaunch = False  # in each `LaunchRequest`, which then keeps the launch's arguments alive
    allows_deferral = False  # operators may be fused, and so issue their commands later than their lines

    def check_device(self, device: Device) -> None:
        """Raises if a command on this device is not allowed, before it runs."""

    def check_command(self, issued: IssuedCommand) -> None:
        """Raises if this command must not run."""

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        """Called under the driver's lock. `clock` comes with dispatches, if any hook wants times."""

    def allocated(self, storage: Storage, size: int) -> None:
        """Called for each new array, whether or not the pool had a buffer for it."""

    def stand_in(self, storage: Storage) -> Storage:
        """The storage that a new array is to have in place of this one."""
        return storage

    def involves_host(self, what: str) -> None:
        """Called before data moves to or from the host."""
        if self.is_recording:
            raise ValueError(f"{what} can't be recorded, as a replay never involves the host: do it outside record()")

    def read_back(self, storage: Storage, offset: int, size: int) -> None:
        """Called before a download of these bytes."""
        self.involves_host("a read-back")

    def uploading(self, storage: Storage, offset: int, size: int) -> None:
        """Called before an upload to these bytes."""
        self.involves_host("a host array")

    def substitute(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function to run for a call of this one of the library's."""
        return function

    def deferring(self, device: Device, operands: Iterable[StoredArray]) -> None:
        """Called at the line of an expression whose commands may come later. It raises what they would."""
        self.check_device(device)

    def evaluating(self, computation: object) -> contextlib.AbstractContextManager[None]:
        """Surrounds the commands of a deferred array, which belong to an earlier line."""
        return contextlib.nullcontext()

    def scalar_on_device(self, array: StoredArray, is_spare: bool) -> StoredArray | None:
        """An array with no axes, to stand in for the one element of this array rather than have it read back."""
        return None

    def overriding_gradient(self, what: str) -> None:
        """Called for a `stop_gradient` or `custom_vjp`, of which the commands show nothing."""

    def replaying(self, overrides: Sequence[str]) -> None:
        """Called before a recording's commands, with what overrode their gradient when it was made."""

    def waited(self) -> None:
        """Called when the host waits for a device."""

    def warned(self) -> None:
        """Called when the library warns the user."""

    def discarded(self, array: StoredArray) -> None:
        """Called when the commands that follow are certain to replace all of an array, without reading it."""


HookStack: TypeAlias = tuple[Scope[CommandHook], ...]

# Empty whenever there is no hook, which makes it the quick test on hot paths.
hook_stack: ContextVar[HookStack] = ContextVar("shoal_hooks", default=())


def active_hooks() -> list[CommandHook]:
    return open_values(hook_stack)


def attach(hook: CommandHook) -> Scope[CommandHook]:
    """Adds the hook, until the scope that this returns is ended."""
    return Scope(hook_stack, hook)


@contextlib.contextmanager
def only_hooks(*chosen: CommandHook) -> Iterator[None]:
    """Hides the block's commands from the present hooks."""
    with contextlib.ExitStack() as stack:
        stack.callback(hook_stack.reset, hook_stack.set(()))
        for hook in chosen:
            stack.callback(attach(hook).end)
        yield


@contextlib.contextmanager
def hidden_from_tapes() -> Iterator[None]:
    """For a read-back that loses no gradient, as its result is text or a whole number."""
    with only_hooks(*[hook for hook in active_hooks() if not hook.is_differentiating]):
        yield


def is_recording() -> bool:
    return bool(hook_stack.get()) and any(hook.is_recording for hook in active_hooks())


def is_capturing() -> bool:
    return bool(hook_stack.get()) and any(hook.is_capturing or hook.is_recording for hook in active_hooks())


def is_differentiating() -> bool:
    """Whether a gradient is being taped. An algorithm then takes a path without bit tricks or waits between groups."""
    return bool(hook_stack.get()) and any(hook.is_differentiating for hook in active_hooks())


def note_gradient_override(what: str) -> None:
    for hook in active_hooks() if hook_stack.get() else ():
        hook.overriding_gradient(what)


def note_warning() -> None:
    for hook in active_hooks():
        hook.warned()


def refuse_while_recording(what: str) -> None:
    for hook in active_hooks() if hook_stack.get() else ():
        hook.involves_host(what)


def issue(device: Device, issued: IssuedCommand) -> None:
    """Runs a command and tells the hooks. The caller holds the driver's lock."""
    hooks, driver, command, clock = active_hooks(), device._context.driver, issued.command, None
    for hook in hooks:
        hook.check_device(device)
        hook.check_command(issued)
    if not isinstance(command, Dispatch):
        (driver.copy if len(issued.storages) == 2 else driver.clear)(*command)
    elif any(hook.wants_times for hook in hooks):
        clock = driver.timed(command)
    else:
        command.program.launch(command.groups, command.buffers, command.params)
    for hook in hooks:
        hook.issued(device, issued, clock)
