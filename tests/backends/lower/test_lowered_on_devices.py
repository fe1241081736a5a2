"""What lowering builds, on every driver."""

from dataclasses import replace

import numpy as np
import pytest
from support.processes import finish, start_python

import shoal
from shoal import atomic, barrier, global_id, group_id, kernel, local_id, shared
from shoal.backends.optimize import launch_policy


@pytest.fixture
def large_launches(monkeypatch):
    """Small launches take the path of large ones."""
    for kind, own in launch_policy.POLICIES.items():
        monkeypatch.setitem(launch_policy.POLICIES, kind, replace(own, large_launch=1))


def test_large_streams(shoal_device, large_launches):
    @kernel
    def stream(x, flags, y):
        i = global_id()
        y[i] += 3 * x[i]
        flags[i] = flags[i] + 1

    x, flags = np.arange(5003, dtype=np.float32), np.arange(5003).astype(np.uint8)
    y = np.ones_like(x)
    stream[5002](x, flags, y)
    np.testing.assert_array_equal(y, [*(1 + 3 * x[:-1]), 1])
    np.testing.assert_array_equal(flags, np.array([*range(1, 5003), 5002]).astype(np.uint8))
    with pytest.raises(shoal.BoundsError, match=r"(?s)4097.*\bx\b.*thread 4097.*y\[i\] \+= 3"):
        stream[4098](x[:4097], flags, y)


def test_large_stencils(shoal_device, large_launches):
    @kernel
    def blur(x, out, margin):
        i, j = global_id(0), global_id(1)
        rows, columns = x.shape
        if i < margin or i >= rows - 1 or j == 0 or j == columns - 1:
            return
        total = 0
        for di in range(-1, 2):
            for dj in range(-1, 2):
                total += x[i + di, j + dj]
        out[i, j] = total

    x = np.random.default_rng(0).integers(0, 1000, (37, 301), np.int32)
    out, expected = np.zeros_like(x), np.zeros_like(x)
    expected[1:-1, 1:-1] = np.lib.stride_tricks.sliding_window_view(x, (3, 3)).sum((2, 3))
    blur[x.shape](x, out, 1)
    np.testing.assert_array_equal(out, expected)
    with pytest.raises(shoal.BoundsError, match=r"thread \(0, \d+\)"):
        blur[x.shape](x, out, 0)


def test_a_search_ends_after_an_error(shoal_device):
    @kernel(group_size=32)
    def search(x, out):
        news = shared(shoal.i32, 1)
        own = 0
        while x[own] != 5:
            own += 1
        k = 0
        while x[k] != 7:
            if local_id() == 0:
                news[0] = k
            barrier()
            out[global_id()] = own + news[0]
            barrier()
            k += 1

    out = np.zeros(64, np.int32)
    for values in [0, 0, 5, 0], [0, 0, 0, 7]:
        with pytest.raises(shoal.BoundsError):
            search[64](np.array(values, np.int32), out)
    search[64](np.array([0, 0, 5, 0, 7], np.int32), out)
    assert out.tolist() == [5] * 64


def test_a_loop_ends_after_another_threads_error(shoal_device):
    @kernel(group_size=32)
    def count_steps(steps, at, out):
        step = shared(shoal.i32, 1)
        if local_id() == 31:
            step[0] = steps[at]
        barrier()
        position = count = 0
        while position < 10:
            position += step[0]
            count += 1
        out[global_id()] = count

    steps, out = np.array([1, 3], np.int32), np.zeros(32, np.int32)
    with pytest.raises(shoal.BoundsError, match="thread 31"):
        count_steps[32](steps, 2, out)
    count_steps[32](steps, 1, out)
    assert out.tolist() == [4] * 32


def test_a_long_loop_is_right_or_an_error(shoal_device):
    @kernel
    def iterate(out, count):
        value = 1
        for _ in range(count):
            value = value * 3 + 1
        out[0] = value

    out = np.zeros(1, np.int32)
    for count in 1000, 70_000:
        if count > 65_535 and shoal_device._target.has("loop_budget"):
            with pytest.raises(shoal.DeviceError, match="cut a loop short"):
                iterate[1](out, count)
        else:
            iterate[1](out, count)
            assert out.view(np.uint32)[0] == (pow(3, count + 1, 2**33) - 1) // 2


def test_float_atomics_and_print(shoal_device, capsys):
    @kernel
    def gather(x, totals):
        i = global_id()
        atomic.add(totals, 0, x[i])
        atomic.min(totals, 1, x[i])
        atomic.max(totals, 2, x[i] if i != 77 else np.nan)
        if i == 5:
            print(f"{i:03d} {x[i]:.2f} {shoal.i64(i) << 40} {shoal.i8(-i)}")

    x, totals = np.arange(-100, 900, dtype=np.float32), np.zeros(3, np.float32)
    gather[len(x)](x, totals)
    np.testing.assert_array_equal(totals, [x.sum(), -100, np.nan])
    assert capsys.readouterr().out == f"005 -95.00 {5 << 40} -5\n"


def test_many_conditional_barriers_and_a_return_among_them(shoal_device):
    @kernel(group_size=16)
    def rotate(out, mask, rounds):
        tile = shared(shoal.i32, 16)
        value = me = local_id()
        for turn in range(rounds):
            for bit in shoal.unroll(5):
                if mask >> bit & 1:
                    tile[me] = value
                    barrier()
                    value = tile[(me + 1) % 16]
                    barrier()
            out[global_id()] = value
            if turn == group_id():
                return

    for mask, rounds in (0b10110, 3), (0b11111, 9), (0, 1), (1, 0):
        out = np.full((5, 16), -1, np.int32)
        rotate.groups[5](out.reshape(-1), mask, rounds)
        turns = np.minimum(np.arange(1, 6), rounds)[:, None]
        np.testing.assert_array_equal(out, (np.arange(16) + turns * mask.bit_count()) % 16 if rounds else -1)


ENDS_IN_A_DIVERGENT_LOOP = """
    import numpy as np
    import shoal

    @shoal.kernel(group_size=64, checked=False)
    def halve(out):
        t, total, step = shoal.local_id(), 1, 32
        while step > 0:
            step //= 4
            shoal.barrier()
            for k in range(t & 3):
                total += k ^ total
        out[t] = total

    out = np.zeros(64, np.int32)
    halve[64](out)
    print(out[:4].tolist())
"""


def test_a_loop_with_a_barrier_may_end_in_a_divergent_one(plain_device, tmp_path):
    """In a process of its own, since the fault is a hang."""
    process = start_python(tmp_path, ENDS_IN_A_DIVERGENT_LOOP, SHOAL_DEVICE=plain_device.backend)
    expected = [1] * 4
    for t in range(4):
        for k in [*range(t)] * 3:
            expected[t] += k ^ expected[t]
    assert finish(process, timeout=60).strip() == str(expected)


def test_neighbouring_bytes_past_the_dispatch_limit(shoal_device):
    @kernel(group_size=1)
    def mark(out):
        out[global_id()] = shoal.i8(global_id())

    out = np.full(65_535 + 1001, -1, np.int8)
    mark[len(out) - 1](out)
    np.testing.assert_array_equal(out, np.array([*range(len(out) - 1), -1]).astype(np.int8))
