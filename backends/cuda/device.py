"""An open CUDA device."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from shoal.backends.cuda.graph import CudaGraph
from shoal.backends.cuda.memory import CudaBuffer, CudaSlot
from shoal.backends.cuda.native import CudaContext, cu
from shoal.backends.cuda.physical import CudaPhysicalDevice
from shoal.backends.cuda.program import CudaProgram, CudaProgramBuilder
from shoal.backends.cuda.sharing import ContextSharing
from shoal.backends.cuda.stream import CudaStream
from shoal.backends.cuda.timers import CudaTimers
from shoal.backends.interface import BlobCache, Clear, Command, Copy, Dispatch, Driver, Part, Shader, Sharing
from shoal.backends.support.staging import Staging
from shoal.backends.support.timer_pool import Interval


class CudaDriver(Driver):
    def __init__(self, physical: CudaPhysicalDevice) -> None:
        self.target = physical.target()
        self._context = CudaContext(physical.handle, physical.ordinal)
        self._stream = stream = CudaStream(self._context)
        self._sharing = ContextSharing(physical.ordinal, stream)
        self.sharing: Sharing | None = self._sharing
        self._freed: list[CudaBuffer] = []  # and not yet given back, as that waits, which a graph capture forbids
        self._programs = CudaProgramBuilder(stream, physical.architecture)
        self._staging = Staging(partial(CudaSlot, stream), partial(CudaSlot, stream))

    def allocate(self, size: int) -> CudaBuffer:
        return int(self._context.call_now(f"allocate {size:,} bytes", cu.cuMemAlloc, size))

    def free(self, buffer: CudaBuffer) -> None:
        self._freed.append(buffer)
        if not self._stream.is_capturing():
            self.synchronize()  # as `cuMemFree` would, but Ctrl-C can interrupt this

    def write(self, buffer: CudaBuffer, offset: int, data: memoryview) -> None:
        self._staging.write(buffer, offset, data)

    def read_all(self, parts: Sequence[Part]) -> None:
        self._stream.require_no_capture()
        self._staging.read_all(parts)
        self._release_unused()

    def copy(self, source: CudaBuffer, source_offset: int, target: CudaBuffer, target_offset: int, size: int) -> None:
        self._enqueue(self._stream.next(), Copy(source, source_offset, target, target_offset, size))

    def clear(self, buffer: CudaBuffer, offset: int, size: int) -> None:
        self._enqueue(self._stream.next(), Clear(buffer, offset, size))

    def _enqueue(self, stream: int, command: Command) -> None:
        call = self._context.call
        if isinstance(command, Copy):
            target, source = command.target + command.target_offset, command.source + command.source_offset
            call("copy a buffer", cu.cuMemcpyDtoDAsync, target, source, command.size, stream)
        elif isinstance(command, Clear):
            call("clear a buffer", cu.cuMemsetD32Async, command.buffer + command.offset, 0, command.size // 4, stream)
        else:
            assert isinstance(command.program, CudaProgram)
            command.program.enqueue(stream, command.groups, command.buffers, command.params)

    def compile(self, shader: Shader, cache: BlobCache) -> CudaProgram:
        return self._programs.build(shader, cache)

    def precompile(self, shader: Shader, cache: BlobCache) -> None:
        self._programs.precompile(shader, cache)

    def start_compiler(self) -> None:
        self._programs.start_compiler()

    def record(self, commands: Sequence[Command]) -> CudaGraph:
        return CudaGraph(self._stream, commands, self._enqueue)

    @cached_property
    def _timers(self) -> CudaTimers:
        return CudaTimers(self._stream)

    def timed(self, dispatch: Dispatch) -> Callable[[], Interval]:
        return self._timers.time(dispatch)

    def synchronize(self) -> None:
        self._stream.synchronize()
        self._release_unused()

    def _release_unused(self) -> None:
        """Lets go of what only queued commands were keeping. A wait has just emptied the queue."""
        self._sharing.collect()
        self._programs.unload_dropped()
        while self._freed:
            self._context.call("free a buffer", cu.cuMemFree, self._freed.pop())
