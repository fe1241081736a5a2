"""`compare` works on private copies, which overlap as the originals do."""

import functools
import types
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings

import shoal
from shoal import compare, global_id, i32, kernel, view
from shoal.testing import arrays, views

pytestmark = pytest.mark.usefixtures("sim_device")
SIMS = ["sim", "sim+portable"]
TALLY = None
settings_module = types.ModuleType("settings_module")


class Shelf:
    table = None

    def bump(self, i):
        self.table[i] += 1


@dataclass(frozen=True, slots=True)
class Box:
    items: dict


@kernel
def write_then_read(first, second, out):
    i = global_id()
    first[i] = i + 100
    out[i] = second[i]


def numpy_write_then_read(first, second, out):
    first[:] = np.arange(len(first)) + 100
    out[:] = second


def bump_tally(i):
    TALLY[i] += 1


def captors(array, patch):
    """Functions of an index that add one to that element of the array, which each reaches in its own way."""
    box, shelf = Box({"key": [array]}), Shelf()

    def by_closure(i):
        array[i] += 1

    def by_default(i, target=array):
        target[i] += 1

    def by_object(i):
        box.items["key"][0][i] += 1

    def by_module(i):
        settings_module.table[i] += 1

    patch.setitem(globals(), "TALLY", array)
    patch.setattr(settings_module, "table", array, raising=False)
    patch.setattr(Shelf, "table", array)
    return {
        "array": by_closure,
        "by_default.__defaults__[0]": by_default,
        "box.items['key'][0]": by_object,
        "table": by_module,
        "TALLY": bump_tally,
        "Shelf.table": shelf.bump,
    }


@kernel
def for_each(action):
    action(global_id())


@pytest.mark.parametrize("make", [np.asarray, shoal.asarray], ids=["numpy", "device"])
def test_captured_arrays_are_copied_compared_and_put_back(make, monkeypatch):
    array = make(np.zeros(4, i32))
    for name, action in captors(array, monkeypatch).items():
        right = compare(for_each[4], action, devices=SIMS, reference=lambda act: [act(i) for i in range(4)])
        assert right.ok and right.rows[0].compared == 4, name
        wrong = compare(for_each[3], action, devices=SIMS, reference=lambda act: [act(i) for i in range(4)])
        assert str(wrong.rows[1].first_mismatch) == f"{name}[3] is 0, expected 1"
        assert not np.asarray(array).any()
        assert TALLY is Shelf.table is settings_module.table is array


def test_a_captured_array_follows_to_each_device(plain_device):
    table = shoal.asarray([5, 6, 7])
    report = compare(
        lambda x: shoal.transform(x, lambda v: table[v]),
        shoal.asarray([2, 0]),
        devices=[plain_device],
        reference=lambda x: table.numpy()[x],
    )
    report.check()


@pytest.mark.parametrize("make", [np.asarray, shoal.asarray], ids=["numpy", "device"])
def test_views_of_one_array_still_overlap(make):
    whole, out = make(np.arange(24, dtype=i32).reshape(4, 6)), make(np.zeros(4, i32))
    column = whole[::-1, 5]
    for second, wanted in ((whole.T[5, ::-1], [100, 101, 102, 103]), (whole[:, 3], [3, 9, 15, 21])):

        def reference(first, second, out, wanted=wanted):
            numpy_write_then_read(first, second, out)
            assert out.tolist() == wanted

        compare(write_then_read[4], column, second, out, devices=SIMS, reference=reference).check()
    assert np.array_equal(np.asarray(whole).ravel(), np.arange(24)) and not np.asarray(out).any()


@settings(max_examples=25)
@given(views(arrays(i32, (3, 7))))
def test_copies_keep_values_and_layout(x):
    seen = []
    assert compare(lambda a: seen.append(a) or a, x, devices="sim", reference=lambda _: x.tolist()).ok
    assert seen[0].strides == x.strides and not np.shares_memory(seen[0], x)


def test_a_read_only_array_stays_so():
    x = np.broadcast_to(i32(1), 4)
    assert "read-only" in str(compare(write_then_read[4], x, x, np.zeros(4, i32), devices=SIMS).reference.error)


def test_an_object_may_swap_its_arrays():
    class Stepper:
        def __init__(self):
            self.now, self.steps = shoal.asarray([1, 2]), 0

        def step(self, by):
            self.now, self.steps = self.now + by, self.steps + 1

    stepper = Stepper()
    assert compare(stepper.step, 1, devices=SIMS).ok
    wrong = compare(Stepper.step, stepper, 1, devices=SIMS, reference=lambda self, by: Stepper.step(self, 2))
    assert str(wrong.rows[0].first_mismatch) == "self.now[0] is 2, expected 3"
    assert (stepper.steps, stepper.now.tolist()) == (0, [1, 2])


def test_views_partials_and_generators():
    x, rng = shoal.asarray([1, 2, 3]), np.random.default_rng(1)
    squares = view.map(x, lambda v: v * v)
    assert compare(shoal.reduce, squares, devices=SIMS, reference=np.sum).ok
    assert compare(functools.partial(shoal.reduce, squares), devices=SIMS).ok
    assert compare(lambda: shoal.asarray(rng.integers(9, size=5, dtype=i32)) + x[:1], devices=SIMS).ok


def test_a_target_that_stays_on_one_device_is_not_passed():
    def pinned():
        return shoal.ones(4, device="sim") * 2

    report = compare(pinned, devices=SIMS)
    assert not report.ok and "must not choose a device" in str(report)


def test_captures_are_put_back_after_an_interrupt():
    table = kept = shoal.zeros(2)

    def interrupted():
        table[...] = 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(interrupted, devices=SIMS)
    assert table is kept and not table.numpy().any()
