"""Changes to structs and lists reach what Python's would, or are refused: they are never lost."""

from typing import TypeVar

import numpy as np
import pytest

import shoal
from shoal import Array, f16, f32, i32, i64, kernel, local, shared, u8

pytestmark = pytest.mark.usefixtures("sim_device")
T = TypeVar("T")


@shoal.struct
class Counter:
    count: i32
    total: i32

    def take(self):
        self.count += 1
        return self.count

    def add(self, v):
        self.total += v * self.count

    def __call__(self):
        return self.take()

    def __iadd__(self, v):
        self.total += v
        return self

    def __getitem__(self, k):
        return self.take() + k

    @property
    def following(self):
        return self.take()


def run(function, *args, dtype=i32):
    out = np.zeros(4, dtype)
    kernel(function)[1](out, *args)
    return out.tolist()


def test_a_method_sees_what_its_arguments_changed():
    def body(out, counters):
        own = Counter()
        own.add(own.take() + 2)
        counters[0].add(counters[0].take() + 4)
        out[0], out[1] = own.total, counters[0].total

    assert run(body, np.zeros(1, Counter))[:2] == [3, 5]


def test_calling_a_struct_and_adding_in_place_change_it():
    def body(out, counters, n):
        own = Counter()
        for _ in range(n):
            out[0] += own() + counters[0]()
        own += 7
        out[1], out[2], out[3] = own.count, counters[0].count, own.total

    assert run(body, np.zeros(1, Counter), 3) == [12, 3, 3, 7]


def test_items_of_a_list_are_carried_round_a_loop():
    def body(out, n):
        bins = [0, 0]
        for k in range(n):
            bins[k % 2] += k
        first = 1 if n else 2
        if n > 9:
            first += 1
        pair = [first, n]
        for _ in range(n):
            pair[0] += 1
        out[0], out[1], out[2], out[3] = bins[0], bins[1], pair[0], first

    assert run(body, 4) == [2, 4, 5, 1]


def reset(counter):
    counter.count = 9


def fill(items, n):
    for k in range(n):
        items[k] = 1


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("out[0] = own.following", "following changes a struct"),
        ("out[0] = own[1]", "__getitem__ changes a struct"),
        ("reset(own)", "reset changes only its own copy of counter"),
        ("fill([0, 0], len(out))", "fill changes only its own copy of items"),
    ],
)
def test_a_change_that_would_be_lost_is_refused(statement, message):
    body = shoal.from_source(f"def body(out):\n    own = Counter()\n    {statement}", dict(globals()))
    with pytest.raises(shoal.CompileError, match=message):
        run(body)


def test_a_helper_may_change_its_copy_to_some_purpose():
    def put(counter, out):
        counter.count += 5
        out[0] = counter.count

    def body(out):
        own = Counter(1)
        put(own, out)
        scratch = local(i32, 2)
        fill(scratch, 2)
        out[1], out[2] = own.count, scratch[1]

    assert run(body) == [6, 1, 1, 0]


def test_a_sum_is_the_same_unrolled_and_as_a_loop():
    def body(out, x):
        out[0], out[1], out[2] = sum(x), sum(x[k] for k in range(2)), sum((x[0], x[1]), x.dtype(0))

    assert run(body, np.full(2, 200, u8))[:3] == [400, 400, 144]
    assert run(body, np.array([2048, 1], f16), dtype=f32)[:3] == [2049, 2049, 2048]


def test_a_number_annotated_with_a_type_variable_takes_the_arrays_type():
    @kernel
    def put(value: T, out: Array[T]):
        out[0] = value

    for value, dtype in [(0.1, np.float64), (2**40, i64), (3, np.float64), (0.5, f32)]:
        put[1](value, out := np.zeros(1, dtype))
        assert out[0] == value
    with pytest.raises(OverflowError, match="value"):
        put[1](300, np.zeros(1, u8))


def test_arrays_made_on_one_line_keep_their_own_names():
    def body(out):
        left, right = shared(i32, 2), shared(i32, 3)
        left[0] = right[len(out)]

    with pytest.raises(shoal.BoundsError, match="out of bounds for right"):
        kernel(body).options(group_size=1)[1](np.zeros(4, i32))
