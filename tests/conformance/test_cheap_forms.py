"""Where the operands' ranges allow, exact arithmetic costs no more than the hardware's own."""

import pytest

import shoal
from shoal.backends.numerics.arithmetic import lower_arithmetic
from shoal.backends.numerics.int64_emulation import emulate_int64
from shoal.backends.numerics.narrow import lower_narrow
from shoal.backends.optimize.dead_code import remove_dead
from shoal.backends.workarounds.detection import with_implied_quirks
from shoal.dsl.front.entry import compile_function
from shoal.dsl.ir.nodes import Access, Call, Const, If, Kernel, Memory, Op
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import F32, I32, U32
from shoal.dsl.target import Target

PORTABLE = Target("wgsl").portable()
GPU = Target(
    "opencl",
    vendor="nvidia",
    features=frozenset({"i64", "int8_dot"}),
    traits=frozenset({"ptx", "fused_multiply_add", "ieee_comparisons", "exact_half_conversions"}),
)


def instructions(expression, scalar, target, fast_math=False):
    """The operations that are left, less those that only rename bits."""
    target = with_implied_quirks(target)
    source = shoal.from_source(
        f"def f(a, b):\n    return {expression}", {name: getattr(shoal, name) for name in _NAMES}
    )
    function = compile_function(source, (scalar, scalar), target)
    out, (result,) = Memory("buffer", "out"), function.results
    store = Access("store", (), (result,), out, result.type, Const(I32, 0))
    kernel = Kernel("f", function.params, (out,), (), [*function.body, store], fast_math=fast_math)
    for step in (lower_narrow, lower_arithmetic, emulate_int64):
        kernel = step(kernel, target)
    body = list(walk(remove_dead(kernel).body))
    assert not any(isinstance(statement, If | Call) for statement in body)
    names = [statement.name for statement in body if isinstance(statement, Op)]
    return " ".join(name.removeprefix("native_") for name in names if name not in ("copy", "cast", "bitcast"))


_NAMES = ("u8", "i32", "u32", "u64", "f16", "f32", "byte_permute", "dot4", "fma", "popcount")


@pytest.mark.parametrize("target", [PORTABLE, GPU], ids=["portable", "gpu"])
@pytest.mark.parametrize(
    ("expression", "scalar", "expected"),
    [
        ("a >> 8 & 255", U32, "shr and"),
        ("a >> (b & 31) & 255", U32, "and shr and"),
        ("a // 32", I32, "shr"),
        ("a % 8", I32, "and"),
        ("a // 10", U32, "div"),
        ("a % b", U32, "max rem"),
        ("(a & 1023) % 7 // 3", I32, "and rem div"),
        ("min(a, b)", I32, "min"),
        ("popcount(a)", I32, "popcount"),
        ("i32(u8(a)) + 1", I32, "and add"),
        ("byte_permute(a, b, 0x7654)", U32, ""),
        ("-abs(a) * b", F32, "abs neg mul"),
    ],
)
def test_inner_loop_operations(expression, scalar, expected, target):
    assert instructions(expression, scalar, target) == expected


@pytest.mark.parametrize(
    ("expression", "scalar", "target", "expected"),
    [
        ("a < b", F32, GPU, "lt"),
        ("fma(a, b, a)", F32, GPU, "fma"),
        ("f32(f16(a))", F32, GPU, "float_to_half half_to_float"),
        ("dot4(a, b)", U32, GPU, "dot4"),
        ("byte_permute(a, b, 0x5410)", U32, GPU, "byte_permute"),
        ("byte_permute(a, b, 0x5410)", U32, PORTABLE, "and shl or"),
        ("byte_permute(a, b, 0x4321)", U32, PORTABLE, "shr shl or"),
        ("u32((u64(a) << 32 | u64(b)) >> 32)", U32, PORTABLE, ""),
    ],
)
def test_what_the_hardware_has_is_used(expression, scalar, target, expected):
    assert instructions(expression, scalar, target) == expected


def test_fast_math_gives_the_hardware_its_way():
    assert instructions("min(a, b) < fma(a, b, b)", F32, PORTABLE, fast_math=True) == "min fma lt"
