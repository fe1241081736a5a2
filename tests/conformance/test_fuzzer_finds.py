"""Programs on which the differential fuzzer once caught a device out."""

import math
from unittest import mock

import numpy as np
import pytest
from conformance.fuzzing.running import Pack
from support.targets import NVIDIA_GLSL

import shoal
from shoal import f16, f64, i32, i64, u32, u64
from shoal.dsl.ir.nodes import Const, Op
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import BOOL
from shoal.runtime.device.api import simulator
from shoal.selftest import cases, harness
from shoal.selftest.edges import operands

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
    "NVIDIA takes 2^31 for an i32 factor": "for k in range(3):\n    note_integer(m, 5 + (i64(k) << 31))\n"
    "note_integer(m, 5 + (i64(i32(a)) << 31))",
    "NVIDIA narrows a quotient and a power": "note_integer(m, (u64(-u32(1)) + 1) // a)\nm[1] = m[i64(c) ** 5 % 4]",
    "NVIDIA can't compile a test for overflow": "if m[1] * u64(b) > 4294967295:\n    m[0] = 5\n"
    "if u64(a) * u64(b) > 4294967295:\n    m[2] = 5\nm[3] = u32(mulhi(b, c) != 0)",
    "NVIDIA drops a negation in a maximum of three": "m[0] = max(abs(i32(b)), i32(a == 0))\n"
    "m[1] = min(min(i32(a), -i32(b)), i32(c))\nm[2] = max(max(i32(c) * -1, i32(a)), i32(b))",
    "the same through a branch": "k = i32(b)\nif -i32(a) > k:\n    k = -i32(a)\nm[0] = max(k, i32(c))",
    "the same in an unrolled loop": "n = i32(b)\nfor k in range(2):\n    n = max(n, k - i32(a >> k))\nm[0] = n",
    "NVIDIA learns from a test that a barrier does nothing": "if opaque(a >> 31) == 0:\n"
    "    m[1] = u32(f32(f16(b & 4095)))",
    "NVIDIA takes a mask for negative": "if not c:\n    m[0] = u32(-u64(f16(c) != 2048.0) < c * u64(b))\n"
    "    m[1] = u32(-u32(f32(a) != 2.0) < mulhi(c, b))\n"
    "    m[2] = u32(mulhi(c, a) <= (u32(0) if b & 1 else ~u32(0)))",
    "NVIDIA takes two conversions for one": "for word in (a, b):\n"
    "    note_integer(m, note(m, 16777217 - (i64(word & 3) << 32)))",
    "NVIDIA crashes on an unreachable loop": "for j in (c >> 31 << 33, c >> 31 << 33):\n"
    "    if u32(note(m, a)) == f16(0.1):\n        k = i32(0)\n        while k < 3 and k == 0:\n            k += 1\n"
    "            note_integer(m, i8(note(m, u32(ctz(j)))) << 16)\n        return j\nnote(m, i8(b))",
}


def finds(checked=False, bodies=None):
    bodies = bodies or FINDS.values()
    programs = ["\n    ".join(["def program(m, a, b, c):", *body.splitlines(), "return c"]) for body in bodies]
    return Pack.of(programs, checked)


@pytest.mark.parametrize("checked", [False, True])
def test_finds(shoal_device, checked, caplog):
    fault = finds(checked).fault_on(shoal_device)
    assert not fault, str(fault)
    assert not caplog.records, "the driver refused the usual form"


def test_a_barrier_holds_under_a_test_of_a_doubles_bits(plain_device):
    if "f64" not in plain_device.features:
        pytest.skip("the device has no f64")
    body = "if math.isinf(opaque(f16(b) - f64(c))):\n    if u64(f16(c)) & 2 == 0:\n        m[0] = 1"
    fault = finds(bodies=[body]).fault_on(plain_device)
    assert not fault, str(fault)


def test_sums_of_converted_halves_stored_as_a_vector(shoal_device):
    """NVIDIA's assembler left a value in the upper half of a sum's word, which spoiled its neighbour in the vector."""

    @shoal.kernel
    def sums(x, y, k):
        i = shoal.global_id()
        if u64(x[i]) & 2 == 0:
            y[i] = shoal.opaque(shoal.vec(4, f16)(f16(k), f16(u32(k)), f16(x[i]), f16(x[i + 2])) + f16(u32(k)))

    x, y = np.arange(0, 264, 4, dtype=np.float32), shoal.zeros(64, shoal.vec(4, f16))
    sums[64](shoal.asarray(x), y, 3)
    np.testing.assert_array_equal(y.numpy(), [[6, 6, x[i] + 3, x[i + 2] + 3] for i in range(64)])


def test_finds_as_lowered_for_nvidia():
    fault = finds().fault_on(simulator(NVIDIA_GLSL))
    assert not fault, str(fault)


def operations_for_nvidia(launch):
    """Its faults show only on its GPUs, so some tests look at what it would be given."""
    with simulator(NVIDIA_GLSL) as device, mock.patch.object(device._context.driver, "compile") as compiling:
        launch()
    return [op for op in walk(compiling.call_args.args[0].kernel.body) if type(op) is Op]


def test_nvidia_only_joins_and_splits_64_bit_integers():
    @shoal.kernel(checked=False)
    def arithmetic(x, real):
        a, b = x[0], x[1]
        x[2] = max(a * b + (a << 31), a // b - (b >> a)) % 1000000007 + i64(real[0])
        real[1] = shoal.mulhi(a, b)

    lowered = operations_for_nvidia(lambda: arithmetic[1](shoal.zeros(3, i64), shoal.zeros(2, f64)))
    wide = [op for op in lowered if op.args and op.args[0].type.is_int and op.args[0].type.bits == 64]
    assert {op.name for op in wide} == {"cast", "bitcast", "or", "native_shl", "native_shr"}
    assert {op.args[1].value for op in wide if op.name.startswith("native_sh")} == {32}


def test_nvidia_sees_no_negation_in_a_maximum():
    @shoal.kernel(checked=False)
    def distance(x):
        x[3] = max(abs(x[0]), -x[1], x[2] * -1)

    lowered = operations_for_nvidia(lambda: distance[1](shoal.zeros(4, i32)))
    negations = {op.results[0] for op in lowered if op.name in ("neg", "mul")}
    maximums = [op for op in lowered if op.name == "max"]
    assert len(maximums) == 3 and not any(negations & set(op.args) for op in maximums)


def test_nvidia_sees_no_mask_below_what_its_assembler_may_fold():
    @shoal.kernel(checked=False)
    def below(x):
        mask = -u32(x[0] == 7)
        x[3] = u32(mask < shoal.mulhi(x[1], x[2]))
        x[4] = u32(mask < x[1])

    lowered = operations_for_nvidia(lambda: below[1](shoal.zeros(5, u32)))
    (mask,) = (op.results[0] for op in lowered if op.name == "neg")
    (product,) = (op.results[0] for op in lowered if op.name == "mulhi")
    (suspect,) = (op for op in lowered if product in op.args)
    assert suspect.name == "lt" and mask not in suspect.args
    assert any(op.name == "lt" and mask in op.args for op in lowered), "a loaded bound needs no barrier"


def test_nvidia_narrows_only_values_whose_low_word_depends_on_the_high():
    @shoal.kernel(checked=False)
    def narrow(longs, doubles, out):
        out[0], out[1], out[2] = longs[0], doubles[0], i32(doubles[1])

    lowered = operations_for_nvidia(lambda: narrow[1](shoal.zeros(1, i64), shoal.zeros(2, f64), shoal.zeros(3)))
    makers = {op.results[0]: op for op in lowered}

    def inputs(value):
        return set().union(*map(inputs, makers[value].args)) if value in makers else {getattr(value, "name", "")}

    conversions = [op for op in lowered if op.name in ("cast", "native_to_int") and op.args[0].type.bits == 64]
    narrowing = [op for op in conversions if op.args[0].type.is_float or op.results[0].type.is_float]
    assert len(narrowing) == 3 and all("other_zero" in inputs(op.args[0]) for op in narrowing)


def test_nvidia_sees_no_infinity_in_arithmetic_and_no_long_conversion():
    @shoal.kernel(checked=False)
    def both(x, out):
        total = math.inf if x[1] > 0 else 1.0
        out[0] = u32(u64(x[0])) + u32(i64(f64(x[0]))) + u32(f16(x[0] * -math.inf) + f16(total))

    lowered = operations_for_nvidia(lambda: both[1](shoal.zeros(2), shoal.zeros(1, u32)))
    constants = [arg for op in lowered for arg in op.args if type(arg) is Const and arg.type.is_float]
    assert constants and all(math.isfinite(constant.value) for constant in constants)
    assert {op.results[0].type.bits for op in lowered if op.name == "native_to_int"} == {32}


def test_nvidia_sees_no_boolean_that_a_loop_computes_from_itself():
    @shoal.kernel(checked=False)
    def search(x):
        found = x[0] == 0
        for k in range(x[1]):
            found = found | (x[k] == 7) | (x[k] == 9)
        x[0] = i32(found)

    lowered = operations_for_nvidia(lambda: search[1](shoal.zeros(4, i32)))
    (found,) = {op.results[0] for op in lowered if op.results[0].mutable and op.results[0].type is BOOL}
    first_reader = next(op for op in lowered if found in op.args)
    assert first_reader.name != "or" and first_reader.results[0].type.is_int


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_conversions_a_word_at_a_time(dtype):
    with simulator(NVIDIA_GLSL):
        harness.check(list(cases.conversion_cases(np.dtype(dtype), True)), operands(np.dtype(dtype)))
