"""DLPack tensors, buffers, and pandas and Arrow columns, wherever an array goes."""

import array
import ctypes
from collections import namedtuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.tensors import OldTensor, Tensor, equal, floats, saxpy, write_then_read

import shoal
from shoal import Array, Const, global_id, kernel, u8


class ArrowStream:
    """Offers only Arrow's C interface, as Polars does."""

    def __init__(self, data):
        self._chunks = pa.chunked_array([data[:1], data[1:]])

    def __arrow_c_stream__(self, requested_schema=None):
        return self._chunks.__arrow_c_stream__(requested_schema)


def frozen(data):
    data.flags.writeable = False
    return data


MUTABLE = {
    "dlpack": Tensor,
    "old dlpack": OldTensor,
    "memoryview": memoryview,
    "ctypes": lambda data: (ctypes.c_float * len(data)).from_buffer(data),
}
IMMUTABLE = {
    "read-only dlpack": lambda data: Tensor(frozen(data)),
    "read-only buffer": lambda data: memoryview(data).toreadonly(),
    "series": pd.Series,
    "index": pd.Index,
    "nullable series": lambda data: pd.Series(data, dtype="Float32"),
    "arrow series": lambda data: pd.Series(data, dtype="float32[pyarrow]"),
    "categorical": lambda data: pd.Series(data, dtype="category"),
    "arrow": lambda data: pa.array(np.r_[data[:1], data])[1:],
    "chunked": lambda data: pa.chunked_array([data[:2], data[2:]]),
    "dictionary": lambda data: pa.array(data).dictionary_encode(),
    "arrow stream": ArrowStream,
}


def each(makers):
    return pytest.mark.parametrize("make", makers.values(), ids=makers)


@each(MUTABLE | IMMUTABLE)
def test_anything_can_be_read(sim_device, make):
    x, y = make(floats(5)), shoal.ones(5)
    saxpy[5](2.0, x, y)
    equal(y, 2 * floats(5) + 1)
    np.testing.assert_array_equal(shoal.asarray(x).numpy(), floats(5), strict=True)
    np.testing.assert_array_equal(shoal.inclusive_scan(x), floats(5).cumsum(), strict=True)
    equal(shoal.transform((x, x), lambda a, b: a * b), floats(5) ** 2)
    equal(y - x, floats(5) + 1)
    assert shoal.zeros_like(x).shape == (5,)
    assert "saxpy" in saxpy.source("ir", 2.0, x, y)


@each(MUTABLE)
def test_what_is_written_is_written_back(plain_device, make):
    y = np.ones(5, np.float32)
    for _ in range(2):
        saxpy[5](2.0, y=make(y), x=array.array("f", range(5)))
    equal(y, 4 * floats(5) + 1)


@each(IMMUTABLE)
def test_what_is_immutable_is_refused(sim_device, make):
    with pytest.raises(ValueError, match="writes to y, but that array is read-only"):
        saxpy[5](2.0, floats(5), make(floats(5)))


def test_overlap_and_tuples_are_kept(sim_device):
    Pair = namedtuple("Pair", "written read")

    @kernel
    def through(pair, *rest):
        pair.written[global_id()] = 7
        rest[0][global_id()] = pair.read[global_id()]

    data, seen = floats(4), bytearray(4)
    through[4](Pair(Tensor(data.view("u4")), memoryview(data.view("u4"))), seen)
    assert seen == b"\7" * 4
    a, seen = shoal.zeros(4), shoal.zeros(4)
    write_then_read[4](Tensor(np.from_dlpack(a)), a, seen)
    equal(seen, 7)


def test_bytes_are_an_array_unless_they_are_a_constant(sim_device):
    @kernel
    def shift(text: Array[u8], key: Const[bytes], out):
        out[global_id()] = text[global_id()] + len(key)

    out = bytearray(3)
    shift[3](b"HAL", b"k", out)
    assert out == b"IBM"


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1.0, None, None], pa.float32()),
        pa.chunked_array([[1.0], [None, None]]),
        pa.array([[1, None], [None, 4]], pa.list_(pa.int32(), 2)),
        ArrowStream(pa.array([1.0, None, None])),
        pd.Series([1, None, None], dtype="Int32"),
        pd.Series([1, None, None], dtype="float32[pyarrow]"),
        pd.Series([1, None, None], dtype="category"),
        pd.Series([True, None, None]),
        pd.DataFrame({"a": [1, 2, 3], "b": pd.array([1, None, None])}),
    ],
    ids=lambda column: type(column).__name__,
)
def test_nulls_are_refused(sim_device, column):
    for use in (shoal.asarray, shoal.reduce, lambda x: saxpy[1](1.0, x, floats(1))):
        with pytest.raises(ValueError, match=r"has 2 nulls.*fill"):
            use(column)


def test_columns_keep_their_types_and_shapes(sim_device):
    for column, wanted in [
        (pd.Series([1.0, np.nan]), np.array([1.0, np.nan])),
        (pd.Series([2**62 + 1], dtype="Int64"), np.array([2**62 + 1])),
        (pd.Series([True, False], dtype="boolean"), np.array([True, False])),
        (pa.array([True, False, True])[1:], np.array([False, True])),
        (pa.chunked_array([], pa.int8()), np.array([], np.int8)),
        (pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int16(), 2))[1:], np.array([[3, 4], [5, 6]], np.int16)),
        (pd.DataFrame({"a": [1, 2], "b": [3, 4]}), np.array([[1, 3], [2, 4]])),
    ]:
        np.testing.assert_array_equal(shoal.asarray(column).numpy(), wanted, strict=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.Series(["a"]), "x: Shoal has no type for a column of"),
        (pa.array([1], pa.timestamp("s")), "column of timestamp"),
        (pa.table({"a": [1]}), "pass one of its columns"),
        (Tensor(np.ones(1, np.complex64)), "x must be an array of f32, not of c64"),
        (Tensor(np.ones(1)), "x must be an array of f32, not of f64"),
    ],
)
def test_other_types_are_named(sim_device, data, message):
    with pytest.raises(TypeError, match=message):
        saxpy[1](1.0, data, floats(1))


def test_trials_and_comparisons_leave_tensors_alone(sim_device):
    y = np.ones(64, np.float32)
    shoal.compare(saxpy[64], 2.0, pd.Series(floats(64)), Tensor(y), devices=["sim+portable"]).check()
    equal(y, 1)
    tuned = shoal.autotune(saxpy, group_size=[32, 64])
    for _ in range(2):
        tuned[64](2.0, Tensor(floats(64)), y=Tensor(y))
    equal(y, 4 * floats(64) + 1)


def test_a_tensor_cannot_be_recorded(sim_device):
    y = shoal.zeros(4)
    with pytest.raises(ValueError, match="can't be recorded"), shoal.record():
        saxpy[4](1.0, Tensor(floats(4)), y)


@pytest.mark.parametrize("make", [Tensor, pd.Series, pa.array])
def test_capturing_one_says_what_to_do(sim_device, make):
    table = make(floats(4))
    with pytest.raises(shoal.CompileError, match=r"(?s)can't be captured.*use shoal\.asarray"):
        shoal.transform(np.arange(4), lambda k: table[k])
