"""Which wait raises a kernel's error."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import start_python

import shoal
from shoal import BoundsError, global_id, kernel, view

DATA = np.arange(10, 14, dtype=np.int32)
GOOD, BAD = np.array([1], np.int32), np.array([9], np.int32)


@kernel
def look_up(table, indices, out):
    out[global_id()] = table[indices[global_id()]]


@kernel
def overrun(x):
    x[global_id()] = 1


def launched(indices):
    out = np.zeros(1, np.int32)
    look_up[1](DATA, indices, out)
    return out[0]


ON_HOST = {
    "launch": launched,
    "library": lambda indices: shoal.gather(DATA, indices)[0],
    "elementwise": lambda indices: shoal.elementwise(lambda i: DATA[i])(indices)[0],
    "buffer": lambda indices: launched(memoryview(indices)),
}
WAITING = ON_HOST | {"reduction": lambda indices: shoal.sum(view.take(shoal.asarray(DATA), shoal.asarray(indices)))}


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture
def eager_switching():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.parametrize("name", WAITING)
def test_threads_get_their_own_errors(plain_device, eager_switching, name):
    def outcome(indices):
        try:
            return WAITING[name](indices)
        except BoundsError:
            return "raised"

    def outcomes(indices):
        with plain_device:
            return {outcome(indices) for _ in range(40)}

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(outcomes, [GOOD, BAD])) == [{11}, {"raised"}]


@pytest.mark.parametrize("name", ON_HOST)
def test_a_call_on_host_data_leaves_an_earlier_error_pending(plain_device, name):
    overrun[5](shoal.zeros(4))
    assert ON_HOST[name](GOOD) == 11
    with pytest.raises(BoundsError, match="9"):
        ON_HOST[name](BAD)
    with pytest.raises(BoundsError, match=r"x\[global_id"):
        plain_device.synchronize()
    plain_device.synchronize()


def test_a_reduction_raises_the_errors_of_its_own_thread_only(plain_device):
    x, ones = shoal.zeros(4), shoal.ones(4)
    for _ in range(3):  # planned, watched and then repeated
        in_thread(lambda: overrun[5](x))
        assert shoal.sum(ones) == 4
        with pytest.raises(BoundsError):
            x.numpy()
    for _ in range(3):
        with pytest.raises(BoundsError):
            shoal.max(shoal.gather(ones, shoal.asarray(BAD)))
        assert shoal.max(ones[:1]) == 1


def test_a_read_back_raises_its_own_threads_error_first(plain_device):
    x = shoal.zeros(4)
    in_thread(lambda: overrun[5](x))
    gathered = shoal.gather(x, shoal.asarray(BAD))
    with pytest.raises(BoundsError, match="holds 9"):
        gathered.numpy()
    with pytest.raises(BoundsError, match=r"x\[global_id"):
        gathered.numpy()


def test_a_replay_belongs_to_the_thread_that_replays_it(plain_device):
    indices, out = shoal.asarray(GOOD), shoal.zeros(1, np.int32)
    table = shoal.asarray(DATA)
    with shoal.record() as step:
        look_up[1](table, indices, out)
    indices[0] = 9
    in_thread(step.replay)
    assert shoal.sum(table) == DATA.sum()
    with pytest.raises(BoundsError):
        plain_device.synchronize()


def test_tuning_on_host_data_leaves_an_earlier_error_pending(sim_device):
    overrun[5](shoal.zeros(4))
    out = np.zeros(1, np.int32)
    shoal.autotune(look_up, group_size=[32, 64])[1](DATA, GOOD, out)
    assert out[0] == 11
    with pytest.raises(BoundsError):
        sim_device.synchronize()


def test_every_unread_error_is_shown_at_exit(tmp_path):
    program = """
        import threading, shoal
        x = shoal.zeros(4)
        thread = threading.Thread(target=shoal.gather, args=(x, shoal.asarray([7])))
        thread.start()
        thread.join()
        shoal.gather(x, shoal.asarray([8]))
    """
    _, shown = start_python(tmp_path, program, SHOAL_DEVICE="sim").communicate(timeout=120)
    assert "holds 7" in shown
    assert "holds 8" in shown
