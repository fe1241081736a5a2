"""`shoal.dask` against plain folds, in this process."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.folds import compose_pairs

import shoal
from shoal import f32, i64, u32

dask = pytest.importorskip("dask", reason="needs the extra dask")
da, sd = pytest.importorskip("dask.array"), shoal.dask

RANDOM = np.random.default_rng(0)
SCALE, SHIFT = RANDOM.integers(0, 2**32, (2, 7, 6), np.uint32) | np.uint32(1)


@shoal.struct
class Affine:
    scale: u32
    shift: u32

    def then(self, other):
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


def on_host(f, g):
    return tuple(part % 2**32 for part in compose_pairs(f, g))


def maps(scale, shift):
    return list(zip(scale.ravel().tolist(), shift.ravel().tolist(), strict=True))


def same(found, wanted):
    assert (found.shape, found.dtype) == (np.shape(wanted), np.asarray(wanted).dtype)
    np.testing.assert_array_equal(found.compute(), wanted, strict=True)


@pytest.fixture(autouse=True)
def _in_this_thread(sim_device):
    with dask.config.set(scheduler="synchronous"):
        yield


def divisions(length):
    return st.lists(st.integers(0, length), max_size=2).map(lambda cuts: tuple(np.diff([0, *sorted(cuts), length])))


@settings(max_examples=10)
@given(divisions(42), divisions(42), st.booleans(), st.sampled_from([None, (3, 5)]), st.sampled_from([96, 4096]))
def test_operands_keep_their_order_however_they_are_chunked(first, second, reverse, init, chunk_bytes):
    x = da.from_array(SCALE.ravel(), (first,)), da.from_array(SHIFT.ravel(), (second,))
    step, start = -1 if reverse else 1, [init] if init else []
    wanted = list(itertools.accumulate([*start, *maps(SCALE, SHIFT)[::step]], on_host))
    named = {"init": init, "reverse": reverse, "chunk_bytes": chunk_bytes}
    assert maps(*dask.compute(*sd.inclusive_scan(x, compose_pairs, **named))) == wanted[len(start) :][::step]
    if init:
        assert maps(*dask.compute(*sd.exclusive_scan(x, compose_pairs, **named))) == wanted[:-1][::step]
    if not reverse:
        assert dask.compute(*sd.reduce(x, compose_pairs, init=init, chunk_bytes=chunk_bytes)) == wanted[-1]


def test_structs_are_combined_in_c_order():
    x = sd.transform((da.from_array(SCALE, (4, 4)), da.from_array(SHIFT, (7, 4))), lambda a, b: Affine(a, b))
    total = sd.reduce(x, lambda f, g: f.then(g), init=Affine(3, 5)).compute()
    assert total.tolist() == functools.reduce(on_host, maps(SCALE, SHIFT), (3, 5))
    assert sd.inclusive_scan(x, Affine.then, axis=None)[-1].compute().tolist() == functools.reduce(
        on_host, maps(SCALE, SHIFT)
    )


@pytest.mark.parametrize("axis", [0, -1])
def test_axes_and_dtype(axis):
    x, wide = da.from_array(SCALE, (5, 4)), SCALE.astype(i64)
    same(sd.reduce(x, axis=axis, dtype=i64, init=7, chunk_bytes=64), wide.sum(axis) + 7)
    same(sd.exclusive_scan(x, axis=axis, dtype=i64), wide.cumsum(axis) - wide)


def test_no_chunk_is_larger_than_asked():
    for shape in [(1000,), (10, 100), (3, 50, 7)]:
        result = sd.transform(da.ones(shape, dtype=np.uint8), lambda v: f32(v), chunk_bytes=400)
        assert 25 < np.prod(result.chunksize) <= 100


def test_vector_and_tuple_results():
    x = np.arange(5, dtype=f32)
    pairs, (half, is_odd) = sd.transform(da.from_array(x, 2), lambda v: (shoal.vec2(v, -v), (v / 2, v % 2 == 1)))
    same(pairs, np.stack([x, -x], axis=1))
    same(half, x / 2)
    same(is_odd, x % 2 == 1)


def test_nothing_and_one():
    nothing, one = da.zeros((0, 3), dtype=f32), da.from_array(np.array(4, f32))
    same(sd.reduce(nothing, shoal.mul, axis=0), np.ones(3, f32))
    same(sd.reduce(nothing, init=2), f32(2))
    same(sd.inclusive_scan(nothing, axis=0), np.zeros((0, 3), f32))
    same(sd.reduce(one, init=2), f32(6))
    same(sd.transform(one, lambda v: -v), f32(-4))


def test_captures_are_read_at_the_call():
    table, results = np.array([10, 20], f32), []
    for step in (1, 2):
        results.append(sd.transform(da.arange(2, dtype="i4"), lambda k: table[k] + step))  # noqa: B023
        table *= 2
    np.testing.assert_array_equal(dask.compute(*results), [[11, 21], [22, 42]])


def test_faults_are_found_before_anything_runs():
    x = da.ones(4, dtype=f32)
    for error, message, call in [
        (TypeError, "must be a Dask array", lambda: sd.reduce(np.ones(3))),
        (ValueError, "one shape", lambda: sd.reduce((x, x[1:]))),
        (ValueError, "compute_chunk_sizes", lambda: sd.reduce(x[x > 0])),
        (ValueError, "needs init", lambda: sd.exclusive_scan(x, lambda a, b: a)),
        (ValueError, "needs init", lambda: sd.reduce(x[:0], lambda a, b: a)),
        (ValueError, "chunk_bytes", lambda: sd.reduce(x, chunk_bytes=0)),
        (np.exceptions.AxisError, "axis 1", lambda: sd.inclusive_scan(x, axis=1)),
        (shoal.CompileError, "missing", lambda: sd.transform(x, lambda v: v.missing)),
    ]:
        with pytest.raises(error, match=message):
            call()
