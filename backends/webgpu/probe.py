"""Finds out how a device forms subgroups, which WebGPU neither promises nor lets a program choose."""

from collections.abc import Callable

import numpy as np

from shoal.backends.interface import Driver, Program, Shader
from shoal.backends.webgpu.emitter import emit
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Axis, Const, Kernel, Memory, Var
from shoal.dsl.scalars import I32

_THREADS = 128
_COLUMNS = 3


def _kernel() -> Kernel:
    """Each thread writes its subgroup's width, its lane, and which thread is lane 0."""
    out, builder = Memory("buffer", "out", I32), Builder(_THREADS)
    thread = builder.op("local_index")
    columns = builder.op("hardware_width"), builder.op("hardware_lane"), builder.op("shuffle", thread, Const(I32, 0))
    for k, value in enumerate(columns):
        builder.access("store", out, I32, thread, value, stride=4 * _COLUMNS, offset=4 * k)
    axis = Axis(_THREADS, Var(I32), Var(I32), Var(I32), Var(I32))
    return Kernel("probe_subgroups", (), (out,), (axis,), builder.body)


def width_from(rows: np.ndarray) -> int:
    """The width, if subgroups are full runs of consecutive threads, and else 1."""
    width, threads = int(rows[0, 0]), np.arange(len(rows))
    if not 1 <= width <= _THREADS or width & width - 1:
        return 1
    expected = np.stack([np.full_like(threads, width), threads % width, threads - threads % width], axis=1)
    return width if np.array_equal(rows, expected) else 1


def probe_subgroups(driver: Driver, build: Callable[[Shader], Program]) -> int:
    kernel, rows = _kernel(), np.zeros((_THREADS, _COLUMNS), np.int32)
    program = build(Shader(kernel.name, emit(kernel, driver.target, False), kernel, _THREADS, (True,), 4, False, 1))
    buffer = driver.allocate(rows.nbytes)
    try:
        program.launch((1, 1, 1), (buffer,), bytes(4))
        driver.read(buffer, 0, rows.data)
    finally:
        driver.free(buffer)
    return width_from(rows)
