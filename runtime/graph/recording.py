"""`record`: capturing a block's commands as they run, to replay them without Python, like a CUDA graph."""

from __future__ import annotations

import functools
import operator
import os
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence

from shoal.backends import interface
from shoal.dsl.arguments import StoredArray
from shoal.dsl.scalars import I32, Scalar
from shoal.runtime.array import layout as layouts
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.upcalls import upcalls
from shoal.runtime.device.api import Device
from shoal.runtime.device.context import DeviceContext, flush_all_deferred
from shoal.runtime.device.hooks import active_hooks, attach, hook_stack, issue, refuse_while_recording
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.device.pytorch import graph_break
from shoal.runtime.graph.call_log import CallLog

_FIRST_BATCH, _LARGEST_BATCH = 4, 64  # replays between two read-backs


class Recorder(CallLog):
    """The hook of a `record` block. Beside the commands, it notes what an export or a gradient needs to know."""

    allows_deferral = True

    def __init__(self) -> None:
        super().__init__()
        self._only_device: Device | None = None  # which a deferred array settles before any command does
        self.fresh: set[Storage] = set()  # allocated in the block
        self.discards: dict[int, list[Array]] = {}  # arrays about to be overwritten, by the number of commands so far
        self.gradient_overrides: list[str] = []

    def overriding_gradient(self, what: str) -> None:
        self.gradient_overrides.append(what)

    def replaying(self, overrides: Sequence[str]) -> None:
        self.gradient_overrides += overrides

    def discarded(self, array: StoredArray) -> None:
        assert isinstance(array, Array)
        self.discards.setdefault(len(self.commands), []).append(array)

    def allocated(self, storage: Storage, size: int) -> None:
        self.fresh.add(storage)

    def check_device(self, device: Device) -> None:
        if self._only_device not in (None, device):
            raise ValueError(f"a recording is for one device, and this one has {self._only_device}, not {device}")
        self._only_device = device


class Recording:
    """The launches, copies and fills of a `with record()` block. It keeps their buffers for as long as it lives."""

    def __init__(self) -> None:
        self._recorder = Recorder()
        self._state = "new"
        self._prepared: interface.Recording | None = None
        self._may_report = False
        self._outputs: set[Storage] = set()  # written by the commands
        self._foreign_outputs: set[Storage] = set()  # those of them that another library owns
        self._loops: dict[Hashable, _DeviceLoop | None] = {}  # by the flag
        self._relocations = 0  # the context's, when the commands were last checked
        self._finalizer: weakref.finalize[..., Recording] | None = None

    @property
    def device(self) -> Device | None:
        """The device of its commands, or None if nothing was recorded."""
        return self._recorder.device

    @property
    def launches(self) -> int:
        return sum(issued.build is not None for issued in self._recorder.commands)

    @graph_break
    def replay(self, times: int = 1) -> None:
        """Queues the commands again, that many times, on what the arrays then hold."""
        self._require_complete("replayed")
        if (times := operator.index(times)) < 0:
            raise ValueError(f"times can't be negative, as {times} is")
        device = self._recorder.device
        if device is None or self._prepared is None or not times:
            return
        with device._context.lock:
            self._begin_replay(device)
            if not hook_stack.get():
                self._prepared.replay(times)
                return
            for hook in active_hooks():
                hook.replaying(self._recorder.gradient_overrides)
            for _ in range(times):
                for issued in self._recorder.commands:
                    issue(device, issued)

    @graph_break
    def replay_while(self, flag: Array, limit: int) -> int:
        """Replays until the one-element array `flag` is zero, or `limit` times, and returns how many times.

        The flag is tested before each replay, so one that is zero already means none.
        """
        self._require_complete("replayed")
        refuse_while_recording("replay_while")
        if not isinstance(flag, Array) or flag.size != 1 or not isinstance(flag._layout.element, Scalar):
            raise TypeError(f"the flag is an Array of one number, not {flag!r}")
        if (limit := operator.index(limit)) < 0:
            raise ValueError(f"the limit can't be negative, as {limit} is")
        if self.device not in (None, flag.device):
            raise ValueError(f"the flag is on {flag.device}, but the recording is on {self.device}")
        if limit and not hook_stack.get() and (loop := self._loop_on(flag)):
            return loop.run(limit)
        times = 0
        while times < limit and flag.numpy().any():
            self.replay()
            times += 1
        return times

    def _loop_on(self, flag: Array) -> _DeviceLoop | None:
        """The loop that the device runs on this flag, or None if some command can't be predicated."""
        from shoal.runtime.graph.predication import predicated, update_gate  # here, as it loads the compiler

        key = flag._storage, flag._layout.offset, flag._layout.element
        if key not in self._loops:
            gate = allocate(flag.device, layouts.contiguous(I32, (2,)))
            issuers = predicated(self._recorder.commands, gate)
            test = functools.partial(update_gate[1], gate, flag)
            self._loops[key] = None if issuers is None else _DeviceLoop(gate, [test, *issuers])
        return self._loops[key]

    def export(
        self,
        folder: str | os.PathLike[str],
        inputs: Mapping[str, Array] | None = None,
        outputs: Mapping[str, Array] | None = None,
    ) -> None:
        """Writes an ES module that replays this in a browser. It has to have been made on a `+portable` device.

        The module's `run` takes the named `inputs` and gives the named `outputs`. Whatever else the commands read is
        saved as it is now. An earlier export in the folder is replaced, and other files are left alone.
        """
        self._require_complete("exported")
        upcalls.export(self._recorder, folder, inputs, outputs)

    def _begin_replay(self, device: Device) -> None:
        """What has to come before the commands, each time. The caller holds the driver's lock."""
        context = device._context
        for storage in self._outputs if context.deferred else self._foreign_outputs:
            storage.mark_written()
        if self._relocations != context.relocations:
            self._prepare(context)
        device._error_buffer.expect(self._may_report)

    def _require_complete(self, action: str) -> None:
        if self._state != "complete":
            reason = "its block raised an error" if self._state == "failed" else "its `with` block hasn't ended"
            raise ValueError(f"this recording can't be {action}: {reason}")

    def __enter__(self) -> Recording:
        if self._state != "new":
            raise ValueError("a recording is made once: call record() again for another")
        flush_all_deferred()
        self._state = "open"
        self._scope = attach(self._recorder)
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self._state = "failed"
        try:
            if not error:
                flush_all_deferred()
        finally:
            self._scope.end()
        device, commands = self._recorder.device, self._recorder.commands
        if error:
            commands.clear()
            self._recorder.discards.clear()
        self._recorder.fresh &= self._recorder.storages()
        if error:
            return
        if device:
            self._may_report = self._recorder.may_report()
            self._outputs = self._recorder.written()
            self._foreign_outputs = {storage for storage in self._outputs if storage.is_foreign}
            with device._context.lock:
                self._prepare(device._context)
        self._state = "complete"

    def _prepare(self, context: DeviceContext) -> None:
        """Has the driver record the commands, anew if an array has moved to another buffer since it last did."""
        commands = self._recorder.commands
        current = [issued.rebound() for issued in commands]
        if self._prepared is None or any(new is not old for new, old in zip(current, commands, strict=True)):
            context.release_deferred()
            prepared = context.driver.record([issued.command for issued in current])
            if self._finalizer:
                self._finalizer()
            commands[:], self._prepared = current, prepared
            self._finalizer = weakref.finalize(self, context.deferred_releases.append, prepared)
            self._finalizer.atexit = False
        self._relocations = context.relocations

    def __repr__(self) -> str:
        return f"<Recording of {self.launches} launches on {self.device or 'no device'}>"


class _DeviceLoop:
    """One iteration of a `replay_while`, as a recording: a test of the flag, and the predicated commands."""

    def __init__(self, gate: Array, issuers: list[Callable[[], None]]) -> None:
        self._gate, self._issuers = gate, issuers
        self._iteration: Recording | None = None

    def run(self, limit: int) -> int:
        """Queues batches of iterations, until the gate's count shows that the device has skipped some."""
        done, batch = 0, _FIRST_BATCH
        while done < limit:
            wanted = min(batch, limit - done)
            upcalls.assign(self._gate, 0)
            self._queue(wanted)
            _, ran = self._gate.numpy().tolist()
            done, batch = done + ran, min(2 * batch, _LARGEST_BATCH)
            if ran < wanted:
                break
        return done

    def _queue(self, count: int) -> None:
        if self._iteration is None:
            with Recording() as iteration:
                for issuer in self._issuers:
                    issuer()
            self._iteration, count = iteration, count - 1
        self._iteration.replay(count)


def record() -> Recording:
    """`with record() as step:` runs and records this thread's launches, and `step.replay()` repeats them.

    Scalars and captures are frozen, and array contents are live. A read-back or a host array raises `ValueError`.
    """
    return Recording()
