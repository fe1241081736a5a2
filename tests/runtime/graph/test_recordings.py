import copy
import gc
import json
import threading

import numpy as np
import pytest
from support.launches import bump, saxpy

import shoal
from shoal import global_id, i32, kernel, profile, record


def test_a_replay_freezes_scalars_and_sees_live_arrays(shoal_device):
    x, total = shoal.ones(300), shoal.zeros(300)
    with record() as step:
        scratch = shoal.zeros(300)
        saxpy[300](2.0, x, scratch)
        saxpy[300](1.0, scratch.copy(), total)
        del scratch
    assert (total[299], step.launches, step.device) == (2, 2, shoal_device)
    bystanders = [shoal.full(300, 9.0) for _ in range(4)]  # these would get the scratch, had the recording let it go
    x[...] = 10
    step.replay(3)
    step.replay(0)
    step.replay()
    del step
    gc.collect()
    assert set(total.tolist()) == {82}
    assert {value for array in bystanders for value in array.tolist()} == {9}
    shoal_device.synchronize()
    assert not shoal_device._context.deferred_releases


def test_errors_in_a_replay_are_raised(plain_device):
    x = shoal.zeros(2, i32)
    with record() as step:
        bump[3](x)
    for _ in range(2):
        with pytest.raises(shoal.BoundsError):
            x.numpy()
        step.replay()
    with pytest.raises(shoal.BoundsError):
        plain_device.synchronize()


def test_captures_are_frozen_and_creation_is_recorded(sim_device):
    amount = 1

    @kernel
    def add(x):
        x[global_id()] += amount

    with record() as step:
        x = shoal.arange(3) + shoal.full(3, 10)
        x[0] = 5
        add[3](x)
    amount = 100
    x[...] = 0
    step.replay()
    assert x.tolist() == [6, 12, 13]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda x: x.numpy(), "a read-back can't be recorded"),
        (lambda x: x[0], "a read-back"),
        (lambda x: shoal.asarray([1]), "a host array"),
        (lambda x: x + np.ones(2, i32), "a host array"),
        (lambda x: x.fill([1, 2]), "a host array"),
        (lambda x: bump[1](np.ones(1, i32)), "a NumPy array"),
        (lambda x: (bump[1](x), shoal.zeros(1, device="sim+portable")), "one device"),
    ],
)
def test_what_cannot_be_replayed_is_refused(sim_device, act, message):
    x = shoal.zeros(2, i32)
    with pytest.raises(ValueError, match=message), record() as step:
        act(x)
    with pytest.raises(ValueError, match="raised an error"):
        step.replay()
    assert x[1] == 0


def test_recordings_nest_and_belong_to_their_thread(sim_device):
    x, other = shoal.zeros(1, i32), shoal.zeros(1, i32)
    with record() as outer:
        with record() as inner:
            bump[1](x)
            with pytest.raises(ValueError, match="hasn't ended"):
                inner.replay()
        inner.replay(2)
        thread = threading.Thread(target=bump[1], args=(other,))
        thread.start()
        thread.join()
    outer.replay()
    assert (x[0], other[0], inner.launches, outer.launches) == (6, 1, 1, 3)
    with pytest.raises(ValueError, match="negative"):
        outer.replay(-1)


def test_a_profile_times_each_kernel(plain_device, tmp_path):
    x = shoal.ones(5000)
    with record() as step:
        saxpy[5000](1.0, x, shoal.zeros_like(x))
    with profile() as times:
        counts = shoal.zeros(5000, i32)
        bump[5000](counts)
        step.replay(2)
    bump[5000](counts)
    assert counts[4999] == 2
    assert {name: spent.launches for name, spent in times.kernels.items()} == {"bump": 1, "saxpy": 2}
    assert (times.launches, times.bytes_allocated) == (3, 20_000)
    starts = [event.start for event in times.events]
    assert starts == sorted(starts)
    assert min(event.seconds for event in times.events) > 0
    assert str(times).split()[:2] == ["kernel", "launches"]
    assert "<td>saxpy</td><td>2</td>" in times._repr_html_()
    times.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["bump", "saxpy", "saxpy"]
    assert sum(event.get("dur", 0) for event in events) == pytest.approx(times.seconds * 1e6)


def test_an_elementwise_function_can_be_recorded(sim_device):
    @shoal.elementwise
    def scaled(value, factor):
        return value * factor

    x = shoal.ones(2)
    with shoal.record() as step:
        copy.copy(scaled)(x, 2.0, out=x)
    step.replay(2)
    assert x.tolist() == [8, 8]
