"""What the simulator tells a user about each kind of race and uninitialised read, from Python source."""

import pickle
import re

import numpy as np
import pytest

import shoal
from shoal import DeviceError, RaceError, i32, vec3

pytestmark = pytest.mark.usefixtures("sim_device")


@shoal.struct
class Body:
    position: vec3
    count: i32


def kernel_of(*lines):
    """A kernel of `x` in groups of 64, with `i`, `t` and a shared `tile`. Its own lines are numbered from 5."""
    head = ["i, t = global_id(), local_id()", "tile = shared(i32, 64)"]
    text = "\n    ".join(["@kernel(group_size=64)\ndef k(x, y=None):", *head, *lines])
    names = "kernel global_id local_id shared barrier atomic subgroup i32 vec3"
    return shoal.from_source(text, {name: getattr(shoal, name) for name in names.split()})


def complaint(launch, *args, error=RaceError):
    with pytest.raises(error) as caught:
        launch(*args)
        shoal.device().synchronize()
    return str(caught.value)


def accesses(message):
    return [
        (how, int(who), int(line)) for how, who, line in re.findall(r"(.+) by thread (\d+).*\n.*line (\d+)", message)
    ]


RACES = {
    "two writes in a buffer": (["x[i // 2] = i"], "x[0]", [("write", 0, 5), ("write", 1, 5)]),
    "two writes of one value": (["if i in (3, 9): x[7] = 1"], "x[7]", [("write", 3, 5), ("write", 9, 5)]),
    "a read after a write": (["x[i] = i", "if i == 5: x[i] = x[6]"], "x[6]", [("write", 6, 5), ("read", 5, 6)]),
    "a write after a read": (["v = x[i ^ 1]", "x[i] = v"], "x[0]", [("read", 1, 5), ("write", 0, 6)]),
    "two groups, despite a barrier": (
        ["x[i] = i", "barrier()", "if i == 0: x[0] = x[64]"],
        "x[64]",
        [("write", 64, 5), ("read", 0, 7)],
    ),
    "a write beside an atomic": (
        ["if i == 3: x[0] = 0", "if i == 70: atomic.add(x, 0, 1)"],
        "x[0]",
        [("write", 3, 5), ("atomic update", 70, 6)],
    ),
    "a read beside an atomic": (
        ["if i == 2: atomic.max(x, 0, 9)", "if i == 1: x[1] = x[0]"],
        "x[0]",
        [("atomic update", 2, 5), ("read", 1, 6)],
    ),
    "an atomic read beside a write": (
        ["if i == 2: x[0] = 9", "if i == 1: x[1] = atomic.load(x, 0)"],
        "x[0]",
        [("write", 2, 5), ("atomic read", 1, 6)],
    ),
    "two writes in shared memory": (
        ["tile[t // 2] = i", "barrier()", "x[i] = tile[0]"],
        "shared tile[0]",
        [("write", 0, 5), ("write", 1, 5)],
    ),
    "no barrier before a shared read": (
        ["tile[t] = i", "x[i] = tile[63 - t]"],
        "shared tile[63]",
        [("write", 63, 5), ("read", 0, 6)],
    ),
    "no barrier at the end of a loop": (
        ["for turn in range(2):", "    tile[t] = turn", "    barrier()", "    x[i] += tile[t ^ 1]"],
        "shared tile[0]",
        [("read", 1, 8), ("write", 0, 6)],
    ),
    "a subgroup barrier for two subgroups": (
        ["tile[t] = i", "subgroup.barrier()", "x[i] = tile[t ^ 32]"],
        "shared tile[32]",
        [("write", 32, 5), ("read", 0, 7)],
    ),
}


@pytest.mark.parametrize("case", RACES)
def test_a_race_names_the_element_both_threads_and_both_lines(case):
    lines, element, expected = RACES[case]
    k = kernel_of(*lines)
    message = complaint(k[128], shoal.zeros(128, i32))
    assert message.startswith(f"data race on {element}")
    assert accesses(message) == expected
    assert all(lines[line - 5].strip() in message for _, _, line in expected)
    assert complaint(k[128], shoal.zeros(128, i32)) == message


@pytest.mark.parametrize(
    "lines",
    [
        ["tile[t] = i", "barrier()", "x[i] = tile[63 - t]"],
        ["x[i] = i", "barrier()", "v = x[i ^ 1]", "barrier()", "x[i] = v"],
        ["tile[t] = i", "subgroup.barrier()", "x[i] = tile[t ^ 31]"],
        ["atomic.add(x, 0, 1)", "x[i + 1] = atomic.load(x, 0) + x[129]"],
    ],
)
def test_their_correct_forms_run_clean(lines):
    x = shoal.zeros(130, i32)
    kernel_of(*lines)[128](x)
    assert x.numpy().any()


@pytest.mark.parametrize(
    ("make", "line", "element"),
    [
        (lambda: shoal.zeros((5, 5), i32), "x[2, 3] = i", "x[2, 3]"),
        (lambda: shoal.zeros((9, 9), i32)[7:1:-2, 1:].T, "x[4, 1] = i", "x[4, 1]"),
        (lambda: np.zeros((1, 4, 1), np.uint8), "x[0, 3, 0] = 1", "x[0, 3, 0]"),
        (lambda: shoal.zeros(5, vec3), "x[2].y = 1.0", "x[2].y"),
        (lambda: shoal.zeros(5, Body)[1:], "x[3].position.z = 1.0", "x[3].position.z"),
        (lambda: shoal.zeros(5, Body)["count"], "x[3] = 1", "x[3]"),
        (lambda: shoal.zeros(64), "grid = shared(vec3, (4, 8)); x[i] = grid[3, 5].y", "shared grid[3, 5].y"),
    ],
)
def test_elements_are_named_as_the_kernel_indexes_them(make, line, element):
    assert re.match(rf".* {re.escape(element)}[:\n]", complaint(kernel_of(line)[64], make()))


def test_an_access_in_a_helper_shows_its_caller():
    k = kernel_of("def put(v): x[0] = v", "if i == 0: put(1)", "if i == 1: put(2)")
    assert re.findall(r"line (\d)", complaint(k[64], shoal.zeros(1, i32))) == ["5", "6", "5", "7"]


def test_a_race_through_two_arguments_that_overlap():
    x = shoal.zeros(65, i32)
    assert "data race on x[0]:" in complaint(kernel_of("x[i] = y[i]")[64], x[1:], x[:-1])


@pytest.mark.parametrize("width", [1, 2, 4, 8, 16, 32])
def test_code_that_assumes_a_subgroup_width_races_at_a_narrower_one(width):
    k = kernel_of("tile[t] = subgroup.size()", "subgroup.barrier()", "x[i] = tile[t ^ 7]")
    with shoal.device(f"sim+subgroups={width}") as device:
        assert pickle.loads(pickle.dumps(device)) is device
        x = shoal.zeros(64, i32)
        if width < 8:
            assert "data race" in complaint(k[64], x)
        else:
            k[64](x)
            assert (x.numpy() == width).all()


@pytest.mark.parametrize(
    ("lines", "element", "reader"),
    [
        (["x[i] = y[i]"], "y[0]", ("read", 0, 5)),
        (["if i != 9: y[i] = 1", "x[i] = y[i]"], "y[9]", ("read", 9, 6)),
        (["atomic.add(y, 3, 1)"], "y[3]", ("atomic update", 0, 5)),
        (["if t < 60: tile[t] = 1", "barrier()", "x[i] = tile[63 - t]"], "shared tile[63]", ("read", 0, 7)),
    ],
)
def test_an_uninitialised_read_names_the_element_thread_and_line(lines, element, reader):
    message = complaint(kernel_of(*lines)[64], shoal.zeros(64, i32), shoal.empty(64, i32))
    assert message.startswith(f"read of uninitialised memory at {element}")
    assert accesses(message) == [reader]


def test_a_reused_buffer_is_uninitialised_again_and_the_library_notices_too():
    shoal.ones(1000, i32).numpy()
    assert "uninitialised" in complaint(shoal.reduce, shoal.empty(1000, i32))


def test_a_wait_that_can_never_end_is_an_error():
    k = kernel_of("while atomic.load(x, 0) == 0:", "    pass", "x[i + 1] = 1")
    assert "line 5" in complaint(k[64], shoal.zeros(65, i32), error=DeviceError)
