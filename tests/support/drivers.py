"""Runs IR straight on a driver, with no front end, lowering or runtime."""

import os
from functools import cache

import numpy as np
import pytest

from shoal.backends import registry
from shoal.backends.interface import Shader
from shoal.backends.sim.driver import SimDriver
from shoal.backends.workarounds.detection import with_implied_quirks
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.ir import walk
from shoal.dsl.ir.parser import parse_kernel

# `cuda` has no driver that runs without a GPU, so it is tested only where SHOAL_TEST_DEVICES names it.
_LEFT_OUT = {"sim"} if "cuda" in os.environ.get("SHOAL_TEST_DEVICES", "") else {"sim", "cuda"}
BACKENDS = [name for name in registry.BACKENDS if name not in _LEFT_OUT]


def missing(what):
    if os.environ.get("SHOAL_REQUIRE_BACKENDS", "0") not in ("", "0"):
        pytest.fail(f"SHOAL_REQUIRE_BACKENDS is set, and {what}")
    pytest.skip(what)


@cache
def open_driver(backend):
    """The backend's best device, opened apart from the runtime's."""
    try:
        adapters = registry.BACKENDS[backend].adapters()
    except DeviceError as error:
        missing(f"{backend} is unavailable: {error}")
    return min(adapters, key=lambda adapter: adapter.kind != "gpu").open()


class Blobs(dict):
    put = dict.__setitem__


def kernel_of(body, group_size=64, heading="", functions=""):
    """A kernel of one axis, whose `%i` is the thread's index. Its first two parameters are the axis's."""
    lines = [line.strip() for line in body.strip().splitlines()]
    count = sum(line.startswith(("param ", "buffer ", "shared ", "local ")) for line in lines)
    return parse_kernel(
        "\n".join(
            [
                f'shoal-ir 1\n{functions}\nkernel "test" {heading} {{',
                "param %size: i32\nparam %first: i32",
                *lines[:count],
                f"axis {group_size} (%i: i32 in 0..1048575, %group: i32, %size, %first)",
                f"%group = dispatch_id 0\n%lid: i32 = local_index\n%base: i32 = mul %group, {group_size}",
                "%i = add %base, %lid",
                *lines[count:],
                "}\n",
            ]
        )
    )


def emit(kernel, target, inline_params=True):
    return registry.BY_LANGUAGE[target.language].emit(kernel, with_implied_quirks(target), inline_params)


def shader_of(kernel, target, inline_params=True):
    written = walk.written(kernel.body)
    return Shader(
        name=kernel.name,
        source=emit(kernel, target, inline_params),
        kernel=kernel,
        group_size=kernel.group_size,
        writable=tuple(buffer in written for buffer in kernel.buffers),
        param_bytes=max(4, walk.param_offsets(kernel.params)[-1]),
        inline_params=inline_params,
        subgroup_size=kernel.subgroup_size,
    )


def upload(driver, array):
    padded = array.tobytes() + bytes(-array.nbytes % 16)
    buffer = driver.allocate(len(padded))
    driver.write(buffer, 0, memoryview(padded))
    return buffer


def download(driver, buffer, like):
    raw = bytearray(like.nbytes + -like.nbytes % 4)
    driver.read(buffer, 0, memoryview(raw))
    return np.frombuffer(raw, like.dtype, like.size).reshape(like.shape)


def pack(*params):
    """The parameters of a `kernel_of`, from NumPy scalars."""
    return bytes(8) + b"".join(param.tobytes() for param in params)


def run(driver, kernel, *arrays, params=(), groups=1, inline_params=True):
    """The arrays as the kernel leaves them."""
    program = driver.compile(shader_of(kernel, driver.target, inline_params), Blobs())
    buffers = [upload(driver, array) for array in arrays]
    try:
        program.launch((groups, 1, 1), buffers, pack(*params))
        return [download(driver, buffer, array) for buffer, array in zip(buffers, arrays, strict=True)]
    finally:
        for buffer in buffers:
            driver.free(buffer)


def assert_as_simulated(driver, kernel, *arrays, **options):
    expected = run(SimDriver(), kernel, *arrays, **{**options, "inline_params": True})
    results = run(driver, kernel, *arrays, **options)
    for buffer, result, wanted in zip(kernel.buffers, results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, err_msg=buffer.name)
    return results
