"""Building OpenCL kernels, and their launch."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from shoal.backends.clike.names import kernel_symbol
from shoal.backends.interface import ENTRY_POINT, BlobCache, Groups, Shader
from shoal.backends.opencl.memory import OpenCLBuffer
from shoal.backends.opencl.native import NULL, cl, create, ffi, lib, query, status_name
from shoal.backends.opencl.physical import OpenCLPhysicalDevice
from shoal.backends.opencl.stream import OpenCLStream
from shoal.backends.support.deferred_release import DeferredRelease
from shoal.backends.workarounds.detection import wants_build_logs
from shoal.dsl.diagnostics import DeviceError, UnsupportedError

_HANDLE_BYTES = ffi.sizeof("handle")
_set_argument = lib.clSetKernelArg
_enqueue = lib.clEnqueueNDRangeKernel


def _symbol(shader: Shader) -> str:
    """The entry point's name once it is built, which is what profilers show."""
    symbol = kernel_symbol(shader.name)
    return f"{symbol}_" if symbol == "enqueue_kernel" else symbol  # a builtin of OpenCL 2.0


class OpenCLProgram:
    """A kernel, which remembers its arguments so that only changed ones are set again."""

    def __init__(self, stream: OpenCLStream, kernel: Any, shader: Shader) -> None:
        self._stream = stream
        self._kernel = kernel
        self._name = shader.name
        self._group_size = shader.group_size
        self._local_size = ffi.new("size_t[3]", (shader.group_size, 1, 1))
        self._global_size = ffi.new("size_t[3]")
        self._groups = (0, 0, 0)
        self._threads = 0
        self._buffers: list[OpenCLBuffer | None] = [None] * len(shader.writable)
        self._params: bytes | None = None

    def launch(self, groups: Groups, buffers: Sequence[OpenCLBuffer], params: bytes) -> None:
        stream = self._stream
        self.enqueue(stream.queue, groups, buffers, params, NULL)
        stream.dispatched(self._threads, buffers)

    def enqueue(self, queue: Any, groups: Groups, buffers: Sequence[OpenCLBuffer], params: bytes, event: Any) -> None:
        kernel, current, index = self._kernel, self._buffers, 0
        for buffer in buffers:
            if buffer is not current[index]:
                current[index] = buffer
                if status := _set_argument(kernel, index, _HANDLE_BYTES, buffer.argument):
                    self._fail(status, f"pass buffer {index} to")
            index += 1
        if params != self._params:
            self._params = params
            if status := _set_argument(kernel, index, len(params), params):
                self._fail(status, f"pass {len(params)} bytes of parameters to")
        if groups != self._groups:
            x, y, z = self._groups = groups
            size = self._global_size
            size[0], size[1], size[2] = x * self._group_size, y, z
            self._threads = x * y * z * self._group_size
        if status := _enqueue(queue, kernel, 3, NULL, self._global_size, self._local_size, 0, NULL, event):
            self._fail(status, f"launch groups of {self._group_size} threads of")

    def _fail(self, status: int, doing: str) -> None:
        self._buffers, self._params = [None] * len(self._buffers), None
        self._stream.check_queued(status, f"{doing} {self._name}")


class OpenCLProgramBuilder:
    def __init__(self, physical: OpenCLPhysicalDevice, stream: OpenCLStream) -> None:
        self._physical = physical
        self._stream = stream
        self._releases = DeferredRelease(lib.clReleaseKernel)
        self._precompiled: dict[Shader, Any] = {}
        # NVIDIA and PoCL keep caches of their own, and asking PoCL for a binary compiles the kernel a second time.
        self._keeps_binaries = not (physical.is_nvidia or physical.is_pocl)

    def build(self, shader: Shader, cache: BlobCache) -> OpenCLProgram:
        self._releases.release()
        program = self._precompiled.pop(shader, None) or self._program(shader, cache)
        try:
            kernel = create(lib.clCreateKernel, f"load {shader.name}", program, _symbol(shader).encode())
        finally:
            lib.clReleaseProgram(program)
        built = OpenCLProgram(self._stream, kernel, shader)
        self._releases.watch(built, kernel)
        return built

    def precompile(self, shader: Shader, cache: BlobCache) -> None:
        self._precompiled[shader] = self._program(shader, cache)

    def start_compiler(self) -> None:
        """Builds an empty program, which loads the compiler. A driver is free to refuse it."""
        source = ffi.new("char[]", f"// {os.getpid()}".encode())  # no driver's cache has this one
        program = create(lib.clCreateProgramWithSource, "start the compiler", self._stream.context, 1, [source], NULL)
        self._build(program, "-w")
        lib.clReleaseProgram(program)

    def _program(self, shader: Shader, cache: BlobCache) -> Any:
        verbose = wants_build_logs()
        options = self._options(shader, verbose)
        key = f"opencl binary 1\n{self._physical.versions}\n{options}\n{shader.source}"
        caching = self._keeps_binaries and not verbose
        program = self._from_binary(cache.get(key), options) if caching else None
        if program is None:
            program = self._from_source(shader, options, verbose)
            if caching and (binary := self._binary(program)):
                cache.put(key, binary)
        return program

    def _options(self, shader: Shader, verbose: bool) -> str:
        options = [f"-D{ENTRY_POINT}={_symbol(shader)}", *([] if verbose else ["-w"])]
        if verbose and self._physical.is_nvidia:
            options.append("-cl-nv-verbose")
        if shader.subgroup_size > 1 and not self._physical.is_nvidia:
            options.append(f"-cl-std=CL{self._physical.major_version}.0")  # subgroups need OpenCL C 2.0 or later
        if self._physical.rounds_correctly and not shader.kernel.fast_math:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        return " ".join(options)

    def _build(self, program: Any, options: str) -> int:
        return int(lib.clBuildProgram(program, 1, [self._physical.handle], options.encode(), NULL, NULL))

    def _from_source(self, shader: Shader, options: str, verbose: bool) -> Any:
        source = ffi.new("char[]", shader.source.encode(errors="replace"))
        program = create(
            lib.clCreateProgramWithSource, f"compile {shader.name}", self._stream.context, 1, [source], NULL
        )
        status = self._build(program, options)
        if status or verbose:
            raw = query(lib.clGetProgramBuildInfo, program, self._physical.handle, cl.program_build_info.LOG)
            log = raw.rstrip(b"\0").decode(errors="replace").strip()
            if status:
                lib.clReleaseProgram(program)
                if not shader.inline_params and "parameter" in log.lower():
                    raise UnsupportedError(
                        f"{shader.name} has {shader.param_bytes:,} bytes of arguments, which this driver refuses:"
                        f" pass them in an array\n{log}"
                    )
                raise DeviceError(f"OpenCL failed to compile {shader.name}: {status_name(status)}\n{log}")
            print(f"Build log of {shader.name}:\n{log or '(empty)'}", file=sys.stderr)
        return program

    def _from_binary(self, binary: bytes | None, options: str) -> Any:
        """The program from a cached binary, or None if the driver refuses that."""
        if not binary:
            return None
        blob, devices = ffi.from_buffer(binary), [self._physical.handle]
        program = lib.clCreateProgramWithBinary(self._stream.context, 1, devices, [len(binary)], [blob], NULL, NULL)
        if program and self._build(program, options):
            lib.clReleaseProgram(program)
            return None
        return program or None

    def _binary(self, program: Any) -> bytes:
        size = int.from_bytes(query(lib.clGetProgramInfo, program, cl.program_info.BINARY_SIZES), sys.byteorder)
        binary = ffi.new("char[]", size)
        places = ffi.new("char *[]", [binary])
        if not size or lib.clGetProgramInfo(program, cl.program_info.BINARIES, _HANDLE_BYTES, places, NULL):
            return b""
        return bytes(ffi.buffer(binary))
