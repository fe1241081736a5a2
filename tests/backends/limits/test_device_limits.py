"""Each limit that the manual states is met on every device, and passing it is refused with the cause."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.samples import THOROUGH
from support.sources import kernel_of
from support.targets import NVIDIA_GLSL

import shoal
from shoal import CompileError, UnsupportedError, f32, i32, u8
from shoal.runtime.device.api import simulator

pytestmark = pytest.mark.usefixtures("plain_device")
slow = pytest.mark.skipif(not THOROUGH, reason="takes seconds, or gigabytes")


def run(body, threads=4, size=None, **options):
    """Runs on `x`, which counts from 0, and gives `out`. The thread's id is `i`."""
    x, out = shoal.asarray(np.arange(size or threads, dtype=i32)), shoal.zeros(threads, i32)
    kernel_of("x, out", f"i = global_id()\n{body}", **options)[threads](x, out)
    return out.numpy()


def test_unroll_and_tuples():
    body = "v = x[i]\nfor k in unroll({}):\n    v = v * 3 + k\nout[i] = v"
    expected = np.arange(4, dtype=i32)
    for k in range(4096):
        expected = expected * 3 + k
    assert_array_equal(run(body.format(4096)), expected)
    with pytest.raises(CompileError, match="at most 4096 iterations"):
        run(body.format(4097))
    assert_array_equal(run("out[i] = ((x[i],) * 4096)[4095]"), range(4))
    with pytest.raises(CompileError, match="limited to 4096 items"):
        run("a = (x[i],) * 4097")


@slow
def test_operations():
    body = "v = x[i]\nfor j in unroll({}):\n    for k in unroll(1000):\n        v = v * 3 + 1\nout[i] = v"
    expected = np.arange(4, dtype=i32)
    for _ in range(130_000):
        expected = expected * 3 + 1
    if shoal.device()._target.kind != "gpu":  # a GPU's compiler is given all of it, and may take minutes
        assert_array_equal(run(body.format(130)), expected)
    with pytest.raises(CompileError, match="limit of 400,000 operations"):
        run(body.format(134))


def nested(heading, depth):
    lines = [" " * level + heading.format(level) for level in range(depth)]
    return "\n".join([*lines, " " * depth + "out[i] += 1"])


def test_nested_conditions():
    assert_array_equal(run(nested("if x[i] != {}:", 48), threads=50), [0] * 48 + [1, 1])
    with pytest.raises(CompileError, match="nest more than 48 deep"):
        run(nested("if x[i] != {}:", 49))


def test_chained_conditions():
    def chain(length):
        return "\n".join(f"{'el' * bool(k)}if x[i] == {k}:\n    out[i] = {k + 1}" for k in range(length))

    assert_array_equal(run(chain(48), threads=50), [*range(1, 49), 0, 0])
    with pytest.raises(CompileError, match="nest more than 48 deep"):
        run(chain(49))


def test_nested_calls_and_loops():
    def helpers(depth):
        links = (
            f"def h{k}(v, n):\n    for _ in range(n):\n        v = h{k - 1}(v, n) + 1\n    return v"
            for k in range(2, depth + 1)
        )
        return "\n".join(["def h1(v, n): return v + 1", *links])

    assert_array_equal(run("out[i] = h39(i, x[1])", before=helpers(39)), range(39, 43))
    with pytest.raises(CompileError, match="calls nest more than 40 deep"):
        run("out[i] = h40(i, x[1])", before=helpers(40))


def with_locals(count, length, dtype="i32", between=""):
    """Gives `count * (i + 1)`, if each thread has zeroed arrays of its own."""
    starts = [f"a{k} = local({dtype}, {length})\na{k}[x[i] % {length}] = i + 1" for k in range(count)]
    terms = [f"a{k}[x[i] % {length}] + a{k}[(x[i] + 1) % {length}]" for k in range(count)]
    return "\n".join([*starts, between, f"out[i] = i32({' + '.join(terms)})"])


@pytest.mark.parametrize(("dtype", "length"), [("i32", 4096), pytest.param("i64", 2048, marks=slow)])
def test_one_local_array(dtype, length):
    assert_array_equal(run(with_locals(1, length, dtype), threads=300), range(1, 301))
    with pytest.raises(CompileError, match="limited to 16,384 bytes"):
        run(with_locals(1, length + 1, dtype))


@pytest.mark.parametrize("group_size", [None, pytest.param(256, marks=slow)])
def test_several_local_arrays(plain_device, group_size):
    body = with_locals(3, 4096)
    if plain_device._target.has("slow_local_arrays"):
        with pytest.raises(UnsupportedError, match=r"'a2' .* has 4,096 elements.* unless it goes in shared memory"):
            run(body, group_size=group_size)
        body = with_locals(3, 2048)
    assert_array_equal(run(body, threads=300, group_size=group_size), np.arange(1, 301) * 3)


def test_long_local_arrays_are_kept_from_nvidias_shader_compiler(plain_device):
    if plain_device.backend != "sim":
        pytest.skip("the simulator stands in for NVIDIA's driver")
    with simulator(NVIDIA_GLSL):
        assert_array_equal(run(with_locals(2, 4096), threads=5), np.arange(1, 6) * 2)
        with pytest.raises(UnsupportedError, match="fails on one of over 12,288 bytes unless it goes in shared memory"):
            run(with_locals(1, 4096, between="barrier()"), threads=8, group_size=8)


@slow
def test_local_arrays_in_a_large_launch(plain_device):
    if plain_device.backend == "sim":
        pytest.skip("the simulator has no rewrite for large launches")
    assert_array_equal(run(with_locals(3, 1024), threads=1 << 20), np.arange(1, (1 << 20) + 1) * 3)


def test_local_arrays_across_a_barrier(plain_device):
    assert_array_equal(run(with_locals(1, 512, between="barrier()"), threads=16, group_size=8), range(1, 17))
    if stack := plain_device._target.stack_bytes:
        count = stack // (256 * 16384) + 1
        with pytest.raises(UnsupportedError, match=r"bytes of stack for a group: give it a group_size of at most \d+"):
            run(with_locals(count, 4096, between="barrier()"), threads=256, group_size=256)
        fitting = run(with_locals(count, 4096, between="barrier()"), threads=256, group_size=128)
        assert_array_equal(fitting, np.arange(1, 257) * count)


@slow
def test_values_across_a_barrier(plain_device):
    size, stack = plain_device.limits.max_group_size, plain_device._target.stack_bytes
    if not stack or stack // (4 * size) > 4096:
        pytest.skip("these values don't fill this device's stack")
    body = f"a = [x[i + k] for k in range({stack // (4 * size)})]\nbarrier()\nout[i] = sum(a)"
    with pytest.raises(UnsupportedError, match="bytes of values across barriers"):
        run(body, threads=size, group_size=size)


def test_load_and_store():
    x = shoal.asarray(np.arange(513, dtype=i32))
    kernel_of("x", "store(x, 256, load(x, 0, 256))")[1](x)
    assert_array_equal(x.numpy(), [*range(256), *range(256), 512])
    for body in ("load(x, 0, 257)", "store(x, 0, (1,) * 257)"):
        with pytest.raises(CompileError, match="from 1 to 256 elements, not 257"):
            run(body)


def test_numbers_in_a_message(capsys):
    values = "[i64(x[i]) + k for k in range({})]"
    run(f"print(*{values.format(32)})", threads=1)
    assert capsys.readouterr().out.split() == list(map(str, range(32)))
    with pytest.raises(AssertionError, match=r"\(0, 1, .*, 31\)"):
        run(f"assert x[i] < 0, f'{{{values.format(32)}}}'", threads=1)
    with pytest.raises(CompileError, match="limited to 32 numbers, and this has 33"):
        run(f"print(*{values.format(33)})")


def test_printed_lines(capsys):
    fitting = 65_280  # of one number each
    run("print(i)", threads=fitting + 1)
    *lines, last = capsys.readouterr().out.splitlines()
    assert len(set(lines)) == fitting
    assert last.startswith("... and 1 more that didn't fit")


def test_shared_memory(plain_device):
    def body(length):
        return f"s = shared(i32, {length})\ns[{length - 1} - x[i]] = i\nbarrier()\nout[i] = s[{length - 4} + x[i]]"

    most = plain_device.limits.max_shared_bytes // 4
    assert_array_equal(run(body(most), group_size=4), [3, 2, 1, 0])
    with pytest.raises(UnsupportedError, match=f"max_shared_bytes is {4 * most:,}"):
        run(body(most + 1), group_size=4)


@pytest.mark.parametrize("wait", ["", "barrier()"])
def test_group_size(plain_device, wait):
    most, body = plain_device.limits.max_group_size, f"v = x[i]\n{wait}\nout[i] = v + 1"
    assert_array_equal(run(body, threads=2 * most, group_size=most), range(1, 2 * most + 1))
    with pytest.raises(UnsupportedError, match=f"max_group_size is {most}"):
        run(body, threads=most + 1, group_size=most + 1)


def test_buffers(plain_device):
    most = plain_device.limits.max_buffers
    arrays = [shoal.asarray(np.array([k], i32)) for k in range(most + 1)]
    total = kernel_of("*arrays", "arrays[0][0] = sum([each[0] for each in arrays])")
    total[1](*arrays[:most])
    assert arrays[0].item() == sum(range(most))
    with pytest.raises(UnsupportedError, match=f"max_buffers is {most}"):
        total[1](*arrays)


def launch_with_numbers(rows, columns):
    out, numbers = shoal.zeros(1, i32), np.arange(rows * columns).reshape(rows, columns).tolist()
    kernel_of("out, rows", "out[0] = sum([sum(row) for row in rows])")[1](out, tuple(map(tuple, numbers)))
    return out.item()


def test_many_arguments():
    assert launch_with_numbers(1, 300) == sum(range(300))


@slow
@pytest.mark.parametrize("rows", [4, 5])
def test_bytes_of_arguments(rows):
    """Each API has its own limit, which is at most 64 KiB where there is one."""
    try:
        outcome = launch_with_numbers(rows, 4090)
    except UnsupportedError as error:
        outcome = str(error)
    assert outcome == sum(range(rows * 4090)) or "bytes of arguments" in str(outcome)


def test_launch_shapes():
    x = shoal.zeros((70_000, 1, 2), i32)  # more groups along y or z than one dispatch has
    count = kernel_of("x", "x[global_id(0), global_id(1), global_id(2)] += 1", group_size=(1, 1, 2))
    count[x.shape](x)
    assert (x.numpy() == 1).all()
    with pytest.raises(ValueError, match="at most three axes"):
        count[1, 1, 1, 1](x)
    for launch in (lambda: count[1 << 11, 1 << 10, 1 << 10](x), lambda: count.groups[1, 1, 1 << 30](x)):
        with pytest.raises(ValueError, match="at most 2,147,483,647"):
            launch()


@slow
def test_the_largest_launch(plain_device):
    if plain_device.backend == "sim":
        pytest.skip("it would take minutes")
    last = shoal.zeros(1, i32)
    kernel_of("last", "if global_id() >= 2**31 - 2:\n    last[0] += global_id()")[2**31 - 1](last)
    assert last.item() == 2**31 - 2


def test_arrays_that_are_too_large(plain_device):
    with pytest.raises(ValueError, match="at most 2,147,483,647 elements"):
        shoal.empty(2**31, u8)
    row = np.dtype([(f"f{k}", f32, (4, 4)) for k in range(4)])
    with pytest.raises(MemoryError, match="max_array_bytes"):
        shoal.empty(plain_device.limits.max_array_bytes // row.itemsize + 1, row)


@slow
def test_the_largest_array(plain_device):
    size = min(plain_device.limits.max_array_bytes, 2**31 - 1)
    x = shoal.empty(size, u8)
    kernel_of("x", "x[len(x) - 1 - global_id()] = u8(global_id() + 1)")[2](x)
    assert_array_equal(x[-2:].numpy(), [2, 1])
    del x
    plain_device.trim()


def test_axes_of_an_array():
    most = 64 if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else 32
    x = shoal.zeros((1,) * (most - 1) + (2,), i32)
    kernel_of("x", f"x[{'0, ' * (most - 1)}global_id()] = 7")[2](x)
    assert_array_equal(x.numpy().ravel(), [7, 7])
    with pytest.raises(ValueError, match=f"{most}"):
        shoal.zeros((1,) * (most + 1), i32).numpy()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("v += x[k] * x[i]", lambda v, x, i, k: v + x[k] * x[i]),
        ("v += x[i + k] * (k * k % 101 * 2 + 3)", lambda v, x, i, k: v + x[i + k] * (k * k % 101 * 2 + 3)),
        ("if x[i + k] % 3:\n        v = v * 5 + k", lambda v, x, i, k: np.where(x[i + k] % 3, v * 5 + k, v)),
    ],
    ids=["multiply-adds", "filter", "branches"],
)
@slow
def test_a_long_unrolled_loop(step, expected):
    trips, i, x, v = 4096, np.arange(4), np.arange(4100, dtype=i32), np.zeros(4, i32)
    for k in range(trips):
        v = expected(v, x, i, k)
    assert_array_equal(run(f"v = 0\nfor k in unroll({trips}):\n    {step}\nout[i] = v", size=4100), v)


@slow
def test_too_many_accesses_for_the_driver(plain_device):
    if not plain_device._target.has("slow_accesses"):
        pytest.skip("this driver has no such limit")
    body = "a = [x[k] for k in range(2048)]\nout[i] = sum([a[k] * a[k // 2] for k in range(2048)])"  # no loop does this
    with pytest.raises(UnsupportedError, match=r"2,049 loads and stores.* use range instead of unroll"):
        run(body)
