"""Launches and loops whose sizes are on the device."""

import numpy as np
import pytest

import shoal
from shoal import atomic, barrier, global_id, global_size, group_count, group_id, i32, kernel, local_id, shared


@kernel
def mark(out, count):
    if global_id() % 7 == 3:
        return
    out[global_id()] += global_size()
    atomic.add(count, 0, 1)


@kernel(group_size=32)
def mirror(out):
    tile = shared(i32, 32)
    tile[local_id()] = global_id()
    barrier()
    out[global_id()] = tile[31 - local_id()] + group_id() + group_count()


@pytest.mark.parametrize("n", [0, 5, 70_001])
def test_the_count_is_read_once_when_the_launch_runs(shoal_device, n):
    out, count = shoal.zeros(n + 3, i32), shoal.full(1, n, i32)
    mark[count](out, count)
    expected = [n * (k < n and k % 7 != 3) for k in range(n + 3)]
    assert out.numpy().tolist() == expected
    assert count[0] == n + np.count_nonzero(expected)


def test_whole_groups(plain_device):
    for launch, size, groups in ((mirror, 64, 2), (mirror.cover, 33, 2), (mirror.groups, 2100, 2100)):
        out, expected = shoal.zeros(32 * groups + 32, i32), shoal.zeros(32 * groups + 32, i32)
        launch[shoal.asarray([9, size], i32)[1:]](out)
        mirror.groups[groups](expected)
        np.testing.assert_array_equal(out.numpy(), expected.numpy())


def test_bad_counts(sim_device):
    out = np.zeros(64, i32)
    with pytest.raises(TypeError, match="has one integer"):
        mark[shoal.zeros(2, i32)]
    with pytest.raises(TypeError, match="has one integer"):
        mark[shoal.zeros(1)]
    with pytest.raises(ValueError, match="but the count is -1"):
        mark[shoal.full(1, -1, i32)](out, np.zeros(1, i32))
    with pytest.raises(ValueError, match=r"whole groups of 32 .* the count is 33"):
        mirror[shoal.full(1, 33, i32)](out)
    assert not out.any()


def test_the_device_ends_a_loop_of_library_calls(plain_device, monkeypatch):
    x, scratch, more = shoal.arange(3000, dtype=i32), shoal.zeros(3000, i32), shoal.zeros(1, bool)
    with shoal.record() as step:
        scratch[...] = 0
        scratch += x + 1
        x[...] = scratch
        more[...] = x[:1] < 41
    read_backs, read = [], shoal.Array.numpy
    monkeypatch.setattr(shoal.Array, "numpy", lambda array: read_backs.append(array) or read(array))
    assert step.replay_while(more, 1000) == 40
    assert len(read_backs) == 4
    np.testing.assert_array_equal(x.numpy(), np.arange(41, 3041))


def test_a_kernel_with_no_buffer_to_spare_still_loops(sim_device):
    with shoal.device("sim+portable") as device:
        arrays = tuple(shoal.full(1, 4, i32) for _ in range(device._target.limits.max_buffers))

        @kernel
        def count_down(arrays):
            for array in arrays:
                array[0] -= 1

        with shoal.record() as step:
            count_down[1](arrays)
        assert step.replay_while(arrays[0], 10) == 3


def test_replay_while_runs_until_the_flag_is_zero(plain_device):
    visits, count = shoal.zeros(8, i32), shoal.full(1, 8, i32)
    with shoal.record() as step:
        kernel(lambda visits: (atomic.add(visits, global_id(), 1), None)[1])[count](visits)
        count -= 1
    assert step.replay_while(count, 0) == 0
    assert step.replay_while(count, 2) == 2
    assert step.replay_while(count, 100) == 5
    assert step.replay_while(count, 100) == 0
    assert visits.numpy().tolist() == [8, 7, 6, 5, 4, 3, 2, 1]
    with pytest.raises(TypeError, match="an Array of one number"):
        step.replay_while(visits, 1)
