import json

import numpy as np
import pytest
from support.launches import bump

import shoal
from shoal import Const, autotune, global_id, i32, kernel, local_id
from shoal.runtime.device.disk_cache import TUNING
from shoal.runtime.jit import autotune_timing


@kernel
def advance(x, ITEMS: Const[int], by):
    for k in shoal.unroll(ITEMS):
        x[global_id() * ITEMS + k] += by


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOAL_CACHE_DIR", str(tmp_path))


@pytest.fixture
def timed(monkeypatch):
    """The trials that ran, on a clock by which two items in groups of 64 are fastest."""
    seen, measure = [], autotune_timing._seconds

    def rigged(trial, originals):
        measure(trial, originals)
        seen.append((trial.launch._specializations.cache.settings.group_size, trial.args[1]))
        return 1.0 if seen[-1] == (64, 2) else 2.0

    monkeypatch.setattr(autotune_timing, "_seconds", rigged)
    return seen


def run(x):
    tuned = autotune(advance, group_size=[32, 64], ITEMS=[1, 2])
    tuned[lambda choice: len(x) // choice["ITEMS"]](x, 5)
    return tuned.choice


def test_the_launch_happens_exactly_once(plain_device):
    x, tuned = shoal.arange(1000), autotune(bump, group_size=[32, 64, 1 << 20])
    tuned[1000](x, by=2)
    assert x.tolist() == list(range(2, 1002))
    assert tuned.choice in ({"group_size": 32}, {"group_size": 64})


def test_the_fastest_is_remembered_for_each_size(sim_device, timed):
    x = shoal.zeros(256, i32)
    assert run(x) == {"group_size": 64, "ITEMS": 2}
    assert (set(x.tolist()), len(set(timed))) == ({5}, 4)
    timed.clear()
    assert (run(x[:200]), timed) == ({"group_size": 64, "ITEMS": 2}, [])
    run(x[:16])
    assert timed


def test_records_are_versioned_and_bad_ones_are_timed_again(sim_device, timed, monkeypatch):
    keys, put = [], TUNING.put
    monkeypatch.setattr(TUNING, "put", lambda key, blob: (keys.append(key), put(key, blob)))
    x = shoal.zeros(8, i32)
    run(x)
    assert json.loads(TUNING.get(keys[0]))["version"] == 1
    put(keys[0], b'{"version": 1, "kernel": "advance", "ranking": [1, 0, 2, 3]}')
    assert run(x) == {"group_size": 32, "ITEMS": 2}
    for bad in (b'{"version": 2, "ranking": [1, 0, 2, 3]}', b'{"version": 1, "ranking": [9]}', b"[]", b"\xff"):
        put(keys[0], bad)
        assert run(x) == {"group_size": 64, "ITEMS": 2}


def test_trials_leave_no_trace(sim_device, capsys):
    captured, host = shoal.zeros(1, i32), np.zeros(4, np.int32)

    @kernel
    def noisy(x):
        x[global_id()] += 1
        if global_id() == 0:
            captured[0] += 1
            print("once")

    with shoal.profile() as times:
        autotune(noisy, group_size=[1, 2])[2](host[::2])
    assert (host.tolist(), captured[0], times.launches, capsys.readouterr().out) == ([1, 0, 1, 0], 1, 1, "once\n")


def test_a_failing_trial_leaves_the_arrays_alone(sim_device):
    x = shoal.zeros(4, i32)
    with pytest.raises(shoal.BoundsError):
        autotune(advance, ITEMS=[1, 2])[4](x, 1)
    assert x.tolist() == [0] * 4


def test_group_sizes_that_do_not_divide_the_launch_are_passed_over(sim_device):
    @kernel
    def number(x):
        x[global_id()] = local_id()

    x, tuned = shoal.zeros(15, i32), autotune(number, group_size=[3, 4])
    for count, size in [(15, 3), (12, None), (8, 4)]:
        tuned[count](x)
        assert size in (None, tuned.choice["group_size"])
    with pytest.raises(ValueError, match="cover"):
        tuned[13](x)


def test_long_tuning_shows_progress(sim_device, monkeypatch, capsys):
    monkeypatch.setattr(autotune_timing, "_QUIET_SECONDS", 0)
    autotune(bump, group_size=[1, 2])[2](shoal.zeros(2, i32))
    assert "shoal.autotune(bump): compiling 2 of 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: autotune(len), TypeError, "takes a @kernel"),
        (lambda: autotune(advance, TILE=[1]), TypeError, "no parameter 'TILE'"),
        (lambda: autotune(advance, ITEMS=2), TypeError, "list of values"),
        (lambda: autotune(advance, ITEMS=[]), ValueError, "no values"),
        (lambda: autotune(advance, ITEMS=[1])[1](None, ITEMS=2), TypeError, "autotune chooses ITEMS"),
    ],
)
def test_mistakes_are_named(act, error, message):
    with pytest.raises(error, match=message):
        act()
