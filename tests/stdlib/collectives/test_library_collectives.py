"""The `subgroup` and `group` namespaces."""

import numpy as np
import pytest
from support.folds import abut, assert_same, numbers

import shoal
from shoal import CompileError, global_id, group, i32, kernel, maximum, subgroup, vec3


@kernel
def scan_intervals(out, team):
    i = global_id()
    own = (i + 1, i + 2)
    first = team.broadcast(i, 0)
    out[0, i], out[1, i] = team.reduce(own, abut)
    out[2, i], out[3, i] = team.inclusive_scan(own, abut)
    out[4, i], out[5, i] = team.exclusive_scan(own, abut, (first, first + 1))


def check_intervals(team, threads, size):
    out = np.zeros((6, 2 * threads), np.int32)
    scan_intervals.options(group_size=threads).groups[2](out, team)
    i = np.arange(2 * threads, dtype=np.int32)
    first = i // size * size
    assert_same(out, np.array([first + 1, first + size + 1, first + 1, i + 2, first, i + 1]))


@pytest.mark.parametrize("threads", [1, 7, 32, 96, 256, 1024])
def test_groups_keep_order(each_width, threads):
    check_intervals(group, threads, threads)


def test_subgroups_keep_order(each_width):
    check_intervals(subgroup, 64, each_width._target.subgroup_size)


@kernel(group_size=(4, 16))
def in_a_loop(x, out, rounds):
    t = shoal.local_id(0) * 16 + shoal.local_id(1)
    v = x[t]
    for _ in range(rounds):
        v = group.exclusive_scan(v) + group.reduce(v, maximum) + subgroup.reduce(1) // subgroup.size()
    out[t] = v


def test_collectives_in_a_loop(shoal_device):
    x, out = numbers(64, "i4", 0), np.zeros(64, np.int32)
    in_a_loop.groups[1, 1](x, out, 3)
    for _ in range(3):
        x = x.cumsum(dtype=np.int32) - x + x.max() + np.int32(1)
    assert_same(out, x)


def test_results_are_uniform_and_may_be_any_type(each_width):
    @kernel(group_size=64)
    def gather_all(points, flags, wide):
        i = global_id()
        if group.reduce(flags[i], shoal.or_):
            points[i] = group.inclusive_scan(points[i]) + group.broadcast(points[i], 63)
        if subgroup.reduce(i32(flags[i]), max) >= 0:
            wide[i] = subgroup.exclusive_scan(wide[i], shoal.xor)

    points, wide = numbers((64, 3), "f4", 1), numbers(64, "u8", 2)
    on_device, found = shoal.asarray(points, vec3), wide.copy()
    gather_all[64](on_device, np.arange(64) == 9, found)
    assert_same(on_device, points.cumsum(0) + points[63])
    rows = wide.reshape(-1, each_width._target.subgroup_size)
    assert_same(found, (np.bitwise_xor.accumulate(rows, 1) ^ rows).ravel())


def test_mistakes(on_sim):
    @kernel(group_size=32)
    def without_init(out):
        out[global_id()] = group.exclusive_scan(1, lambda a, b: b)

    @kernel(group_size=32)
    def from_outside(out):
        out[global_id()] = group.broadcast(1, 32 + out.size)

    with pytest.raises(CompileError, match="needs init"):
        without_init[32](np.zeros(32, np.int32))
    with pytest.raises(shoal.BoundsError, match="thread 64"):
        from_outside[32](np.zeros(32, np.int32))
