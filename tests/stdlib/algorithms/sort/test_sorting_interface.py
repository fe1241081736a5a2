"""What the sorts promise beside their results: errors, recording and scratch memory."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.orders import assert_same, make

import shoal
from shoal.backends.sim.driver import DEFAULT_TARGET
from shoal.backends.sim.program import SimProgram
from shoal.runtime.device.api import simulator

X = np.array([3, 1, 2], "i4")
POINTS = np.zeros(3, [("x", "f4"), ("y", "f4")])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: shoal.sort(POINTS), TypeError, "x: values of type .* have no order"),
        (lambda: shoal.sort(X, key=lambda v: shoal.vec2(1.0, 2.0)), TypeError, "key: values of type vec2"),
        (lambda: shoal.sort(X, key=3), TypeError, "key must be a function"),
        (lambda: shoal.sort(X, less=lambda a, b: (a, b)), TypeError, "less must return a truth value"),
        (lambda: shoal.sort(X, descending="yes"), TypeError, "descending"),
        (lambda: shoal.sort(X, axis=1), np.exceptions.AxisError, "axis 1"),
        (lambda: shoal.sort(np.int32(3)), np.exceptions.AxisError, "axis -1"),
        (lambda: shoal.sort((X, X[:2])), ValueError, r"x\[1\]"),
        (lambda: shoal.sort(X, out=np.empty(3, "f4")), TypeError, "out holds f32"),
        (lambda: shoal.argsort(X, out=np.empty(4, "i4")), ValueError, "out has shape"),
        (lambda: shoal.sort_by_key(X, X[:2]), ValueError, "keys has length 3, but values has 2"),
        (lambda: shoal.sort_by_key(X[None], X[None]), ValueError, "keys must have one axis"),
        (lambda: shoal.sort_by_key(X, X, out=X.copy()), TypeError, "out must be a pair"),
        (lambda: shoal.segmented_sort(X, [0, 2, 1]), ValueError, r"offsets\[2\] is 1 after 2"),
        (lambda: shoal.segmented_sort(X, [0, 4]), ValueError, r"offsets\[1\] is 4"),
        (lambda: shoal.segmented_sort(X, shoal.asarray([-5, 9, 1])).numpy(), ValueError, "offsets"),
        (lambda: shoal.segmented_sort(X, [0.0, 3.0]), TypeError, "offsets must hold integers"),
        (lambda: shoal.segmented_sort(X, []), ValueError, "offsets"),
        (lambda: shoal.top_k(X, 4), ValueError, "k is 4"),
        (lambda: shoal.top_k(X, -1), ValueError, "k must be"),
        (lambda: shoal.top_k(X, 1.5), TypeError, "k must be an integer"),
        (lambda: shoal.merge(X, X.astype("f4")), TypeError, "a holds i32, but b holds f32"),
        (lambda: shoal.merge_by_key(X, X, X, X[:1]), ValueError, "values_b has 1"),
        (lambda: shoal.merge_by_key(X, X, X, X[:, None]), ValueError, "values_b has"),
        (lambda: shoal.set_union(X, X[None]), ValueError, "b must have one axis"),
        (lambda: shoal.lower_bound((X, X), X), TypeError, "values holds i32"),
        (lambda: shoal.searchsorted(X, 1, "middle"), ValueError, "side"),
        (lambda: shoal.searchsorted(X, 1, sorter=[0]), ValueError, "sorter has 1"),
        (lambda: shoal.searchsorted(X, 1, sorter=[0, 5, 1]), IndexError, "sorter holds 5"),
        (lambda: shoal.searchsorted(X, [[1], [1, 2]]), ValueError, "^v: "),
        (lambda: shoal.unique(X[None], axis=0, key=abs), ValueError, "axis"),
    ],
)
def test_bad_input_names_the_argument(call, error, message):
    with shoal.device("sim"), pytest.raises(error, match=message):
        call()


def test_bad_offsets_leave_out_alone():
    with shoal.device("sim"):
        array = shoal.asarray(X)
        with pytest.raises(ValueError, match="offsets"):
            shoal.segmented_sort(array, [0, 3, 2], out=array)
        assert_same(array, X)


def test_a_mistake_in_less_points_at_the_users_line():
    with shoal.device("sim"), pytest.raises(shoal.CompileError) as caught:
        shoal.sort(X, less=lambda a, b: a.missing < b)
    assert caught.value.filename == __file__


def test_out_may_be_what_less_reads():
    with shoal.device("sim"):
        x = np.random.default_rng(0).permutation(1000).astype("i4")
        array = shoal.asarray(x)
        shoal.sort(array, less=lambda a, b: array[a] < array[b], out=array)
        assert_same(array, np.argsort(x).astype("i4"))


def test_a_recorded_sort_follows_its_data(shoal_device):
    """Which digits are skipped is decided on the device, at each replay."""
    x, out = shoal.zeros(5000, shoal.u32), shoal.empty(5000, shoal.u32)
    with shoal.record() as step:
        shoal.sort(x, out=out)
    for pattern in ("random", "some bytes"):
        x[...] = make("u4", 5000, pattern)
        step.replay()
        assert_same(out, np.sort(x.numpy()))


@pytest.mark.parametrize(("subgroup_size", "options"), [(32, {}), (1, {}), (32, {"less": lambda a, b: a < b})])
def test_scratch_is_one_copy_and_a_little(monkeypatch, subgroup_size, options):
    n = 1 << 21
    monkeypatch.setattr(SimProgram, "launch", lambda *args: None)  # only the allocations matter
    with simulator(replace(DEFAULT_TARGET, kind="gpu"), subgroup_size=subgroup_size, sanitize=False):
        x = shoal.empty(n, shoal.u32)
        with shoal.profile() as profile:
            shoal.sort(x, out=x, **options)
    assert 4 * n <= profile.bytes_allocated <= 1.05 * 4 * n


def test_repeated_calls_follow_their_data(sim_device):
    """From the third alike call on, the commands are issued without planning."""
    for seed in range(4):
        x = make("i4", 600, "some bytes", seed)
        assert_same(shoal.sort(shoal.asarray(x), descending=True), np.sort(x)[::-1])
        assert_same(shoal.argsort(shoal.asarray(x)), np.argsort(x, kind="stable").astype("i4"))


def test_more_software_threads_than_cores():
    """Groups that are descheduled for long make the look-back recount, within lavapipe's budget for loops."""
    try:
        device = shoal.device("vulkan")
    except shoal.DeviceError as error:
        pytest.skip(str(error))
    if device._target.kind != "software":
        pytest.skip("only lavapipe reads LP_NUM_THREADS")
    program = (
        "import numpy as np, shoal\n"
        "x = np.random.default_rng(0).integers(0, 2**32, 400_000, np.uint32)\n"
        "assert all((shoal.sort(x) == np.sort(x)).all() for _ in range(3))"
    )
    environment = os.environ | {"LP_NUM_THREADS": "8", "SHOAL_DEVICE": "vulkan"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=300)
