import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from support.lowered import BARE, CPU, NATIVE, SIM, kernel_from, launch, run

from shoal.backends.build import build, grid_class
from shoal.backends.lower.dispatch import GENERAL, LONG, PLANE
from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.target import Limits

CRAMPED = replace(BARE, limits=Limits(max_dispatch=(3, 2, 2)))
FLAT = {
    1: "%at: i32 = copy %i",
    2: "%0: i32 = mul %i, %nj\n%at: i32 = add %0, %j",
    3: "%0: i32 = mul %i, %nj\n%1: i32 = add %0, %j\n%2: i32 = mul %1, %nk\n%at: i32 = add %2, %k",
}
SHAPES = {
    1: [(0,), (1,), (255,), (256,), (1027,), (5000,)],
    2: [(1, 1), (700, 3), (3, 1100), (33, 33), (19, 257), (5, 0)],
    3: [(1, 1, 1), (40, 3, 2), (2, 3, 300), (7, 9, 11), (3, 17, 130)],
}


def counting(rank, group=None, heading=""):
    body = f"buffer $x\n{FLAT[rank]}\n%old: i32 = load i32 $x[%at * 4]\n%new: i32 = add %old, 1\n"
    return kernel_from(body + "store i32 $x[%at * 4], %new", group or (1,) * rank, heading)


@pytest.mark.parametrize("target", [SIM, CRAMPED, CPU], ids=["sim", "cramped", "cpu"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("group", [None, (2, 3, 5)])
@pytest.mark.parametrize("shape_class", [GENERAL, LONG, PLANE])
def test_each_thread_runs_once(target, rank, group, shape_class):
    built = build(counting(rank), target, shape_class, group and group[-rank:])
    for shape in SHAPES[rank]:
        x = np.zeros(math.prod(shape) + 9, np.int32)
        launch(built, target, shape, x=x)
        assert x.tolist() == [1] * math.prod(shape) + [0] * 9


def test_whole_groups_keep_their_shape_across_dispatches():
    body = f"buffer $x\n{FLAT[2]}\n%l: i32 = local_index\nstore i32 $x[%at * 12], %gi\n"
    body += "store i32 $x[%at * 12 + 4], %gj\nstore i32 $x[%at * 12 + 8], %l"
    x = np.zeros((10, 21, 3), np.int32)
    run(kernel_from(body, (2, 3), "cooperative"), CRAMPED, (10, 21), x=x)
    i, j = np.indices((10, 21))
    np.testing.assert_array_equal(x, np.stack([i // 2, j // 3, i % 2 * 3 + j % 3], -1))


def test_groups_start_in_ascending_order():
    kernel = counting(3, heading="cooperative")
    started = []
    for (x, y, z), values in build(kernel, CRAMPED, None).dispatches((3, 5, 7)):
        firsts = [values[axis.first_group] for axis in kernel.axes]
        started += [tuple(np.add(firsts, step)) for step in itertools.product(range(z), range(y), range(x))]
    assert started == list(itertools.product(range(3), range(5), range(7)))


@pytest.mark.parametrize("shape_class", [GENERAL, LONG])
@pytest.mark.parametrize("group", [None, (192,)])
@pytest.mark.parametrize("target", [BARE, replace(CPU, limits=BARE.limits)], ids=["gpu", "cpu"])
def test_the_last_threads_of_the_largest_launch(shape_class, group, target):
    body = "buffer $x\n%back: i32 = sub 2147483646, %i\nstore i32 $x[%back * 4], %i"
    kernel = kernel_from(body)
    built = build(kernel, target, shape_class, group)
    (count, _, _), values = built.dispatches((2**31 - 1,))[-1]
    values[kernel.axes[0].first_group] += count - 1

    class LastGroup:
        shader, params, buffers, reports = built.shader, built.params, built.buffers, None

        def dispatches(self, shape):
            return [((1, 1, 1), values)]

    x = np.zeros(4096, np.int32)
    launch(LastGroup(), target, (), x=x)
    assert x[:100].tolist() == [2**31 - 2 - back for back in range(100)]


@pytest.mark.parametrize("shape", [(10**6, 3), (10**6, 1), (3, 10**6), (10**5, 33), (10**5, 3, 3), (2, 2, 10**5)])
def test_few_threads_idle_in_thin_launches(shape):
    built = build(counting(len(shape)), NATIVE, GENERAL)
    launched = sum(math.prod(groups) for groups, _ in built.dispatches(shape)) * built.shader.group_size
    assert math.prod(shape) <= launched < 2 * math.prod(shape)


def test_small_launches_share_one_class():
    assert {grid_class(shape, NATIVE) for shape in SHAPES[2]} == {GENERAL}


@pytest.mark.parametrize(
    ("body", "group", "message"),
    [
        ("", 512, "512 threads.*max_group_size is 256"),
        ("shared $tile: f32[5000]\nstore f32 $tile[%i], 1.0", 1, "20,000 bytes.*'tile'.*16,384"),
        (
            "".join(f"buffer $b{k}\n" for k in range(8)) + "".join(f"store i32 $b{k}[0], 1\n" for k in range(8)),
            1,
            "8 separate arrays.*max_buffers is 7",
        ),
        ("buffer $x\n%0: i64 = atomic_add i64 $x[0], 1:i64", 1, '"atomic_i64"'),
        ("buffer $x\natomic_store i32 $x[0], 1 order release", 1, '"atomic_order"'),
        ("fence 4", 1, '"atomic_seq_cst"'),
    ],
    ids=["group", "shared", "buffers", "atomic_i64", "order", "fence"],
)
def test_limits_are_named(body, group, message):
    with pytest.raises(UnsupportedError, match=message):
        build(kernel_from(body, (group,), "cooperative"), BARE, None)
