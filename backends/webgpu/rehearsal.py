"""Tries shaders on a spare device first, since wgpu gives up the device on which a driver refuses one.

The refusal then costs no arrays, and the launch goes on with the plain form. The driver's own cache makes the second
compilation short.
"""

import threading

from shoal.backends.interface import BlobCache, Shader
from shoal.backends.webgpu.physical import WebGPUPhysicalDevice
from shoal.backends.webgpu.program import WebGPUProgramBuilder
from shoal.backends.webgpu.stream import WebGPUStream
from shoal.dsl.diagnostics import DeviceError


class Rehearsal:
    """A spare device is opened when none is idle, so that threads can compile at once. A lost one isn't used again."""

    def __init__(self, physical: WebGPUPhysicalDevice) -> None:
        self._physical = physical
        self._idle: list[tuple[WebGPUStream, WebGPUProgramBuilder]] = []
        self._lost: list[WebGPUStream] = []  # wgpu may yet call their callbacks
        self._lock = threading.Lock()

    def require_accepted(self, shader: Shader, cache: BlobCache) -> None:
        """Any thread may call this, without the runtime's lock."""
        key = f"webgpu accepted 1\n{self._physical.name} {self._physical.driver}\n{shader.source}"
        if cache.get(key):
            return
        stream, builder = spare = self._take()
        try:
            builder.build(shader)
        except DeviceError:
            if not stream.loss:
                raise
            raise DeviceError(f"WebGPU failed to compile {shader.name}: the driver refused it") from None
        finally:
            if stream.loss:
                self._lost.append(stream)
            else:
                self._idle.append(spare)
        cache.put(key, b"yes")

    def open_spare(self) -> None:
        self._idle.append(self._take())

    def _take(self) -> tuple[WebGPUStream, WebGPUProgramBuilder]:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            stream = WebGPUStream(self._physical)
            return stream, WebGPUProgramBuilder(stream)
