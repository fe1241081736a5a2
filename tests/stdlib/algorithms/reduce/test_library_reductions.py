"""Reductions against NumPy, on the simulator."""

import functools
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.folds import SCALARS, Particle, abut, assert_same, examples, intervals, numbers, policies, seeds, sizes

import shoal
from shoal import add, and_, f32, i32, mat2, maximum, minimum, mul, or_, vec3, xor

pytestmark = pytest.mark.usefixtures("on_sim")
UFUNCS = {
    add: np.add,
    mul: np.multiply,
    minimum: np.minimum,
    maximum: np.maximum,
    and_: np.bitwise_and,
    or_: np.bitwise_or,
    xor: np.bitwise_xor,
}
shapes = st.lists(st.sampled_from([1, 2, 3, 9, 40, 70]), min_size=2, max_size=3).filter(lambda s: np.prod(s) < 20_000)


@pytest.mark.parametrize("dtype", SCALARS, ids=str)
def test_every_scalar_type(dtype):
    x = numbers(5000, dtype, 0)
    for op in (add, maximum):
        assert_same(shoal.reduce(x, op), UFUNCS[op].reduce(x, dtype=dtype))
    assert_same(shoal.sum(x), x.sum())
    assert_same(shoal.argmin(x), np.int32(x.argmin()))


@pytest.mark.parametrize("op", UFUNCS)
def test_named_operators_and_their_identities(op):
    x = numbers(700, "i2", 1) | 1
    assert_same(shoal.reduce(x, op), UFUNCS[op].reduce(x, dtype=x.dtype))
    assert_same(shoal.reduce(x, UFUNCS[op]), shoal.reduce(x, op))
    neutral = shoal.reduce(x[:0], op)
    assert neutral.dtype == x.dtype
    assert_same(op(neutral, x), x)


@pytest.mark.parametrize("length", [2, 4, 6, 8, 12, 16, 28, 32])
def test_short_lines_are_read_in_runs(length):
    for dtype in ("i1", "i4"):
        x = numbers((70, length), dtype, length)
        assert_same(shoal.reduce(x, axis=1), x.sum(1, dtype))
    starts, stops = (column.reshape(70, length) for column in intervals(70 * length))
    assert_same(shoal.reduce((starts, stops), abut, axis=1), (starts[:, 0], stops[:, -1]))


def test_twins_from_python():
    x = numbers(99, "i4", 2)
    assert [shoal.reduce(x, op) for op in (min, max, operator.xor)] == [x.min(), x.max(), np.bitwise_xor.reduce(x)]
    assert shoal.reduce(np.empty(0, "f4"), min) == np.inf


def test_the_operator_sees_only_neighbours_in_order(each_width):
    @examples(12)
    @given(sizes(least=1))
    def check(n):
        assert shoal.reduce(intervals(n), abut) == (1, n + 1)
        assert shoal.reduce(intervals(n), abut, init=(0, 1)) == (0, n + 1)

    check()


def test_three_passes():
    with policies("reduce", threads=4, items=2, max_batches=2, max_unsplit=1), shoal.profile() as seen:
        assert shoal.reduce(intervals(1000), abut) == (1, 1001)
    assert seen.launches == 3


@pytest.mark.parametrize("like", ["gpu", "plain_gpu", "cpu"])
def test_the_policies_of_other_devices(like):
    x = numbers(70_001, "i4", 3)
    with policies("reduce", like=like):
        assert shoal.reduce(x) == x.sum(dtype=np.int32)
        assert shoal.reduce(intervals(40_003), abut) == (1, 40_004)


@examples(25)
@given(shapes, st.data())
def test_order_along_any_axis(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    starts, stops = intervals(*shape, axis=axis)
    assert_same(shoal.reduce((starts, stops), abut, axis=axis), (starts.min(axis), stops.max(axis)))


@examples(25)
@given(shapes, seeds, st.data())
def test_numpy_twins_along_axes(shape, seed, data):
    x = numbers(shape, "f4", seed)
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1))))
    keepdims = data.draw(st.booleans())
    assert_same(shoal.sum(x, axes, keepdims=keepdims), x.sum(axes, keepdims=keepdims))
    assert_same(shoal.argmax(x, axis, keepdims=keepdims), x.argmax(axis, keepdims=keepdims).astype(np.int32))
    np.testing.assert_allclose(shoal.mean(x, axis, keepdims=keepdims), x.mean(axis, keepdims=keepdims), rtol=1e-6)


@pytest.mark.parametrize("name", ["sum", "prod", "min", "max", "any", "all"])
def test_numpy_twins(name):
    x, mask = numbers((7, 300), "i2", 4) % 5, numbers(300, "?", 5)
    ours, theirs = getattr(shoal, name), getattr(np, name)
    assert_same(ours(x), theirs(x))
    named = {"where": mask} | ({} if name in ("any", "all") else {"initial": 3})
    assert_same(ours(x, 1, **named), theirs(x, 1, **named))


def test_mean():
    x = numbers((5, 400), "i4", 6)
    assert shoal.mean(x).dtype == np.float32
    assert shoal.mean(x) == pytest.approx(x.mean(), rel=1e-6)
    assert_same(shoal.mean(x, dtype=np.float64), x.mean())
    assert_same(shoal.mean(x // 4096, dtype=i32), np.mean(x // 4096, dtype=np.int32))
    np.testing.assert_allclose(shoal.mean(x, 1, where=x > 0), x.mean(1, where=x > 0), rtol=1e-6)
    assert_same(shoal.mean(np.full(5000, 100, np.float16)), np.float16(100))
    assert np.isnan(shoal.mean(x[:0]))


@examples(20)
@given(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]), min_size=1, max_size=80))
def test_nan_and_infinities(values):
    x = np.array(values, np.float32)
    assert_same((shoal.min(x), shoal.max(x)), (x.min(), x.max()))
    assert (shoal.argmin(x), shoal.argmax(x)) == (x.argmin(), x.argmax())
    assert shoal.array_equal(x, x) is np.array_equal(x, x)
    assert shoal.array_equal(x, x, equal_nan=True) is True


def test_array_equal():
    x = numbers((4, 300), "i4", 7)
    assert shoal.array_equal(x, x.astype(np.int64))
    assert not shoal.array_equal(x, x.T)
    assert not shoal.array_equal(x, np.where(x == x[3, 299], 0, x))
    assert shoal.array_equal([], [])


def test_empty_axes():
    x = np.empty((3, 0), np.int32)
    assert_same(shoal.sum(x, 1), x.sum(1))
    assert_same(shoal.sum(x, 0), x.sum(0))
    assert_same(shoal.reduce(x, lambda a, b: b, axis=1, init=7), np.full(3, 7, np.int32))


def test_strided_and_transposed_arrays():
    host = numbers((70, 90), "i4", 8)
    x = shoal.asarray(host)
    for view in (lambda a: a.T, lambda a: a[::-2, 1::3], lambda a: a[:, 1:]):
        for axis in (None, 0, 1):
            assert_same(shoal.sum(view(x), axis), view(host).sum(axis))
    assert shoal.argmax(x.T) == host.T.argmax()
    assert shoal.reduce(x.reshape(-1)[1:]) == host.flat[1:].sum(dtype=np.int32)


def test_vectors_matrices_and_structs():
    points = numbers((900, 3), "f4", 9)
    total = shoal.reduce(shoal.asarray(points, vec3))
    assert isinstance(total, vec3)
    assert_same(total, points.sum(0))
    assert_same(shoal.reduce(shoal.asarray(points, vec3), minimum, init=-1.5), np.minimum(points.min(0), -1.5))
    turns = np.array([[[0, 1], [1, 0]], [[1, 0], [0, -1]]], np.float32)[numbers(600, "u1", 9) % 2]
    assert_same(shoal.reduce(shoal.asarray(turns, mat2), lambda a, b: a @ b), functools.reduce(np.matmul, turns))
    particles = np.zeros(900, Particle)
    particles["position"], particles["mass"], particles["charge"] = points, np.arange(900) % 301, np.arange(900)
    heaviest = shoal.reduce(particles, lambda a, b: b if b.mass > a.mass else a)
    assert heaviest == Particle(vec3(*points[300]), 300, False, 300.0)


def test_values_too_large_for_one_in_each_thread_to_be_shared(on_portable_sim):
    x = numbers((2, 300, 4, 4), "f4", 12)
    pair = tuple(shoal.asarray(half, shoal.mat4) for half in x)
    with policies("reduce", like="plain_gpu"):
        assert_same(np.array(shoal.reduce(pair)), x.sum(1))


def test_tuples_add_by_item_and_order_lexicographically():
    x, y = numbers(600, "u1", 10) % 3, numbers(600, "f4", 11)
    assert shoal.reduce((x, y), add) == (x.sum(dtype=np.uint8), y.sum())
    assert shoal.reduce((x, y), max) == max(zip(x, y, strict=True))


def test_dtype_converts_elements_and_init():
    x = np.full(300, 200, np.uint8)
    assert_same(shoal.reduce(x, dtype=f32, init=0.5), np.float32(60000.5))
    assert_same(shoal.reduce(np.array([1.9, 2.9], "f4"), dtype=i32), np.int32(3))


@examples(12)
@given(st.integers(0, 3000), seeds)
def test_predicates_and_products(n, seed):
    x, y = numbers(n, "i4", seed) % 1000, numbers(n, "i4", seed + 1) % 1000
    assert_same(shoal.transform_reduce((x, y), lambda a, b: abs(a - b), max, init=0), np.abs(x - y).max(initial=0))
    assert_same(shoal.inner_product(x, y), x @ y)
    assert_same(shoal.count_if(x, lambda v: v % 3), np.int32(np.count_nonzero(x % 3)))
    first = np.int32(next(iter(np.flatnonzero(x == 7)), -1))
    assert_same(shoal.find_if(x, lambda v: v == 7), first)
    assert_same(shoal.mismatch(x, np.where(x == 7, 8, x)), first)
    assert shoal.mismatch(x, x + 10, equal=lambda a, b: a % 10 == b % 10) == -1


@pytest.mark.parametrize("block", [4, 128])
def test_segments_of_any_length(each_width, block):
    lengths = st.lists(st.sampled_from([1, 1, 2, 8, 9, 127, 128, 129, 700]), min_size=1, max_size=12)

    @examples(6)
    @given(lengths, st.integers(0, 5))
    def check(lengths, skipped):
        offsets = np.cumsum([skipped, *lengths])
        starts = np.arange(offsets[-1] + 3, dtype=np.int32)
        starts += np.searchsorted(offsets, starts, "right")  # so that segments don't abut
        with policies("segmented_reduce", block=block):
            found = shoal.segmented_reduce((starts, starts + 1), offsets, abut)
        assert_same(found, (starts[offsets[:-1]], starts[offsets[1:] - 1] + 1))

    check()


def test_empty_segments():
    x = np.array([3, 1, 4], np.int32)
    assert shoal.segmented_reduce(x, [0, 0, 2, 2, 3], minimum).tolist() == [2**31 - 1, 1, 2**31 - 1, 4]
    assert shoal.segmented_reduce(x, [0, 0, 3], init=10).tolist() == [10, 18]
    assert shoal.segmented_reduce(x[:0], [0, 0]).tolist() == [0]
    assert_same(shoal.segmented_reduce(x, [0]), x[:0])
