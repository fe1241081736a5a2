"""Planning devices, on which the library chooses and builds its kernels as for a browser, without running them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from shoal.backends.interface import BlobCache, Groups, Shader
from shoal.backends.sim.driver import SimDriver
from shoal.backends.sim.storage import SimBuffer
from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.target import Target
from shoal.runtime.array.arrays import Array, _wrap
from shoal.runtime.device.api import Device
from shoal.runtime.device.context import DeviceContext
from shoal.runtime.device.hooks import is_recording, only_hooks
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.graph.command_graph import CommandGraph


class _Program:
    def launch(self, groups: Groups, buffers: Sequence[SimBuffer], params: bytes) -> None:
        if not is_recording():
            raise UnsupportedError("a planning device runs no kernels")


class _Driver(SimDriver):
    """It skips whatever is being captured, but has memory, for the constant tables that the library uploads."""

    def copy(self, source: SimBuffer, source_offset: int, target: SimBuffer, target_offset: int, size: int) -> None:
        if not is_recording():
            super().copy(source, source_offset, target, target_offset, size)

    def clear(self, buffer: SimBuffer, offset: int, size: int) -> None:
        if not is_recording():
            super().clear(buffer, offset, size)

    def compile(self, shader: Shader, cache: BlobCache | None = None) -> _Program:  # type: ignore[override]
        return _Program()


class Capture(CommandGraph):
    allows_deferral = True

    def __init__(self) -> None:
        super().__init__()
        self.fresh: set[Storage] = set()

    def allocated(self, storage: Storage, size: int) -> None:
        self.fresh.add(storage)


class Planner:
    """A planning device. `recorded` gives the recording's storage for each of its own that stands for one."""

    def __init__(self, target: Target) -> None:
        self.device = Device("sim", "browser", "browser", DeviceContext(_Driver(target, sanitize=False)), target)
        self.device._error_buffer.buffer()  # now, so that clearing it isn't skipped: a table's download reads it
        self.recorded: dict[Storage, Storage] = {}
        self._stand_ins: dict[Storage, Storage] = {}

    def stand_in(self, array: Array) -> Array:
        """An array like the recording's, but without contents."""
        if (storage := array._storage) not in self._stand_ins:
            own = self._stand_ins[storage] = Storage(self.device, SimBuffer(0, tracked=False), storage.size, [])
            self.recorded[own] = storage
        return _wrap(self._stand_ins[storage], array._layout)

    @contextlib.contextmanager
    def capture(self) -> Iterator[Capture]:
        graph, context = Capture(), self.device._context
        with self.device, only_hooks(graph), context.lock:
            yield graph
            context.deferred.flush()
