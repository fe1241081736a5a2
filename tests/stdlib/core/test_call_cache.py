"""A repeated call replays its command graph, on other arrays, captures and numbers."""

import weakref

import numpy as np
import pytest

import shoal
from shoal import BoundsError, f32, i32, nn, view
from shoal.stdlib.core.operands import LibraryCall

pytestmark = pytest.mark.usefixtures("sim_device")

OFFSET, TOTAL = 0, i32
CALLS = {
    "lambda": (lambda x, t: shoal.transform(x, lambda v: v * 2), lambda x, t: x * 2),
    "closure": (lambda x, t: shoal.count_if(x, lambda v: v > t), lambda x, t: (x > t).sum()),
    "default": (lambda x, t: shoal.transform(x, lambda v, s=t: v - s), lambda x, t: x - t),
    "init": (lambda x, t: shoal.reduce(x, lambda a, b: a + b, init=5), lambda x, t: x.sum() + 5),
    "axes": (lambda x, t: shoal.sum(x.reshape(2, 3, 2), axis=(0, 2)), lambda x, t: x.reshape(2, 3, 2).sum((0, 2))),
    "tuples": (lambda x, t: shoal.transform((x, x[::-1]), lambda a, b: (b, a + t)), lambda x, t: (x[::-1], x + t)),
    "scalars": (lambda x, t: shoal.reduce((x, x * t)), lambda x, t: (x.sum(), x.sum() * t)),
    "pairs": (lambda x, t: shoal.sort_by_key(x, -x), lambda x, t: (np.sort(x), -np.sort(x))),
    "view": (lambda x, t: shoal.cumsum(view.map(x, lambda v: v + t)), lambda x, t: np.cumsum(x + t)),
    "fused": (lambda x, t: ((x - t) ** 2).sum(), lambda x, t: ((x - t) ** 2).sum()),
    "selection": (lambda x, t: shoal.copy_if(x, lambda v: v >= t), lambda x, t: x[x >= t]),
    "runs": (lambda x, t: shoal.run_length_encode(shoal.sort(x)), lambda x, t: np.unique(x, return_counts=True)),
    "firsts": (lambda x, t: shoal.unique_consecutive(shoal.sort(x)), lambda x, t: np.unique(x)),
    "by_key": (
        lambda x, t: shoal.reduce_by_key(shoal.sort(x), shoal.sort(x), lambda a, b: a + b + t),
        lambda x, t: (keys := np.unique(x), (keys + t) * np.bincount(x)[keys] - t),
    ),
    "first_values": (
        lambda x, t: shoal.unique_by_key(*shoal.sort_by_key(x, -x)),
        lambda x, t: (np.unique(x), -np.unique(x)),
    ),
    "sets": (
        lambda x, t: shoal.set_intersection(shoal.sort(x), shoal.sort(x[:5]), less=lambda a, b: a < b),
        lambda x, t: np.sort(x[:5]),
    ),
    "partition": (lambda x, t: shoal.partition_if(x, lambda v: v > t)[1], lambda x, t: x[x <= t]),
    "order": (lambda x, t: shoal.is_sorted(x, key=lambda v: v * (t & 1)), lambda x, t: t % 2 == 0),
    "equal": (lambda x, t: shoal.array_equal(x + t % 2, x), lambda x, t: t % 2 == 0),
    "out": (lambda x, t: shoal.transform(x, lambda v: v + t, out=x), lambda x, t: x + t),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_repeated_call_plans_nothing(name, monkeypatch):
    call, reference = CALLS[name]
    results = []
    for turn in range(9):
        if turn == 6:
            monkeypatch.delattr(LibraryCall, "__init__")
        data = np.random.default_rng(turn).integers(0, 12, 12, i32)
        results.append((call(shoal.asarray(data), turn), reference(data, turn)))
    for found, wanted in results:
        np.testing.assert_array_equal(np.asarray(found), wanted)


LAYERS = {
    "softmax": lambda x, w: nn.softmax(x),
    "log_softmax": lambda x, w: nn.log_softmax(x, 0),
    "layer_norm": lambda x, w: nn.layer_norm(x, 32, w[0], w[1], out=x),
    "rms_norm": lambda x, w: nn.rms_norm(x, weight=w[0]),
}


@pytest.mark.parametrize("name", [*LAYERS, "quantised"])
def test_a_repeated_layer_plans_nothing(name, monkeypatch):
    layer, rng = LAYERS.get(name, nn.linear), np.random.default_rng(0)
    inputs = [rng.standard_normal((2, 32), f32) for _ in range(6)]
    weights = [shoal.asarray(rng.standard_normal((4, 32), f32)) for _ in inputs]
    if name == "quantised":
        weights = [nn.quantize(w, (4, 8)[k % 2], 16) for k, w in enumerate(weights)]
    with shoal.profile():  # under which every call is planned
        planned = [layer(shoal.asarray(x), w).tolist() for x, w in zip(inputs, weights, strict=True)]
    for k, (x, w) in enumerate(zip(inputs, weights, strict=True)):
        if k == 4:
            monkeypatch.delattr(LibraryCall, "__init__")
        assert layer(shoal.asarray(x), w).tolist() == planned[k]


def test_a_capture_that_changes_is_noticed(monkeypatch):
    x = shoal.arange(4)
    for offset in [1, 1, 1, 2, 2, 2, 0.5, 0.5, 0.5, 3, np.int64(2**40)]:
        monkeypatch.setitem(globals(), "OFFSET", offset)
        assert shoal.transform(x, lambda v: v + OFFSET).tolist() == [offset + k for k in range(4)]


@shoal.struct
class Pair:
    a: i32
    b: i32

    def __add__(self, other):
        return Pair(self.a + other.a + OFFSET, max(self.b, other.b))


def test_structs_are_replayed_and_their_methods_guarded(monkeypatch):
    pairs, start = shoal.asarray([Pair(1, 5), Pair(2, 7)]), Pair(10, 0)
    for turn in range(8):
        with monkeypatch.context() as patched:
            patched.setitem(globals(), "OFFSET", turn)
            if turn >= 6:
                patched.delattr(LibraryCall, "__init__")
            assert shoal.reduce(pairs, init=start) == Pair(13 + 2 * turn, 7)
            assert shoal.inclusive_scan(pairs)[1] == Pair(3 + turn, 7)
    start.a = 20
    assert [shoal.reduce(pairs, init=init).a for init in (Pair(10, 0), start)] == [13, 23]
    monkeypatch.setattr(Pair, "__add__", lambda self, other: Pair(self.a * other.a, 0))
    assert shoal.reduce(pairs, init=Pair(10, 0)) == Pair(20, 0)


def test_vectors_are_replayed(monkeypatch):
    vec2 = shoal.vec(2, f32)
    for turn in range(4):
        if turn == 3:
            monkeypatch.delattr(LibraryCall, "__init__")
        points = shoal.asarray(np.full((3, 2), turn), vec2)
        assert shoal.reduce(points, init=vec2(1, 2)) == vec2(3 * turn + 1, 3 * turn + 2)


def test_a_type_that_only_a_local_annotation_names_is_noticed(monkeypatch):
    def doubled(v):
        total: TOTAL = v
        return total + total

    x = shoal.asarray([200], shoal.u8)
    for dtype, wanted in [(TOTAL, 400)] * 3 + [(shoal.u8, 144)]:
        monkeypatch.setitem(globals(), "TOTAL", dtype)
        assert shoal.transform(x, doubled)[0] == wanted


def test_captured_arrays_are_rebound_and_never_kept():
    x = shoal.arange(4)

    def looked_up(table, out=None):
        return shoal.transform(x, lambda i: table[3 - i], out=out)

    for turn in range(5):
        table = shoal.arange(4) + turn
        assert looked_up(table).tolist() == [turn + 3, turn + 2, turn + 1, turn]
        other = shoal.empty(4, i32)
        assert looked_up(table, table if turn == 4 else other).tolist() == [turn + 3, turn + 2, turn + 1, turn]
    gone = weakref.ref(table._storage)
    del table
    assert gone() is None
    with pytest.raises(BoundsError):
        looked_up(shoal.arange(2)).numpy()


def test_a_replay_writes_after_the_deferred_readers_of_its_output():
    x, out = shoal.ones(4), shoal.zeros(4)
    for turn in range(4):
        before = out + 0
        shoal.cumsum(x * turn, out=out)
        assert (before[3], out[3]) == (4 * max(turn - 1, 0), 4 * turn)


def test_numbers_that_are_equal_but_differ_are_told_apart():
    x = shoal.asarray([-0.0], f32)
    for zero in [0.0, 0.0, 0.0, -0.0, -0.0, -0.0, 0.0]:
        assert np.signbit((x + zero)[0]) == np.signbit(shoal.reduce(x, init=zero)) == np.signbit(zero)
