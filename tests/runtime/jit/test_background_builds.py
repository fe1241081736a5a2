"""A launch at a new size doesn't wait for its own build, where no result could show the difference."""

import math
import threading
from dataclasses import replace

import numpy as np
import pytest

import shoal
from shoal import global_id, kernel
from shoal.backends.optimize.launch_policy import POLICIES
from shoal.dsl.ir.parser import parse_kernel
from shoal.runtime.jit import build_queue
from shoal.runtime.jit.background_builds import has_one_rounding, needs_stand_in
from shoal.runtime.jit.build_queue import build_later, finish_builds
from shoal.stdlib.algorithms.matmul import launching
from shoal.stdlib.algorithms.matmul.policies import CPU, MMA, SIMT, WARPGROUP_MMA

HUGE = (256, 1 << 20, 1 << 20)  # tiles that suit no product


@pytest.fixture
def worker_may_go_on(monkeypatch):
    """Launches of 2,048 threads count as large, and the worker stands still until the event is set."""
    for kind, own in POLICIES.items():
        monkeypatch.setitem(POLICIES, kind, replace(own, large_launch=2048, builds_in_background=True))
    build_later((event := threading.Event()).wait)
    yield event
    event.set()
    finish_builds()


def new_kernel(expression):
    text = f"@kernel\ndef update(x):\n    v = x[global_id()]\n    x[global_id()] = {expression}"
    return shoal.from_source(text, {"kernel": kernel, "global_id": global_id, "np": np, "opaque": shoal.opaque})


def builds_of(launched):
    return len(launched._one_axis.launchers[0].__globals__["new_configuration"].__self__._builds)


def test_the_build_at_hand_serves_until_the_better_one_is_ready(plain_device, worker_may_go_on):
    bump, x = new_kernel("v + 1"), shoal.zeros(2051)
    for threads in (5, 2050, 2050):
        bump[threads](x)
    assert builds_of(bump) == 1
    worker_may_go_on.set()
    finish_builds()
    bump[2050](x)
    assert (builds_of(bump), x.tolist()) == (2, [4] * 5 + [3] * 2045 + [0])


def test_a_background_build_gives_way_to_one_that_a_launch_waits_for(monkeypatch):
    monkeypatch.setattr(build_queue, "PAUSE_SECONDS", 0.001)
    started = threading.Event()
    with build_queue.foreground_build():
        build_later(started.set)
        assert not started.wait(0.1)
    assert started.wait(60)


def test_a_recording_and_a_fusable_kernel_wait(sim_device, worker_may_go_on):
    bump, fusable, x = new_kernel("v + 1"), new_kernel("v * v + 1"), shoal.zeros(2048)
    for launched in (bump, fusable):
        launched[5](x)
    fusable[2048](x)
    with shoal.record():
        bump[2048](x)
    assert (builds_of(bump), builds_of(fusable)) == (2, 2)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("max(v * 3, 0)", True),
        ("np.sin(-v)", True),
        ("opaque(v * 3) + 1", True),
        ("-(v * 3) + 1", False),
        ("sum(v for _ in range(3))", False),
    ],
)
def test_only_one_rounding_is_beyond_a_drivers_reach(sim_device, expression, expected):
    assert has_one_rounding(parse_kernel(new_kernel(expression).source("ir", shoal.zeros(1)))) is expected


def test_a_sort_hands_its_largest_kernel_to_another_thread(sim_device, monkeypatch):
    seen = []
    monkeypatch.setattr(type(sim_device._context.driver), "precompile", lambda *_: seen.append(threading.get_ident()))
    keys = np.arange(1000, dtype=np.int32)
    assert shoal.sort(keys, less=lambda a, b: a > b).tolist() == keys[::-1].tolist()
    assert seen and threading.get_ident() not in seen


@pytest.mark.parametrize(("dtype", "depth"), [("f4", 72), ("f2", 72), ("f4", 600)])
def test_a_product_at_a_new_size_has_the_same_bits_from_the_tiles_at_hand(
    plain_device, worker_may_go_on, monkeypatch, dtype, depth
):
    tiles = []

    def spy(device, key, stand_in_key, prepare):
        stands_in = needs_stand_in(device, key, stand_in_key, prepare)
        tiles.append((stand_in_key if stands_in else key)[0].acc.shape)
        return stands_in

    monkeypatch.setattr(launching, "needs_stand_in", spy)
    monkeypatch.setattr(plain_device._context, "library_builds", {})
    sizes = {"threads": 128, "tile_m": 64, "tile_n": 64, "small": (64, 32, 32)}
    side = 64 * (math.isqrt(plain_device._target.compute_units or 64) + 1) if plain_device._target.kind == "gpu" else 64
    host = np.random.default_rng(0).standard_normal((side, depth)).astype(dtype)
    a = shoal.asarray(host)
    with CPU.override(is_used=False), SIMT.override(**sizes), MMA.override(**sizes), WARPGROUP_MMA.override(small=HUGE):
        shoal.matmul(a[:32], a[:32].T)
        early = shoal.matmul(a, a.T).numpy()
        worker_may_go_on.set()
        finish_builds()
        late = shoal.matmul(a, a.T).numpy()
    assert tiles == [(32, 32), (32, 32), (64, 64)]
    assert early.tobytes() == late.tobytes()
    np.testing.assert_allclose(late, host.astype("f8") @ host.T, rtol=2e-3, atol=1e-3)
