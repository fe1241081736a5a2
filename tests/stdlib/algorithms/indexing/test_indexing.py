"""gather, reverse, adjacent_difference, where, concatenate and repeat, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.samples import SCALARS, THOROUGH, any_bits, assert_same_bits, generators, sizes

import shoal
from shoal import BoundsError, asarray, f32, i32, struct, u8, vec3, view

few = settings(max_examples=12)
simulated = pytest.mark.usefixtures("sim_device")
shapes = st.lists(st.integers(0, 5), min_size=1, max_size=3).map(tuple)


@struct
class Particle:
    place: vec3
    kind: u8


@few
@given(generators, sizes, sizes)
def test_every_device_moves_as_numpy_does(shoal_device, rng, n, m):
    x, rows = any_bits(rng, n + 2, np.float32), any_bits(rng, (n + 2, 3), np.uint8)
    indices, mask = rng.integers(0, n + 2, m), rng.random(n + 2) < 0.5
    counts = rng.integers(0, 4, n + 2, np.int32)
    counts[rng.integers(n + 2)] = m
    assert_same_bits(shoal.gather(rows, indices), rows[indices])
    assert_same_bits(shoal.where(mask, x, -0.0), np.where(mask, x, -0.0))
    assert_same_bits(shoal.repeat(x, counts), np.repeat(x, counts))
    assert_same_bits(shoal.concatenate([rows, rows], axis=1), np.concatenate([rows, rows], axis=1))
    if THOROUGH:
        assert_same_bits(shoal.adjacent_difference(counts), np.diff(counts, prepend=np.int32(0)))


@simulated
@pytest.mark.parametrize("dtype", [*SCALARS, np.dtype(Particle)], ids=str)
@settings(max_examples=5)
@given(generators, sizes)
def test_every_type_keeps_its_bits(dtype, rng, n):
    x, indices, mask = any_bits(rng, n + 1, dtype), rng.integers(0, n + 1, n, np.uint16), rng.random(n + 1) < 0.5
    check = assert_same_bits if dtype.names is None else assert_same_fields
    check(shoal.gather(x, indices), x[indices])
    check(shoal.reverse(x[:n]), x[:n][::-1])
    check(shoal.where(mask, x, x[::-1]), np.where(mask, x, x[::-1]))
    check(shoal.repeat(x, 3), np.repeat(x, 3))


def assert_same_fields(found, wanted):
    for name in wanted.dtype.names:
        assert_same_bits(found[name], wanted[name])


@simulated
@given(generators, shapes, shapes, st.integers(-1, 2))
@settings(max_examples=200 if THOROUGH else 15)
def test_any_shape_and_axis(rng, shape, index_shape, axis):
    x, axis = rng.integers(-99, 99, shape, np.int32), min(axis, len(shape) - 1)
    counts = rng.integers(0, 4, shape[axis])
    assert_same_bits(shoal.reverse(x), x[::-1])
    assert_same_bits(shoal.repeat(x, counts, axis), np.repeat(x, counts, axis))
    assert_same_bits(shoal.repeat(x, 2), np.repeat(x, 2))
    assert_same_bits(shoal.adjacent_difference(x, axis=axis), np.diff(x, axis=axis, prepend=np.int32(0)))
    parts = [x, np.repeat(x, counts, axis), -x]
    assert_same_bits(shoal.concatenate(parts, axis), np.concatenate(parts, axis))
    assert_same_bits(shoal.concatenate(parts, None), np.concatenate(parts, None))
    for found, wanted in zip(shoal.where(x > 0), np.where(x > 0), strict=True):
        assert_same_bits(found, wanted.astype(np.int32))
    if x.size:
        indices = rng.integers(-shape[axis], shape[axis], index_shape)
        assert_same_bits(np.take(asarray(x), indices, axis), np.take(x, indices, axis))
        assert_same_bits(shoal.gather(x, indices % len(x)), x[indices % len(x)])


@simulated
@few
@given(generators, sizes, st.sampled_from([0.0, 0.01, 0.5]), st.sampled_from([1, 256, 3000]))
def test_repeat_with_uneven_counts(rng, n, share, largest):
    counts = np.where(rng.random(n) < share, rng.integers(1, 6, n), 0)
    counts[rng.integers(0, max(n, 1), min(n, 2))] = largest
    wanted = np.repeat(np.arange(n, dtype=np.int32), counts)
    assert_same_bits(shoal.repeat(view.iota(n), counts), wanted)
    assert_same_bits(shoal.repeat(view.iota(n), counts, out=shoal.empty(len(wanted), i32)), wanted)


@simulated
def test_tuples_views_and_strides():
    x, y = np.arange(12, dtype=np.int32), np.arange(12, dtype=np.float32) / 2
    both, strided = (asarray(x), asarray(y)), asarray(x.reshape(3, 4)).T
    for function, model in [
        (lambda v: shoal.gather(v, [5, 0]), lambda v: v[[5, 0]]),
        (shoal.reverse, lambda v: v[::-1]),
        (shoal.adjacent_difference, lambda v: np.diff(v, prepend=v[:1] * 0)),
        (lambda v: shoal.repeat(v, x % 3), lambda v: np.repeat(v, x % 3)),
        (lambda v: shoal.concatenate([v, v]), lambda v: np.concatenate([v, v])),
        (lambda v: shoal.where(x % 2, v, shoal.reverse(v)), lambda v: np.where(x % 2, v, v[::-1])),
    ]:
        first, second = function(both)
        assert isinstance(first, shoal.Array)
        assert_same_bits(first, model(x))
        assert_same_bits(second, model(y))
        assert_same_bits(function(view.map(view.iota(12), lambda i: i * i)), model(x * x))
    assert_same_bits(shoal.gather(strided, asarray([3, 9, 1])[::2]), x.reshape(3, 4).T[[3, 1]])
    assert_same_bits(shoal.adjacent_difference(strided, axis=0)[1:], np.ones((3, 3), np.int32))


@simulated
def test_out_may_be_an_input():
    start = np.array([3, 0, 2, 1], np.int32)
    for function, wanted in [
        (lambda a: shoal.gather(a, a, out=a), start[start]),
        (lambda a: shoal.reverse(a, out=a), start[::-1]),
        (lambda a: shoal.adjacent_difference(a, out=a), [3, -3, 2, -1]),
        (lambda a: shoal.where(a, a[::-1], 9, out=a), [1, 9, 0, 3]),
        (lambda a: shoal.concatenate([a[2:], a[:2]], out=a), [2, 1, 3, 0]),
        (lambda a: shoal.repeat(a[:2], a[::3], out=a), [3, 3, 3, 0]),
    ]:
        for array in (asarray(start), start.copy()):
            assert function(array) is array
            np.testing.assert_array_equal(np.asarray(array), wanted)


@simulated
def test_adjacent_difference_keeps_its_operands_in_order():
    assert shoal.adjacent_difference([1, 2, 3], lambda now, before: 10 * now + before).tolist() == [1, 21, 32]


@simulated
@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        (1, 2, i32),
        (1, 2.5, f32),
        (True, False, np.bool_),
        (np.ones(3, np.uint8), 7, np.uint8),
        (np.ones(3, np.bool_), 7, i32),
        (np.ones(3, np.int32), 0.5, f32),
        (np.ones(3, np.int32), np.ones((2, 1), np.float32), f32),
        (np.ones(3, np.int32), np.uint32(2**31), np.int64),
        (np.array(3, np.float16), 0.25, np.float16),
        (np.ones(3, np.float32), np.float64(0.1), np.float64),
    ],
)
def test_where_promotes_and_broadcasts(x, y, dtype):
    condition = np.array([[0.0, np.nan, -2.0], [-0.0, 0.0, 1.0]], np.float32)
    assert_same_bits(shoal.where(condition, x, y), np.where(condition, x, y).astype(dtype))


@simulated
def test_concatenate_promotes_and_takes_many_arrays():
    parts = [np.full(k, k, np.int8 if k % 2 else np.uint8) for k in range(20)]
    assert_same_bits(shoal.concatenate([asarray(part) for part in parts]), np.concatenate(parts))
    assert_same_bits(shoal.concatenate(parts[:3], dtype=f32), np.concatenate(parts[:3], dtype=f32))
    assert_same_bits(shoal.concatenate(asarray(np.eye(2, dtype=f32))), np.eye(2, dtype=f32).ravel())


@simulated
def test_numpy_calls_ours():
    x = np.array([2, 0, 1], np.int32)
    for call in (lambda v: np.where(v > 0, v, 5), lambda v: np.concatenate([v, v]), lambda v: np.repeat(v, v)):
        found = call(asarray(x))
        assert isinstance(found, shoal.Array)
        assert_same_bits(found, call(x))


@simulated
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: shoal.gather([1, 2], [2]), BoundsError, "indices holds 2"),
        (lambda: shoal.gather([1, 2], [-1]), BoundsError, "indices holds -1"),
        (lambda: shoal.gather([1, 2], np.array([2**32])), BoundsError, "indices holds 4294967296"),
        (lambda: shoal.gather([1, 2], [0.0]), TypeError, "indices must hold integers"),
        (lambda: shoal.gather([1, 2], [0], out=np.zeros(2, np.int32)), ValueError, "out has shape"),
        (lambda: np.take(asarray([1, 2]), [-3]).numpy(), BoundsError, "indices holds -3"),
        (lambda: shoal.adjacent_difference([1, 2], lambda a, b: a / b), TypeError, "op returns f32"),
        (lambda: shoal.where([True], 1), ValueError, "both x and y"),
        (lambda: shoal.where([True, False], [1, 2, 3], 0), ValueError, r"x has \(3,\)"),
        (lambda: shoal.where([True], np.ones(1, np.uint8), 300), OverflowError, "y: "),
        (lambda: shoal.where([True], np.uint64(1), np.int8(1)), TypeError, "no common type"),
        (lambda: shoal.concatenate([]), ValueError, "arrays is empty"),
        (lambda: shoal.concatenate([[[1]], [[1, 2]]]), ValueError, r"arrays\[1\] has \(1, 2\)"),
        (lambda: shoal.concatenate([[0.5]], dtype=i32), TypeError, "casting='same_kind'"),
        (lambda: shoal.repeat([1, 2], -1), ValueError, "repeats must be"),
        (lambda: shoal.repeat([1, 2], [1, -1]), ValueError, "repeats holds -1"),
        (lambda: shoal.repeat([1, 2], [1, 2, 3]), ValueError, "repeats has shape"),
        (lambda: shoal.repeat([1, 2, 3], np.array([2**32, 2**31, 1])), ValueError, "repeats adds up to more"),
        (lambda: shoal.repeat([1, 2], [1, 2], out=np.zeros(4, np.int32)), ValueError, "out has room for 4"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
