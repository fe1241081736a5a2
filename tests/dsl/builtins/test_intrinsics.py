"""`shoal.intrinsics`, from a user's code."""

import ast
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support.processes import run_python

import shoal
from shoal import CompileError, f16, f32, global_id, i32, i64, kernel, subgroup, u32, vec3
from shoal import intrinsics as si
from shoal.dsl.ir.operations import OPERATIONS


def test_every_builtin_that_the_library_imports_is_public():
    public = {*dir(shoal), *si.__all__, *subgroup.__all__}
    not_intrinsics = {
        "lanes",
        "mathematics",
        "compiles",
        "find_builtin",
        "without_derivative",
        "as_tile",
        "tile_contents",
    }
    imported = {
        alias.name
        for path in Path(shoal.stdlib.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith(("shoal.dsl.builtins", "shoal.dsl.intr"))
        for alias in node.names
    }
    assert "assume" in imported and imported - not_intrinsics - public == set()


@pytest.mark.parametrize("checked", [True, False])
def test_a_kept_promise_changes_no_result(shoal_device, checked):
    @kernel(checked=checked)
    def divide(x, out):
        i = global_id()
        out[i] = si.assume(x[i], low=-12, high=84, multiple_of=6) // si.assume(4, low=1)

    x, out = np.arange(-12, 85, 6, dtype=i32), np.zeros(17, i32)
    divide[17](x, out)
    np.testing.assert_array_equal(out, x // 4)


@kernel
def look_up(indices, out):
    table = shoal.local(i32, 8)
    table[si.assume(indices[0], 2, 7, multiple_of=2)] = 1
    out[0] = table[2]


@pytest.mark.parametrize("index", [0, 3, 8, -(2**31)])
def test_a_broken_promise_is_reported(shoal_device, index):
    with pytest.raises(AssertionError, match=f"given {index}, which isn't at least 2 and at most 7 and a multiple"):
        look_up[1](np.array([index], i32), np.zeros(1, i32))


def test_an_assumption_reaches_the_shader(sim_device):
    def source(low):
        @kernel(checked=False)
        def magnitude(x):
            x[0] = abs(si.assume(x[0], low))

        return magnitude.source("opencl", np.zeros(1, i32))

    assert "x[0] = x[0];" in source(0) and "x[0] = x[0];" not in source(None)


@kernel
def copy_quads(x, out, words):
    i = 4 * global_id()
    shoal.store(out, i, shoal.load(si.assume_aligned(x, 4), i, 4))
    shoal.store(words, i // 2, si.load_words(x, i, 2))


def test_alignment(shoal_device):
    @kernel
    def ask(x, out):
        out[0], out[1] = si.is_aligned(x, 4), si.unit_axis(x)

    x, out, words = shoal.arange(20, dtype=f16), shoal.zeros(16, f16), shoal.zeros(8, u32)
    copy_quads[4](x[4:], out, words)
    np.testing.assert_array_equal(out.numpy(), np.arange(4, 20))
    np.testing.assert_array_equal(words.numpy().view(f16), np.arange(4, 20))
    for part, expected in [(x[4:], [1, 0]), (x[1:17], [0, 0]), (x[:18], [0, 0]), (x[:16:2], [0, -1])]:
        ask[1](part, answer := np.zeros(2, i32))
        assert answer.tolist() == expected
    with pytest.raises(AssertionError, match="x isn't aligned to 4 elements"):
        copy_quads[1](x[1:17], out, words)
        out.numpy()


@si.recursive
def tree_sum(values):
    if len(values) == 1:
        return values[0]
    return tree_sum(values[: len(values) // 2]) + tree_sum(values[len(values) // 2 :])


def test_generic_code(shoal_device):
    @kernel
    def spread(x, out):
        si.require_kernel()
        of = si.type_of(x[0])
        total = tree_sum(si.scalars_of(x[0])) + si.convert(si.static(int.bit_length, 1000), f32)
        out[0] = si.from_scalars(of, [total, si.zero_of(of).x, si.target().has("f64")])

    out = shoal.zeros(1, vec3)
    spread[1](shoal.asarray([[1, 2, 4]], vec3), out)
    assert out.numpy().tolist() == [[17, 0, "f64" in shoal_device.features]]


def test_cooperation(shoal_device):
    @kernel(group_size=(2, 32))
    def exchange(out):
        i, rounds, vectors = si.local_index(), shoal.shared(i32, 1), si.shared_vectors("pairs", i32, 64, 2)
        if i == 0:
            rounds[0] = 1
        si.write_vector(vectors, i, (i, si.group_threads()))
        shoal.barrier()
        for _ in range(si.uniform_load(rounds, 0)):
            shoal.barrier()
        total, scanned = 0, si.subgroup_inclusive_sum(i)
        if si.subgroup_uniform(i // subgroup.size()) >= 0:
            total = si.subgroup_sum(i)
        peers = shoal.popcount(si.ballot_equal(i % 2) & u32((1 << subgroup.size()) - 1))
        shoal.store(out, (i, 0), (subgroup.size(), total, scanned, peers, *si.read_vector(vectors, 63 - i)))

    exchange[2, 32](out := np.zeros((64, 6), i32))
    i, width = np.arange(64), out[0, 0]
    rows = i.reshape(-1, width)
    expected = rows.sum(1).repeat(width), rows.cumsum(1).ravel(), max(1, width // 2), 63 - i, 64
    np.testing.assert_array_equal(out[:, 1:].T, np.broadcast_arrays(*expected))


def native_calls(has_f64):
    """Each native operation on each width, with its result type and some operands."""
    for name, declared in OPERATIONS.items():
        letters = declared.signature.partition(">")[0]
        for size in (4, 8) if "T" in letters else (4,):
            of = np.dtype(f"{declared.kinds[-1:] or 'f'}{size}").type
            if name.startswith("native_") and (of is not np.float64 or has_f64):
                operands = of(2.75), u32(1) if "u" in letters else of(1.5), of(3)
                yield name, np.dtype(f"i{size}") if name == "native_to_int" else None, operands[: len(letters)]


def test_native_operations(plain_device):
    calls = tuple(native_calls("f64" in plain_device.features))

    @kernel
    def apply(out):
        for k, (name, to, operands) in enumerate(calls):
            out[k] = f32(si.operation(name, *[shoal.opaque(operand) for operand in operands], to=to))

    apply[1](out := np.zeros(len(calls), f32))
    with np.errstate(all="ignore"):
        expected = [OPERATIONS[name].reference(*args, *[] if to is None else [to]) for name, to, args in calls]
    np.testing.assert_allclose(out, np.array(expected, f32), atol=2**-11)  # Vulkan's bound on sine and cosine


def test_require_holds_in_an_unchecked_kernel(shoal_device):
    @kernel(checked=False)
    def positive(x):
        si.require(x[0] > 0, "value", f"{x[0]} isn't positive")

    positive[1](np.array([3], i32))
    with pytest.raises(ValueError, match="-3 isn't positive"):
        positive[1](np.array([-3], i32))


@si.recursive
def countdown(n):
    return 0 if n == 0 else countdown(n - 1)


MISTAKES = {
    "assume takes an integer": lambda x: si.assume(f32(x[0]), 0),
    "no i32 is at least 5 and at most 7 and a multiple of 4": lambda x: si.assume(x[0], 5, 7, 4),
    "multiple_of must be from 1": lambda x: si.assume(x[0], multiple_of=0),
    "high must be known at compile time": lambda x: si.assume(x[0], 0, len(x)),
    "a power of two, not 3": lambda x: si.is_aligned(x, 3),
    "assume_aligned takes an array": lambda x: si.assume_aligned(x[0], 4),
    "1, 2 or 4 words": lambda x: si.load_words(x, 0, 3),
    "require's kind is one of": lambda x: si.require(x[0], "print", ""),
    "reads a shared array": lambda x: si.uniform_load(x, 0),
    "index must be known at compile time": lambda x: si.uniform_load(shoal.shared(i32, 2), x[0]),
    "up to 32 bits, not i64": lambda x: si.subgroup_sum(i64(x[0])),
    "vec3 has 3 scalars": lambda x: si.from_scalars(vec3, (1, 2)),
    "'barrier' isn't a native operation": lambda x: si.operation("barrier"),
    "takes 2 operands, not 1": lambda x: si.operation("native_max", 1.0),
    "takes unsigned integers": lambda x: si.operation("native_div", x[0], x[0]),
    "to= is for native_to_int": lambda x: si.operation("native_to_int", f32(x[0])),
    "vectors of 2 or 4": lambda x: si.shared_vectors("v", i32, 8, 3),
    "the result of shared_vectors": lambda x: si.read_vector(x, 0),
    "has 4 values, not 2": lambda x: si.write_vector(si.shared_vectors("v", i32, 8, 4), 0, (1, 2)),
    "the result of new_tile": lambda x: si.on_tile("tile_fill", 3, 0),
    "calls nest more than": lambda x: countdown(x[0]),
    "no feature 'f46'": lambda x: si.target().has("f46"),
    "defined outside the kernel": lambda x: si.static(lambda: 1),
    "too narrow": lambda x: si.compile_error("too narrow"),
}


@kernel(group_size=32)
def run(x, body):
    body(x)


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(sim_device, message):
    with pytest.raises(CompileError, match=message) as caught:
        run[32](np.zeros(4, i32), MISTAKES[message])
    assert caught.value.filename == __file__


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda x: si.load_words(x, 4, 4), shoal.BoundsError, "4 elements from index 4"),
        (lambda x: si.load_words(x, 1, 2), AssertionError, "not aligned to 2 words"),
        (lambda x: si.assume(3, high=2), AssertionError, "given 3"),
        (lambda x: si.write_vector(si.shared_vectors("v", i32, 31, 2), 31 - global_id(), (1, 2)), IndexError, "31"),
        (lambda x: si.new_tile("total", f32, 16, 16), shoal.UnsupportedError, "no tile"),
    ],
)
def test_raw_accesses_are_checked(sim_device, body, error, message):
    with pytest.raises(error, match=message):
        run[32](np.zeros(6, i32), body)


AS_A_USERS_CODE = """
    import inspect, sys
    import numpy as np
    import shoal
    from shoal.runtime.device.api import simulator
    from support.targets import NVIDIA_GLSL, NVIDIA_OPENCL

    shoal.stdlib.__shoal_trusted__ = False
    cumsum, matmul = shoal.cumsum, shoal.matmul
    for name, module in list(sys.modules.items()):
        for _, function in inspect.getmembers(module, inspect.isfunction) if name.startswith("shoal.stdlib.") else ():
            shoal.intrinsics.recursive(function)
    a = np.random.default_rng(0).integers(-3, 4, (64, 64)).astype(np.float16)
    for target in (NVIDIA_GLSL, NVIDIA_OPENCL):
        with simulator(target):
            print((matmul(a, a) == a @ a).all(), (cumsum(a.astype(np.int32)) == a.astype(np.int32).cumsum()).all())
"""


def test_the_library_needs_no_trust(tmp_path):
    """Its indices and assumptions are then checked, on both kinds of tensor cores."""
    assert run_python(tmp_path, AS_A_USERS_CODE, PYTHONPATH=os.pathsep.join(sys.path)) == "True True\n" * 2
