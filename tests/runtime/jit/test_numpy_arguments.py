import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.launches import bump, saxpy

import shoal
from shoal import Array, global_id, kernel, vec3


@kernel
def bump_all(x):
    x.flat[global_id()] += 1


@kernel
def shift(source, target):
    for k in range(len(target)):
        target[k] = source[k] + 1


VIEWS = {
    "whole": lambda a: a.reshape(-1),
    "column": lambda a: a[:, 2],
    "reversed": lambda a: a[1, ::-1],
    "every other": lambda a: a.reshape(-1)[-2::-2],
    "empty": lambda a: a[0, :0],
}


@pytest.mark.parametrize("order", "<>")
def test_writes_reach_the_view_and_nothing_else(shoal_device, order):
    for pick in VIEWS.values():
        matrix = np.arange(20, dtype=f"{order}i4").reshape(4, 5)
        expected = matrix.copy()
        pick(expected)[...] += 1
        bump[len(pick(matrix))](pick(matrix))
        np.testing.assert_array_equal(matrix, expected)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", ">f8"])
def test_fortran_order_and_odd_sizes(sim_device, dtype):
    matrix = np.asfortranarray(np.arange(15).reshape(3, 5).astype(dtype))
    bump_all[7](matrix)
    assert matrix.ravel().tolist() == [*range(1, 8), *range(7, 15)]


def test_an_unaligned_array(sim_device):
    raw = np.zeros(14, np.uint8)
    bump[3](raw[1:13].view("<i4"), 0x01010101)
    assert raw.tolist() == [0, *[1] * 12, 0]


def test_read_only_arrays_can_only_be_read(sim_device):
    x, y = np.broadcast_to(np.float32(2), 3), np.ones(3, np.float32)
    saxpy[3](2.0, x, y)
    assert y.tolist() == [5, 5, 5]
    y.flags.writeable = False
    with pytest.raises(ValueError, match="writes to y, but that array is read-only"):
        saxpy[3](2.0, x, y)


def test_the_same_array_twice(shoal_device):
    x = np.arange(4, dtype=np.float32)
    saxpy[4](2.0, x, x[:])
    assert x.tolist() == [0, 3, 6, 9]


starts_and_steps = st.tuples(st.integers(0, 11), st.sampled_from([1, 2, 3, -1, -2]))


@pytest.mark.parametrize("dtype", ["<i4", ">i2"])
@settings(max_examples=60)
@given(first=starts_and_steps, second=starts_and_steps)
def test_overlapping_views_behave_as_in_python(sim_device, dtype, first, second):
    actual, expected = (np.arange(0, 120, 10).astype(dtype) for _ in range(2))
    count = min(len(actual[start::step]) for start, step in (first, second))
    shift[1](*(actual[start::step][:count] for start, step in (first, second)))
    shift.__wrapped__(*(expected[start::step][:count] for start, step in (first, second)))
    np.testing.assert_array_equal(actual, expected)


def test_views_of_two_types_share_their_bytes(sim_device):
    words = np.zeros(2, "<u4")
    shift[1](words.view(np.uint8)[1:3], words.view("<u2")[1:3])
    assert words.view("<u2").tolist() == [0, 1, 2, 0]


def test_overlap_that_no_buffer_can_express_is_refused_if_written(sim_device):
    x = np.zeros(2, "<i4")
    with pytest.raises(ValueError, match="another byte order or alignment"):
        shift[1](x.view(">i4"), x)


def test_packed_records_keep_the_bytes_between_their_fields(sim_device):
    @kernel
    def update(records):
        records[global_id()].value += records[global_id()].tag

    records = np.array([(1, 7, 10), (2, 8, 20)], [("tag", "u1"), ("other", "u2"), ("value", ">f4")])
    update[2](records[["tag", "value"]])
    assert records.tolist() == [(1, 7, 11), (2, 8, 22)]


def test_a_record_array_overlaps_its_own_field(sim_device):
    @kernel
    def through_both(records, values):
        values[0] = 5
        records[1].b = records[0].b

    records = np.zeros(2, [("a", "i4"), ("b", "i4")])
    through_both[1](records, records["b"])
    assert records.tolist() == [(0, 5), (0, 5)]


def test_rows_of_three_floats_are_vectors(sim_device):
    @kernel
    def turn(points: Array[vec3]):
        points[global_id()] = points[global_id()].zxy

    points = np.arange(6, dtype=np.float32).reshape(3, 2).T
    turn[2](points)
    assert points.tolist() == [[4, 0, 2], [5, 1, 3]]


def test_a_captured_array_is_read_again_at_each_launch(sim_device):
    table, out = np.zeros(1, np.int32), shoal.zeros(1, shoal.i32)

    @kernel
    def look_up():
        out[0] = table[0]

    for table[0] in (3, 4):
        look_up[1]()
        assert out[0] == table[0]


def test_an_error_leaves_the_array_as_it_was(sim_device):
    x = np.zeros(3, np.int32)
    with pytest.raises(shoal.BoundsError):
        bump[4](x)
    assert x.tolist() == [0, 0, 0]


def test_an_error_is_raised_at_once_where_no_read_back_could_follow(sim_device):
    @kernel
    def check(x):
        assert x[global_id()] > 0

    with pytest.raises(AssertionError):
        check[2](np.arange(2))


@pytest.mark.parametrize("data", [np.zeros(2, "M8[s]"), np.array(["a"]), np.array([None])])
def test_an_unsupported_dtype_is_named(sim_device, data):
    with pytest.raises(TypeError, match="no type for NumPy's"):
        bump_all[1](data)
