"""Loading CUDA kernels, and their launch."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from shoal.backends.clike.names import kernel_symbol
from shoal.backends.cuda.compiler import compile_shader, compile_source, options_for
from shoal.backends.cuda.emitter import dynamic_shared_bytes
from shoal.backends.cuda.memory import CudaBuffer
from shoal.backends.cuda.native import cu
from shoal.backends.cuda.stream import CudaStream
from shoal.backends.cuda.targets import MAX_ARGUMENT_BYTES
from shoal.backends.interface import BUFFER_ADDRESS_BYTES, DEFAULT_STREAM, BlobCache, Groups, Shader
from shoal.backends.support.deferred_release import DeferredRelease
from shoal.dsl.diagnostics import UnsupportedError

_launch = cu.cuLaunchKernelEx


class CudaProgram:
    """A kernel, with one block for its arguments and one launch configuration, which change only as they must."""

    def __init__(self, stream: CudaStream, function: object, shader: Shader, shared_bytes: int) -> None:
        self._stream = stream
        self._function = function
        self._name = shader.name
        count = len(shader.writable)
        layout = struct.Struct(f"={count}Q{shader.param_bytes}s")
        self._pack = layout.pack_into
        self._block = ctypes.create_string_buffer(layout.size)
        starts = [ctypes.addressof(self._block) + BUFFER_ADDRESS_BYTES * k for k in range(count + 1)]
        self._arguments = (ctypes.c_void_p * len(starts))(*starts)
        self._arguments_address = ctypes.addressof(self._arguments)
        self._config = config = cu.CUlaunchConfig()
        config.blockDimX, config.blockDimY, config.blockDimZ = shader.group_size, 1, 1
        config.sharedMemBytes = shared_bytes
        self._groups = (0, 0, 0)
        self._configured_stream = DEFAULT_STREAM

    def launch(self, groups: Groups, buffers: Sequence[CudaBuffer], params: bytes) -> None:
        self.enqueue(self._stream.next(), groups, buffers, params)

    def enqueue(self, stream: int, groups: Groups, buffers: Sequence[CudaBuffer], params: bytes) -> None:
        config = self._config
        if groups != self._groups:
            config.gridDimX, config.gridDimY, config.gridDimZ = self._groups = groups
        if stream != self._configured_stream:
            config.hStream = self._configured_stream = stream
        self._pack(self._block, 0, *buffers, params)
        function, arguments = self._function, self._arguments_address
        # The thread nearly always has the right context, so that is looked into only if the launch is refused.
        if _launch(config, function, arguments, 0)[0]:
            self._stream.context.call(f"launch {self._name}", _launch, config, function, arguments, 0)


class CudaProgramBuilder:
    def __init__(self, stream: CudaStream, architecture: int) -> None:
        self._stream = stream
        self._architecture = architecture
        self._releases = DeferredRelease(self._unload)

    def build(self, shader: Shader, cache: BlobCache) -> CudaProgram:
        if shader.param_bytes + BUFFER_ADDRESS_BYTES * len(shader.writable) > MAX_ARGUMENT_BYTES:
            raise UnsupportedError(
                f"{shader.name} has {shader.param_bytes:,} bytes of arguments, and CUDA takes {MAX_ARGUMENT_BYTES:,}:"
                " pass them in an array"
            )
        call, doing = self._stream.context.call_now, f"load {shader.name}"
        module = call(doing, cu.cuModuleLoadData, compile_shader(shader, self._architecture, cache))
        function = call(doing, cu.cuModuleGetFunction, module, kernel_symbol(shader.name).encode())
        if shared_bytes := dynamic_shared_bytes(shader.source):
            attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call(doing, cu.cuFuncSetAttribute, function, attribute, shared_bytes)
        program = CudaProgram(self._stream, function, shader, shared_bytes)
        self._releases.watch(program, module)
        return program

    def precompile(self, shader: Shader, cache: BlobCache) -> None:
        compile_shader(shader, self._architecture, cache)

    def start_compiler(self) -> None:
        compile_source("an empty program", "", options_for(self._architecture))

    def unload_dropped(self) -> None:
        """The queue must be empty. Building doesn't do this, as it may neither wait nor disturb a graph capture."""
        self._releases.release()

    def _unload(self, module: Any) -> None:
        self._stream.context.call("unload a kernel", cu.cuModuleUnload, module)
