"""Programs on which the differential fuzzer once caught a device out."""

import math
from unittest import mock

import numpy as np
import pytest
from conformance import cases, harness
from conformance.edges import operands
from conformance.fuzzing import running
from support.targets import NVIDIA_GLSL

import shoal
from shoal import f16, f64, i64, u32, u64
from shoal.dsl.ir.nodes import Const, Op
from shoal.dsl.ir.walk import walk
from shoal.runtime.devices import simulator

FINDS = {
    "Mesa cancels a conversion to f32 and back": "m[0] = u32(f32(a))\nm[1] = u32(i32(f32(i32(b))))",
    "Mesa narrows a comparison wrongly": "m[0] = u32(i64(popcount(a)) <= u32(3))\nm[1] = u32(i32(b) >= i64(255))",
    "the same in a loop's test": "for k in range(i64(2), min(i64(i32(a)), 3)):\n    m[0] += 1",
    "Mesa tests a counter before its step": "k = i32(0)\nwhile k * k < i32(a & 31):\n    k += 1\n    if k == 0:\n"
    "        break\nm[0] = k",
    "the same in a counted loop": "k = f32(6)\nfor _ in range(4):\n    k -= 4\n    if k > 3:\n"
    "        break\n    m[0] += 1",
    "NVIDIA saturates the low word": "m[0] = u32(u64(f32(a) * 4.0))\nm[1] = u32(i32(i64(f32(i32(b)) * 4.0)))",
    "NVIDIA loses a sum with a constant infinity": "m[0] = u32(opaque(f16(u64(65535)) + f16(a & 63)) > 100.0)",
}


def test_finds(shoal_device):
    programs = ["\n    ".join(["def program(m, a, b, c):", *body.splitlines(), "return c"]) for body in FINDS.values()]
    faults = running.faults_on(shoal_device, programs, [running.expected_of(program) for program in programs])
    assert not faults, str(faults[0])


def test_nvidia_sees_no_infinity_in_arithmetic_and_no_long_conversion():
    """Its faults show only on its GPUs, so this looks at what it would be given."""

    @shoal.kernel
    def both(x, out):
        total = math.inf if x[1] > 0 else 1.0
        out[0] = u32(u64(x[0])) + u32(i64(f64(x[0]))) + u32(f16(x[0] * -math.inf) + f16(total))

    with simulator(NVIDIA_GLSL) as device, mock.patch.object(device._engine.driver, "compile") as compiling:
        both.options(checked=False)[1](shoal.zeros(2), shoal.zeros(1, u32))
    lowered = [op for op in walk(compiling.call_args.args[0].kernel.body) if type(op) is Op]
    constants = [arg for op in lowered for arg in op.args if type(arg) is Const and arg.type.is_float]
    assert constants and all(math.isfinite(constant.value) for constant in constants)
    assert {op.results[0].type.bits for op in lowered if op.name == "native_to_int"} == {32}


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_conversions_a_word_at_a_time(dtype):
    with simulator(NVIDIA_GLSL):
        harness.check(list(cases.conversion_cases(np.dtype(dtype), True)), operands(np.dtype(dtype)))
