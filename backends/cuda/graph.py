"""Replay as a CUDA graph, which is built by capturing the commands on a stream of its own."""

from collections.abc import Callable, Sequence

from shoal.backends.cuda.native import cu, unpack
from shoal.backends.cuda.stream import CudaStream
from shoal.backends.interface import Command


class CudaGraph:
    def __init__(
        self, stream: CudaStream, commands: Sequence[Command], enqueue: Callable[[int, Command], None]
    ) -> None:
        self._stream = stream
        self._commands = tuple(commands)  # whose programs have to stay loaded
        context, doing = stream.context, "record a graph"
        scratch = context.call(doing, cu.cuStreamCreate, int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        try:
            context.call(doing, cu.cuStreamBeginCapture, scratch, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                for command in commands:
                    enqueue(int(scratch), command)
            finally:
                captured = context.attempt(cu.cuStreamEndCapture, scratch)
        finally:
            context.attempt(cu.cuStreamDestroy, scratch)
        graph = unpack(captured, doing)
        try:
            self._executable = context.call_now(doing, cu.cuGraphInstantiate, graph, 0)
        finally:
            context.attempt(cu.cuGraphDestroy, graph)

    def replay(self, times: int) -> None:
        call, stream = self._stream.context.call, self._stream.next()
        for _ in range(times):
            call("replay a graph", cu.cuGraphLaunch, self._executable, stream)

    def release(self) -> None:
        """CUDA itself keeps a graph until its queued launches have run."""
        if self._executable is not None:
            executable, self._executable, self._commands = self._executable, None, ()
            self._stream.context.call("free a graph", cu.cuGraphExecDestroy, executable)
