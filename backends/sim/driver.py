"""The simulator as a device. Commands run at once, but their errors wait for a read-back, as a real device's do."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from shoal.backends.interface import BlobCache, Command, Dispatch, Driver, Part, Shader, Sharing
from shoal.backends.sim.program import SimProgram
from shoal.backends.sim.sharing import HostSharing
from shoal.backends.sim.storage import SimBuffer
from shoal.backends.support.emulated_replay import EmulatedReplay
from shoal.dsl.diagnostics import DeviceError, ShoalError
from shoal.dsl.target import FEATURES, Limits, Target

DEFAULT_TARGET = Target(
    language="ir",
    kind="sim",
    features=FEATURES - {"matrix"},
    traits=frozenset(
        {"narrow_storage", "atomic_f32_add", "shared_atomic_f32_add", "shared_atomic_i64", "loose_uniformity"}
    ),
    limits=Limits(
        max_array_bytes=2 << 30,
        max_buffers=64,
        max_group_size=1024,
        max_shared_bytes=48 << 10,
        max_dispatch=(2**31 - 1, 65535, 65535),
    ),
    subgroup_size=32,
)


class SimDriver(Driver):
    """`sanitize` looks for races and uninitialised reads. With `shuffle_seed`, groups run a few at a time, shuffled."""

    def __init__(self, target: Target | None = None, *, sanitize: bool = True, shuffle_seed: int | None = None) -> None:
        self.target = target or DEFAULT_TARGET
        if self.target.subgroup_size not in (1, 2, 4, 8, 16, 32):
            raise ValueError(f"the subgroup size must be a power of two from 1 to 32, not {self.target.subgroup_size}")
        self.sharing: Sharing | None = HostSharing()
        self._sanitize = sanitize
        self._shuffler = None if shuffle_seed is None else np.random.default_rng(shuffle_seed)
        self._error: ShoalError | None = None

    def allocate(self, size: int) -> SimBuffer:
        return SimBuffer(size, tracked=self._sanitize)

    def recycle(self, buffer: SimBuffer) -> None:
        if self._sanitize:
            buffer.forget_writes()

    def free(self, buffer: SimBuffer) -> None:
        """The memory goes with the last reference to it."""

    def write(self, buffer: SimBuffer, offset: int, data: memoryview) -> None:
        _require_inside(buffer, offset, data.nbytes)
        buffer.data[offset : offset + data.nbytes] = np.frombuffer(data, np.uint8)
        buffer.mark_range(offset, data.nbytes)

    def read(self, buffer: SimBuffer, offset: int, into: memoryview) -> None:
        self.synchronize()
        _require_inside(buffer, offset, into.nbytes)
        np.frombuffer(into, np.uint8)[:] = buffer.data[offset : offset + into.nbytes]

    def read_all(self, parts: Sequence[Part]) -> None:
        for part in parts:
            self.read(*part)

    def copy(self, source: SimBuffer, source_offset: int, target: SimBuffer, target_offset: int, size: int) -> None:
        _require_inside(source, source_offset, size)
        _require_inside(target, target_offset, size)
        target.copy_from(source, source_offset, target_offset, size)

    def clear(self, buffer: SimBuffer, offset: int, size: int) -> None:
        _require_inside(buffer, offset, size)
        buffer.data[offset : offset + size] = 0
        buffer.mark_range(offset, size)

    def compile(self, shader: Shader, cache: BlobCache | None = None) -> SimProgram:
        return SimProgram(shader, self.target, self._keep, self._sanitize, self._shuffler)

    def record(self, commands: Sequence[Command]) -> EmulatedReplay:
        return EmulatedReplay(self, commands)

    def timed(self, dispatch: Dispatch) -> Callable[[], tuple[int, int]]:
        start = time.perf_counter_ns()
        dispatch.program.launch(dispatch.groups, dispatch.buffers, dispatch.params)
        end = time.perf_counter_ns()
        return lambda: (start, end)

    def synchronize(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def _keep(self, error: ShoalError) -> None:
        self._error = self._error or error


def _require_inside(buffer: SimBuffer, offset: int, size: int) -> None:
    if not 0 <= offset <= offset + size <= len(buffer.data):
        raise DeviceError(f"bytes {offset} to {offset + size} are outside a buffer of {len(buffer.data)}")
