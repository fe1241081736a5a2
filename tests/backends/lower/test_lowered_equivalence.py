"""Passes that only rearrange code leave its results as they were."""

import os

import numpy as np
import pytest
from support.lowered import CPU, NATIVE, SIM, TYPED, kernel_from, launch
from support.random_ir import POSITIONS, RandomProgram

from shoal.backends import build as building
from shoal.backends.lower.dispatch import GENERAL, LONG, PLANE
from shoal.backends.lower.queries import accesses, breaks, operation_names, structure
from shoal.backends.optimize.propagation import simplify_kernel
from shoal.dsl.ir.nodes import For, If, Loop

SEEDS = range(400 if os.environ.get("SHOAL_TEST_THOROUGH") else 30)
DATA = np.random.default_rng(0).integers(-1000, 1000, 3000, np.int32)


def untouched(kernel, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(building, "simplify_kernel", lambda kernel: kernel)
        patch.setattr(building, "remove_dead", lambda kernel, kept: kernel)
        return building.build(kernel, SIM, GENERAL)


def outcome(built, target, shape, n, a, b):
    y = np.zeros(shape, np.int32)
    error = launch(
        built, target, shape, sanitize=built.shader.kernel.cooperative, x=DATA[:n].copy(), y=y, n=n, a=a, b=b
    ).error
    return y.tolist(), type(error)


@pytest.mark.parametrize("seed", SEEDS)
def test_large_launches(seed, monkeypatch):
    shape, shape_class = ((1100,), LONG) if seed % 4 < 2 else ((19, 140), PLANE)
    kernel = kernel_from(RandomProgram(seed, len(shape)).text + POSITIONS, (1,) * len(shape))
    reference = untouched(kernel, monkeypatch)
    target = CPU if seed % 5 == 0 else TYPED if seed % 5 == 1 else NATIVE
    built = building.build(kernel, target, shape_class)
    for values in (3000, 3, 4), (130, 2, -2), (1100, 0, 2**31 - 500):
        assert outcome(built, target, shape, *values) == outcome(reference, SIM, shape, *values)


def assert_unconditional(body):
    for statement in structure(body):
        if isinstance(statement, If):
            assert "barrier" not in operation_names([statement])
        elif isinstance(statement, For | Loop) and "barrier" in operation_names(statement.body):
            assert not any(map(breaks, statement.body[:-1]))


@pytest.mark.parametrize("seed", SEEDS)
def test_hoisted_barriers(seed, monkeypatch):
    kernel = kernel_from(RandomProgram(seed, barriers=True).text + POSITIONS, (8,), "cooperative")
    reference, built = untouched(kernel, monkeypatch), building.build(kernel, CPU, None)
    assert_unconditional(built.shader.kernel.body)
    for values in (3000, 3, 4), (10, 2, -2), (20, 0, 1):
        assert outcome(built, CPU, (16,), *values) == outcome(reference, SIM, (16,), *values)


def test_clean_up_leaves_only_what_matters():
    kernel = simplify_kernel(
        kernel_from("""
            param %unused: f32
            buffer $x
            buffer $ignored
            local $registers: i32[100]
            local $never_read: i32[4]
            for %k: i32 = 0 to 100 {
              store i32 $registers[%k], 7
            }
            %dead: mut i32 = copy 0
            for %c: i32 = 0 to %ni {
              %v: i32 = load i32 $ignored[%c * 4]
              %more: i32 = add %dead, %v
              %dead = copy %more
              store i32 $never_read[%c], %dead
            }
            %seven: i32 = load i32 $registers[99]
            %ok: bool_ = lt %seven, 8
            report bounds "" () unless %ok
            if %ok {
              store i32 $x[%i * 4], %seven if %ok
            }
        """)
    )
    assert [param.name for param in kernel.params] == ["ni", "fi"]
    assert [buffer.name for buffer in kernel.buffers] == ["x"]
    (store,) = kernel.body
    assert accesses(kernel.body) == [store] and store.args[0].value == 7 and store.guard.value
