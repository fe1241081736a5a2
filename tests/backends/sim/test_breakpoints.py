"""`breakpoint()` in a kernel, under the real pdb."""

import io
import pdb
import sys

import numpy as np
import pytest

import shoal
from shoal import barrier, f32, global_id, i32, kernel, local_id, shared, vec2

pytestmark = pytest.mark.usefixtures("sim_device")


@kernel(group_size=2)
def paused(x, scale: f32):
    i = global_id()
    tile = shared(vec2, 2)
    v = vec2(x[i], scale)
    tile[local_id()] = v
    barrier()
    if i != 1:
        breakpoint()
    x[i] = tile[1 - local_id()].x * scale


@kernel
def paused_in_a_loop(out):
    row, column = global_id(0), global_id(1)
    for turn in range(2):
        out[row, column] += turn + column
        breakpoint()


@pytest.fixture
def session(monkeypatch):
    """Runs a launch while typing these commands, and gives what pdb answered."""

    def run(launch, *args, typed, thread=""):
        keys, screen = io.StringIO(typed.replace("; ", "\n") + "\n"), io.StringIO()

        def hook():
            pdb.Pdb(stdin=keys, stdout=screen, nosigint=True, readrc=False).set_trace(sys._getframe(1))

        monkeypatch.setattr(sys, "breakpointhook", hook)
        monkeypatch.setenv("SHOAL_BREAK_THREAD", thread)
        monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
        launch(*args)
        return [answer.strip() for answer in screen.getvalue().split("(Pdb) ")]

    return run


def test_all_threads_at_once(session):
    x = np.arange(4, dtype=f32)
    where, ids, vectors, _ = session(paused[4], x, 10.0, typed="p i.tolist(); p v[2]; c")
    assert f"test_breakpoints.py({paused.__wrapped__.__code__.co_firstlineno + 8})paused()" in where
    assert "-> breakpoint()" in where
    assert (ids, vectors) == ("[0, 2, 3]", "vec2(3.0, 10.0)")
    assert x.tolist() == [10, 0, 30, 20]


def test_one_chosen_thread(session):
    x = np.arange(4, dtype=f32)
    assert session(paused[4], x, 10.0, typed="p int(i), v; c", thread="2")[1:] == ["(2, vec2(2.0, 10.0))", ""]
    assert session(paused[4], x, 10.0, typed="", thread="1") == [""]


def test_arrays_show_what_they_hold_at_that_moment(session):
    x, typed = shoal.arange(8.0)[::-2], "p x.tolist(); p tile.tolist(); p tile.shape; c"
    assert session(paused[4], x, 1.0, typed=typed, thread="2")[1:3] == [
        "[7.0, 5.0, 3.0, 1.0]",
        "[[3.0, 1.0], [1.0, 1.0]]",
    ]
    assert session(paused[4], x, 1.0, typed=typed)[3] == "(3, 2, 2)"


def test_a_thread_of_two_axes_stops_in_each_turn_of_a_loop(session):
    typed = "p int(row), int(column), int(turn); c; " * 2
    answers = session(paused_in_a_loop[2, 3], np.zeros((2, 3), i32), typed=typed, thread="1,2")
    assert answers[1::2] == ["(1, 2, 0)", "(1, 2, 1)"]


def test_a_wrong_choice_of_thread_is_explained(session):
    with pytest.raises(shoal.DeviceError, match="an integer for each axis"):
        session(paused_in_a_loop[2, 3], np.zeros((2, 3), i32), typed="", thread="1")
