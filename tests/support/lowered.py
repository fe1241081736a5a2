"""Builds IR text for made-up targets and runs it on the simulator, with no front end, runtime or driver."""

from dataclasses import replace

import numpy as np

from shoal.backends import error_records as reports
from shoal.backends.build import build, grid_class
from shoal.backends.sim.driver import DEFAULT_TARGET, SimDriver
from shoal.dsl.ir.parser import parse_kernel
from shoal.dsl.target import Target

SIM = DEFAULT_TARGET
NATIVE = replace(SIM, kind="gpu", traits=SIM.traits | {"component_stores"})
BARE = Target("ir")
TYPED = Target("ir", traits=frozenset({"typed_bindings"}))
TYPED_NATIVE = replace(NATIVE, traits=NATIVE.traits - {"narrow_storage"} | {"typed_bindings"})
CPU = replace(NATIVE, kind="cpu", subgroup_size=1, traits=NATIVE.traits | {"slow_conditional_barriers"})
TARGETS = {"sim": SIM, "native": NATIVE, "bare": BARE, "typed": TYPED, "typed_native": TYPED_NATIVE, "cpu": CPU}

IDS = "ijk"


def kernel_from(body, group=(64,), heading=""):
    """The ids are %i, %j and %k, their groups %gi and so on, and their sizes %ni."""
    lines = ["shoal-ir 1", f'kernel "test" {heading} {{']
    for name, size in zip(IDS, group, strict=False):
        lines += [f"param %n{name}: i32 in 0..2147483647", f"param %f{name}: i32"]
        lines.append(f"axis {size} (%{name}: i32 in 0..2147483646, %g{name}: i32, %n{name}, %f{name})")
    body, _, positions = body.partition("\n---\n")
    return parse_kernel("\n".join([*lines, body, "}", positions, ""]))


def run(kernel, target, shape, *, shape_class=None, group_size=None, sanitize=True, **values):
    """Updates the arrays among `values`, and gives what was reported."""
    built = build(kernel, target, shape_class or grid_class(shape, target), group_size)
    return launch(built, target, shape, sanitize=sanitize, **values)


def launch(built, target, shape, *, sanitize=True, **values):
    driver = SimDriver(target, sanitize=sanitize)
    arrays = [values[buffer.name].reshape(-1).view(np.uint8) for buffer in built.buffers]
    if built.reports:
        arrays.append(np.zeros(reports.REPORT_BYTES, np.uint8))
    buffers = []
    for array in arrays:
        padded = np.concatenate([array, np.zeros(-len(array) % 16 if len(array) else 16, np.uint8)])
        buffers.append(driver.allocate(len(padded)))
        driver.write(buffers[-1], 0, memoryview(padded))
    program = driver.compile(built.shader)
    for groups, own in built.dispatches(shape):
        assert all(1 <= count <= most for count, most in zip(groups, target.limits.max_dispatch, strict=True))
        scalars = [np.array(own[p] if p in own else values[p.name], p.type.dtype) for p in built.params]
        params = b"".join(scalar.tobytes().ljust(4, b"\0") for scalar in scalars).ljust(4, b"\0")
        assert len(params) == built.shader.param_bytes
        program.launch(groups, buffers, params)
    for buffer, array in zip(buffers, arrays, strict=True):
        driver.read(buffer, 0, memoryview(array))
    size = reports.used_bytes(arrays[-1][: reports.HEADER_BYTES].tobytes()) if built.reports else 0
    return reports.decode(arrays[-1][:size].tobytes()) if size else reports.DecodedReports([], None)
