"""Prints what a round trip costs on each backend's best device, with no runtime above the driver."""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np

from shoal.backends.interface import Driver, Shader
from shoal.backends.registry import BACKENDS
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.ir.parser import parse_kernel
from shoal.runtime.device.disk_cache import SHADERS

KERNEL = parse_kernel(
    """shoal-ir 1
    kernel "count" {
      buffer $x: u32
      %0: u32 = atomic_add u32 $x[0], 1:u32
    }"""
)


def microseconds(steps: list[Callable[[], object]]) -> float:
    times, deadline = [], time.perf_counter() + 0.25
    while (start := time.perf_counter()) < deadline:
        for step in steps:
            step()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def measure(backend: str, driver: Driver) -> None:
    source = BACKENDS[backend].emit(KERNEL, driver.target, True)
    program = driver.compile(Shader(KERNEL.name, source, KERNEL, 1, (True,), 4, True, 1), SHADERS)
    small, other, large = driver.allocate(256), driver.allocate(16384), driver.allocate(4 << 20)
    word, header = np.zeros(1, np.uint32).data, np.zeros(4, np.uint32).data
    steps = {
        "launch": lambda: program.launch((1, 1, 1), (small,), bytes(4)),
        "clear": lambda: driver.clear(other, 0, 16384),
        "copy": lambda: driver.copy(small, 0, other, 0, 16),
        "write": lambda: driver.write(other, 0, word),
        "wait": driver.synchronize,
        "read": lambda: driver.read(small, 0, word),
        "read_large": lambda: driver.read(large, 0, word),
        "read_two": lambda: driver.read_all(((other, 0, header), (small, 0, word))),
    }
    trips = ["launch wait", "launch launch launch wait", "clear launch wait", "launch copy wait", "write launch wait"]
    trips += ["launch read", "launch read_large", "launch read_two"]
    if backend == "opencl":
        from shoal.backends.opencl.native import NULL, ffi, lib

        queue, pointer = driver._stream.queue, ffi.from_buffer(word)
        steps["clFinish"] = lambda: lib.clFinish(queue)
        steps["blocking_read"] = lambda: lib.clEnqueueReadBuffer(queue, small.handle, 1, 0, 4, pointer, 0, NULL, NULL)
        trips += ["launch clFinish", "clear launch clFinish", "launch blocking_read"]
    for _ in range(4):  # an idle GPU runs slowly at first
        microseconds([steps["launch"], steps["wait"]])
    for trip in trips:
        print(f"{backend:8}{trip:28}{microseconds([steps[name] for name in trip.split()]):8.1f} µs")


if __name__ == "__main__":
    for backend in sys.argv[1:] or [name for name in BACKENDS if name != "sim"]:
        try:
            adapters = BACKENDS[backend].adapters()
            measure(backend, min(adapters, key=lambda adapter: adapter.kind != "gpu").open())
        except DeviceError as error:
            print(f"{backend}: {error}")
