"""scatter, by each of its methods, against NumPy."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from support.samples import SCALARS, THOROUGH, any_bits, assert_same_bits, generators, sizes

import shoal
from shoal import BoundsError, add, asarray, f32, i32, scatter, struct, vec3, view
from shoal.runtime.device.api import simulator

few = settings(max_examples=6)
simulated = pytest.mark.usefixtures("sim_device")


@struct
class Best:
    score: f32
    index: i32


def better(a, b):
    return a if (a.score, a.index) > (b.score, b.index) else b


def assert_one_value_won(out, before, values, indices):
    candidates = {(index, value.tobytes()) for index, value in zip(indices.tolist(), values, strict=True)}
    for index, row in enumerate(out):
        assert (index, row.tobytes()) in candidates if index in indices else row.tobytes() == before[index].tobytes()


def check_duplicates(rng, n, dtype, row=()):
    before, values = any_bits(rng, (n // 3 + 1, *row), dtype), any_bits(rng, (n, *row), dtype)
    indices = rng.integers(0, len(before), n, np.int32)
    assert_one_value_won(scatter(values, indices, before.copy()), before, values, indices)


def check_combined(rng, n, dtype, ufunc, op=None, row=()):
    wanted = rng.integers(0, 5, (n // 8 + 1, *row)).astype(dtype)
    values = rng.integers(-3, 4, (n, *row)).astype(dtype)
    indices = rng.integers(0, len(wanted), n, np.int32) * (rng.random(n) < 0.6)  # many meet at 0
    found = scatter(values, indices, wanted.copy(), op or ufunc)
    ufunc.at(wanted, indices, values)
    assert_same_bits(found, wanted)


@few
@given(generators, sizes)
def test_every_device_scatters_as_numpy_does(shoal_device, rng, n):
    check_duplicates(rng, n, np.float32)
    check_duplicates(rng, n, np.uint8, (5,))
    check_combined(rng, n, np.float32, np.add)


@few
@given(generators, sizes)
def test_combining_without_atomics(shoal_device, rng, n):
    if not THOROUGH and shoal_device.backend != "sim" and shoal_device is not shoal.devices()[0]:
        pytest.skip("compiles a sort, which has tests of its own on every device")
    check_combined(rng, n, np.int16, np.add)


@simulated
@pytest.mark.parametrize("dtype", SCALARS, ids=str)
@settings(max_examples=3)
@given(generators, sizes)
def test_every_type(dtype, rng, n):
    check_duplicates(rng, n, dtype)
    if THOROUGH or dtype.kind != "u":
        check_combined(rng, n % 300, dtype, np.maximum)


@simulated
@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor])
@settings(max_examples=3)
@given(generators, sizes)
def test_every_operator_on_rows(ufunc, rng, n):
    check_combined(rng, n % 300, np.int32, ufunc, row=(2, 3))


@simulated
def test_structs_with_an_operator_of_ones_own():
    values = np.array([(0.5, 0), (2.0, 1), (2.0, 2), (-1.0, 3)], Best)
    out = scatter(values, [0, 2, 2, 0], np.array([(0.0, -1)] * 3, Best), better)
    assert out.tolist() == [(0.5, 0), (0.0, -1), (2.0, 2)]


@simulated
def test_vectors_tuples_views_and_single_values():
    forces = asarray(np.arange(9).reshape(3, 3), vec3)
    for out in (shoal.zeros(2, vec3), np.zeros((2, 3), f32)):
        assert np.asarray(scatter(forces, [1, 0, 1], out, add)).tolist() == [[3, 4, 5], [6, 8, 10]]
    pair = np.zeros(2, i32), np.zeros(2, f32)
    scatter((view.iota(3), [0.5, 1.0, 2.0]), [1, 1, 0], pair, add)
    assert [column.tolist() for column in pair] == [[2, 1], [2.0, 1.5]]
    scatter(([7], [8.0]), [1], pair)
    assert [column.tolist() for column in pair] == [[2, 7], [2.0, 8.0]]
    assert scatter(1, [[0, 1], [1, 1]], np.zeros(2, f32), add).tolist() == [1, 3]


@simulated
def test_out_may_be_an_input_or_strided():
    a = asarray([2, 0, 1])
    assert scatter(a[::-1], a, a) is a and a.numpy().tolist() == [0, 2, 1]
    grid = shoal.zeros((2, 3), i32)
    scatter([[1, 2]], [2], grid.T)
    scatter([5], [0], grid[:, 1])
    assert grid.numpy().tolist() == [[0, 5, 1], [0, 0, 2]]


def test_an_out_with_more_rows_than_there_can_be_winners(sim_device):
    target = sim_device._target
    with simulator(dataclasses.replace(target, limits=dataclasses.replace(target.limits, max_array_bytes=1 << 16))):
        rng = np.random.default_rng(0)
        indices, values = rng.permutation(60_000)[:500].astype(i32), rng.integers(1, 99, 500, np.uint8)
        wanted = np.zeros(60_000, np.uint8)
        found = scatter(values, indices, wanted.copy())
    wanted[indices] = values
    assert_same_bits(found, wanted)


@simulated
@pytest.mark.parametrize(("dtype", "op"), [(i32, None), (np.int8, None), (i32, add), (np.int8, add)])
@pytest.mark.parametrize("index", [-1, 3])
def test_a_bad_index_is_reported_and_host_data_is_kept(dtype, op, index):
    out = np.zeros(3, dtype)
    with pytest.raises(BoundsError, match=f"indices holds {index}"):
        scatter(np.ones(2, dtype), [0, index], out, op)
    assert not out.any()


@simulated
@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (([1, 2], [0], np.zeros(2, i32)), ValueError, "values has shape"),
        (([0.5], [0], np.zeros(2, i32)), TypeError, "values holds f32"),
        (([1], [0.0], np.zeros(2, i32)), TypeError, "indices must hold integers"),
        (([1], [0], [0, 0]), TypeError, "out must be"),
        (([1], [0], np.zeros(0, i32)), BoundsError, "length 0"),
        (([1], [0], np.zeros(2, i32), lambda a, b: a / b), TypeError, "op returns f32"),
    ],
)
def test_bad_input_is_named(arguments, error, words):
    with pytest.raises(error, match=words):
        scatter(*arguments)


@pytest.mark.parametrize(
    ("dtype", "ufunc", "places"), [(np.float32, np.maximum, 3), (np.int32, np.add, 1), (np.uint32, np.bitwise_xor, 200)]
)
def test_many_values_onto_few_places(shoal_device, dtype, ufunc, places):
    rng, n = np.random.default_rng(places), 16_500
    values, indices = rng.integers(-9, 9, n).astype(dtype), rng.integers(0, places, n, np.int32)
    wanted = np.full(places + 1, 2, dtype)  # the last is left as it is
    with shoal.profile() as profile:
        found = scatter(values, indices, wanted.copy(), ufunc)
    ufunc.at(wanted, indices, values)
    assert_same_bits(found, wanted)
    assert any("privately" in name for name in profile.kernels)
    indices[-1] = places + 1
    with pytest.raises(BoundsError, match="out of range"):
        scatter(values, indices, wanted, ufunc)
