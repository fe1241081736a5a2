"""The tape: a command hook that records what the backward pass needs.

It is cut into *segments*. A version that an adjoint needs is kept only until its segment ends, and is recomputed in the
backward pass from *checkpoints*: the versions that a segment reads from earlier ones. A segment ends when it keeps as
much as all checkpoints together, so n steps take memory of the order of the square root of n, without n being known.
The first segment is kept whole, which spares a short function both checkpoints and recomputation.

Operators fuse as they do elsewhere, and the fused kernel has one adjoint. The tape knows nothing of a deferred array
until it is evaluated, so it has that done before it answers for an array, and before any change that is no command.
"""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from shoal.backends.adjoint.activity import NotDifferentiableError, refuse
from shoal.backends.interface import Clear, Copy, Dispatch
from shoal.dsl.arguments import StoredArray
from shoal.dsl.diagnostics import NOWHERE
from shoal.dsl.ir.nodes import Memory
from shoal.runtime.array.arrays import Array, view_of
from shoal.runtime.array.layout import strided
from shoal.runtime.array.transfers import clear, whole_words
from shoal.runtime.autodiff import other_threads
from shoal.runtime.autodiff.callers import callers_line
from shoal.runtime.autodiff.excerpts import Excerpts
from shoal.runtime.autodiff.generated import dispatches_of
from shoal.runtime.autodiff.launches import LaunchAdjoint, adjoint_of, footprint, is_repeatable
from shoal.runtime.autodiff.regions import Region, byte_range, joined, regions_of, without
from shoal.runtime.autodiff.scalars import device_scalar
from shoal.runtime.autodiff.steps import Adjoints, Cell, Place, Step, Version, copy_of
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import CommandHook, IssuedCommand, LaunchRequest, active_hooks, attach, only_hooks
from shoal.runtime.device.memory_pool import Storage

MIN_SEGMENT = 32  # versions kept

# Takes the residuals and the outputs' adjoints, and gives what broadcasts to the inputs' adjoints, or None for zero.
# Those are new arrays, or views of what it was given.
Pullback = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array | None]]


def current_tape() -> Tape | None:
    return next((hook for hook in active_hooks() if isinstance(hook, Tape)), None)


class Tape(CommandHook):
    """`rules` gives the differentiable function to call in place of one of the library's."""

    def __init__(self, rules: Mapping[Callable[..., Any], Callable[..., Any]]) -> None:
        self.steps: list[Step] = []
        self.segments = [0]  # the position of each one's first step
        self.is_differentiating = True  # or else paused
        self._rules = rules
        self._latest: weakref.WeakKeyDictionary[Storage, Version] = weakref.WeakKeyDictionary()
        self._excerpts = Excerpts()
        self._recent: list[Version] = []  # kept until the segment ends
        self._recent_bytes = self._checkpoint_bytes = 0
        self._is_busy = False  # with commands of its own
        self._open: tuple[Step, int] | None = None  # a launch, and how many of its dispatches are still to come
        self._after_launch: Callable[[], None] | None = None
        self._devices: set[Device] = set()  # which may have deferred work for it

    # What `grad` and the rules ask of it

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        scope, thread = attach(self), threading.get_ident()
        other_threads.taping_threads.add(thread)
        try:
            yield
            self._flush_deferred()
        finally:
            scope.end()
            other_threads.taping_threads.discard(thread)
            for storage in list(self._latest):
                other_threads.unwatch(storage)

    def watch(self, array: Array) -> Place:
        """Makes an array active: an argument, or the result of a rule."""
        place = self.place(array)
        self._activate(array._storage, regions_of(array._array_type, array._descriptor))
        return place

    def place(self, array: Array) -> Place:
        _evaluate(array._storage)
        return Place(self._version(array._storage), array._layout)

    def is_active(self, array: StoredArray) -> bool:
        _evaluate(array._storage)
        version = self._latest.get(array._storage)
        if version is None or not version.cell.active:
            return False
        return self._overlaps(version.cell, regions_of(array._array_type, array._descriptor), "an array")

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """What the block computes is constant, whatever it reads. It is still recorded, to be recomputed."""
        self._flush_deferred()
        outer, self.is_differentiating = self.is_differentiating, False
        try:
            yield
        finally:
            self.is_differentiating = outer

    def add_rule(
        self, inputs: Sequence[Array], outputs: Sequence[Array], residuals: Sequence[Array], pullback: Pullback
    ) -> None:
        """Makes new constant arrays a function of `inputs`, no two of whose elements may share an address."""
        self._flush_deferred()
        step = Step()
        sources = [self.place(array) if self.is_active(array) else None for array in inputs]
        saved = [self.place(array) for array in residuals]
        step.needs = [place.version for place in saved]
        for array, place in zip(residuals, saved, strict=True):
            self._keep(place.version, array._storage)
        step.outputs = step.activated = list({self.place(array).version.cell: None for array in outputs})
        results = [(self.watch(array).version.cell, array._layout) for array in outputs]
        targets = [place and (place.version.cell, place.layout) for place in sources]

        def reverse(adjoints: Adjoints) -> None:
            given = [view_of(adjoints.contents(version), layout) for version, layout in saved]
            incoming = [view_of(adjoints.shadow(cell), layout) for cell, layout in results]
            found = pullback(given, incoming)
            owners = Counter(array._storage for array in (*given, *incoming, *found) if array is not None)
            for target, adjoint in zip(targets, found, strict=True):
                if target and adjoint is not None:
                    adjoints.add(*target, adjoint, is_spare=owners[adjoint._storage] == 1)

        step.reverse = reverse
        self._append(step)

    def detach_from_arrays(self) -> None:
        """Copies what is kept in the user's own arrays, which may change before the backward pass."""
        for storage, version in list(self._latest.items()):
            if version.kept is storage:
                version.kept = copy_of(storage)
        self._excerpts.detach_from_arrays()

    def close(self) -> None:
        self._excerpts.clear()
        self._latest.clear()
        self._recent.clear()

    # The hook's callbacks

    @property
    def allows_deferral(self) -> bool:  # type: ignore[override]
        return self.is_differentiating and not self._is_busy

    def deferring(self, device: Device, operands: Iterable[StoredArray]) -> None:
        self._devices.add(device)
        for operand in operands:
            self.is_active(operand)  # a view of a float's bits is refused now, at its own line

    def evaluating(self, computation: object) -> contextlib.AbstractContextManager[None]:
        assert self.allows_deferral and not self._open, "the tape would miss the commands of a deferred array"
        return contextlib.nullcontext()

    def substitute(self, function: Callable[..., Any]) -> Callable[..., Any]:
        rule = self._rules.get(function) if self.is_differentiating else None
        return functools.partial(rule, self, function) if rule else function

    def scalar_on_device(self, array: StoredArray, is_spare: bool) -> Array | None:
        assert isinstance(array, Array)
        if not (self.is_differentiating and self.is_active(array)):
            return None
        element = view_of(array._storage, array._layout).reshape(())
        return device_scalar(element if is_spare and not element._layout.offset else element.copy())

    def replaying(self, overrides: Sequence[str]) -> None:
        self._flush_deferred()
        if overrides and self.is_differentiating:
            refuse(f"the replay of a recording that holds {overrides[0]}", callers_line(), "run its code instead")

    def allocated(self, storage: Storage, size: int) -> None:
        if not self._is_busy:
            self._latest[storage] = Version(Cell(storage, whole_words(size)), is_blank=True)

    def read_back(self, storage: Storage, offset: int, size: int) -> None:
        _evaluate(storage)
        version, wanted = self._latest.get(storage), byte_range(offset, size)
        if version and self.is_differentiating and not self._is_busy and any(map(wanted.overlaps, version.cell.active)):
            refuse(
                "a value that leaves the device: the host's arithmetic on it would be lost to the gradient",
                callers_line(),
                "keep it in an Array, not a NumPy array or a float; to look at it, read back stop_gradient(value)",
            )

    def uploading(self, storage: Storage, offset: int, size: int) -> None:
        if not self._is_busy:
            self._flush_deferred()
            step = Step()
            with self._own_commands():
                self._overwrite(step, storage, offset, size)
            self._write(step, storage, is_repeatable=False)
            self._append(step)

    def check_command(self, issued: IssuedCommand) -> None:
        if self._is_busy or self._open:
            return
        step, command, count = Step(), issued.command, 1
        try:
            with self._own_commands():
                if isinstance(command, Dispatch):
                    assert issued.launch and issued.build
                    repeats = is_repeatable(issued.launch.kernel) or not self.is_differentiating
                    count = len(dispatches_of(issued.build, issued.launch.shape))
                    self._differentiate_launch(step, issued, issued.launch, command)
                    for memory, storage in zip(issued.build.buffers, issued.storages, strict=True):
                        if storage in self._excerpts and storage in issued.written():
                            self._excerpts.before_write(storage, footprint(issued, memory, is_write=True))
                else:
                    repeats = True
                    self._differentiate_transfer(step, issued.storages, command)
                self._advance(step, issued, repeats)
        except NotDifferentiableError as error:
            if error.is_located:
                raise
            problem, _, hint = str(error).rpartition("\n")
            raise NotDifferentiableError(f"{problem}\n{callers_line().show()}\n{hint}") from None
        self._open = step, count

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        if self._is_busy or not self._open:
            return
        step, count = self._open
        step.remember(issued, [self._latest[storage].cell for storage in issued.storages])
        self._open = (step, count - 1) if count > 1 else None
        if self._open:
            return
        self._append(step)
        if self._after_launch:
            action, self._after_launch = self._after_launch, None
            with self._own_commands():
                action()

    def _flush_deferred(self) -> None:
        for device in list(self._devices):
            with device._context.lock:
                device._context.deferred.flush()

    # Activity

    def _overlaps(self, cell: Cell, regions: Sequence[Region], name: str) -> bool:
        found = False
        for region in regions:
            for active in filter(region.overlaps, cell.active):
                if active.scalar is not region.scalar:
                    refuse(f"{name}, which views the bits of {active.scalar} as {region.scalar}", callers_line())
                found = True
        return found

    def _activate(self, storage: Storage, regions: Sequence[Region]) -> None:
        cell = self._version(storage).cell
        other_threads.watch(storage)
        cell.active = joined(cell.active, [region for region in regions if region.scalar.is_float])

    def _differentiate_launch(
        self, step: Step, issued: IssuedCommand, launch: LaunchRequest, dispatch: Dispatch
    ) -> None:
        assert issued.build
        storages = dict(zip(issued.build.buffers, issued.storages, strict=True))
        versions = {memory: self._version(storage, renew=True) for memory, storage in storages.items()}
        if not any(version.cell.active for version in versions.values()):
            return
        if not self.is_differentiating:
            self._require_constant(issued.written())
            return
        regions: dict[Memory, list[Region]] = {memory: [] for memory in versions}
        for memory, array_type, descriptor in launch.arrays:
            regions.get(memory, []).extend(regions_of(array_type, descriptor))
        inputs = frozenset(m for m in versions if self._overlaps(versions[m].cell, regions[m], f"'{m.name}'"))
        if not inputs:
            return
        kernels = adjoint_of(launch.kernel, inputs, issued.storages[0].device, launch.group_size)
        derivative = kernels.derivative
        if not derivative.outputs:
            return
        if any(storages[memory].is_shared for memory in derivative.outputs):
            _refuse_foreign()
        step.reverse = reverse = LaunchAdjoint(kernels, launch.shape, issued.build, dispatch.params, versions)
        step.outputs = [versions[memory].cell for memory in derivative.outputs]
        step.activated = [cell for cell in step.outputs if not cell.active]
        for memory, version in reverse.needs.items():
            storage, excerpt = storages[memory], None
            if version.kept is None and self._excerpts.may_serve(storage, math.prod(launch.shape)):
                excerpt = self._excerpts.take(version.cell, storage, footprint(issued, memory, is_write=False))
            if excerpt:
                reverse.needs[memory] = excerpt
            else:
                self._keep(version, storage)
        step.needs = list(reverse.needs.values())
        for memory in derivative.outputs:
            self._activate(storages[memory], regions[memory])
        if derivative.replaces_launch:
            changed = issued.written()
            before = {m: copy_of(s) for m, s in storages.items() if s in changed and not versions[m].is_blank}
            self._after_launch = functools.partial(reverse.run_in_place, storages, before)

    def _differentiate_transfer(self, step: Step, storages: Sequence[Storage], command: Copy | Clear) -> None:
        offset = command.target_offset if isinstance(command, Copy) else command.offset
        source, target = self._version(storages[0], renew=True).cell, self._version(storages[-1]).cell
        moved: list[Region] = []
        if isinstance(command, Copy) and self.is_differentiating:
            start = command.source_offset
            moved = [part for region in source.active if (part := region.clipped(start, start + command.size))]
        was_active = bool(target.active)
        self._overwrite(step, storages[-1], offset, command.size)
        if not moved:
            return
        if storages[-1].is_shared:
            _refuse_foreign()
        assert isinstance(command, Copy)
        distance = offset - command.source_offset
        self._activate(storages[-1], [region.shifted(distance) for region in moved])
        step.outputs, step.activated = [target], [] if was_active else [target]
        step.reverse = functools.partial(
            _reverse_copy, source, target, moved, distance, was_active, offset, command.size
        )

    def _overwrite(self, step: Step, storage: Storage, offset: int, size: int) -> None:
        """Replaces bytes with constants, so what they held before gets none of their adjoint."""
        cell = self._version(storage).cell
        if storage in self._excerpts:
            self._excerpts.before_write(storage, range(offset, offset + size))
        if any(map(byte_range(offset, size).overlaps, cell.active)):
            if not self.is_differentiating:
                self._require_constant([storage])
            cell.active = without(cell.active, offset, offset + size)
            step.outputs = [cell]
            step.reverse = lambda adjoints: clear(adjoints.shadows[cell], offset, size)

    def _require_constant(self, written: Sequence[Storage]) -> None:
        if any(self._version(storage).cell.active for storage in written):
            refuse("a write that has no gradient, to an array that has one", callers_line(), "write to a new array")

    # Versions

    def _version(self, storage: Storage, renew: bool = False) -> Version:
        """Another library may write to a shared storage at any time, so each command can `renew` its version."""
        version = self._latest.get(storage)
        if version is None or (renew and storage.is_shared):
            version = self._latest[storage] = Version(version.cell if version else Cell(storage))
        return version

    def _advance(self, step: Step, issued: IssuedCommand, repeats: bool) -> None:
        """Notes what the command reads, and starts new versions of what it writes."""
        start, command = self.segments[-1], issued.command
        replaced = None
        if isinstance(command, Clear) and command.size >= issued.storages[0].size:
            replaced = issued.storages[0]
        for storage in issued.storages if repeats else ():
            version = self._version(storage)
            if not version.is_blank and storage is not replaced:
                step.reads.append(version)
                if start and (version.producer is None or version.producer < start):
                    self._keep(version, storage)
        for storage in issued.written():
            self._write(step, storage, repeats)

    def _write(self, step: Step, storage: Storage, is_repeatable: bool) -> None:
        old = self._version(storage)
        if old.kept is storage:
            with self._own_commands():
                old.kept = copy_of(storage)
        new = self._latest[storage] = Version(old.cell, len(self.steps) if is_repeatable else None)
        step.writes.append(new)

    def _keep(self, version: Version, storage: Storage) -> None:
        if version.kept is not None:
            return
        version.kept = storage
        if storage.is_shared:
            with self._own_commands():
                version.kept = copy_of(storage)
        if version.producer is None or version.producer < self.segments[-1]:
            self._checkpoint_bytes += storage.size
        else:
            self._recent.append(version)
            self._recent_bytes += storage.size

    def _append(self, step: Step) -> None:
        self.steps.append(step)
        if len(self._recent) < MIN_SEGMENT or self._recent_bytes < self._checkpoint_bytes:
            return
        if len(self.segments) == 1:
            self._checkpoint_bytes += self._recent_bytes
        else:
            for version in self._recent:
                version.kept = None
        self._recent, self._recent_bytes = [], 0
        self.segments.append(len(self.steps))

    @contextlib.contextmanager
    def _own_commands(self) -> Iterator[None]:
        """A recording that was begun on this tape must not hear of them, or its replays would spoil the copies."""
        hooks = active_hooks()
        inner = [hook for hook in hooks[hooks.index(self) + 1 :] if hook.is_recording]
        outer, self._is_busy = self._is_busy, True
        try:
            if inner:
                with only_hooks(*[hook for hook in hooks if hook not in inner]):
                    yield
            else:
                yield
        finally:
            self._is_busy = outer


def _evaluate(storage: Storage) -> None:
    with storage.device._context.lock:  # another thread may be in the middle of it
        storage.evaluate()


def _refuse_foreign() -> NoReturn:
    refuse(
        "a write to a NumPy array, or to memory that another library shares: its later uses are out of sight",
        NOWHERE,
        "write to an Array, such as shoal.zeros(shape)",
    )


def _reverse_copy(
    source: Cell,
    target: Cell,
    moved: Sequence[Region],
    distance: int,
    was_active: bool,
    offset: int,
    size: int,
    adjoints: Adjoints,
) -> None:
    shadow = adjoints.shadows[target]
    for region in moved:
        own, other = (strided(region.scalar, (region.length,), (region.period,), region.low + k) for k in (0, distance))
        adjoints.add(source, own, view_of(shadow, other))
        if len(moved) > 1:  # regions may overlap
            view_of(shadow, other).fill(0)
    if was_active:
        clear(shadow, offset, size)
