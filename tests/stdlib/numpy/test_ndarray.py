"""`ndarray` beside `Array`, NumPy's arrays, kernels and files; and its promotion, for every pair of types."""

import copy
import itertools
import operator
import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies

import shoal
import shoal.numpy as xp
from shoal.stdlib.numpy import promotion
from shoal.stdlib.numpy.ufunc_loops import resolve

DTYPES = [np.dtype(code) for code in "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split()]  # noqa: SIM905


@pytest.mark.parametrize("ufunc", [np.add, np.divide, np.power, np.less])
def test_every_pair_of_types_promotes_as_in_numpy(on_sim, ufunc):
    for left, right in itertools.product(DTYPES, [*DTYPES, int, float, complex]):
        other = right(1) if isinstance(right, type) else np.ones(1, right)
        assert resolve(ufunc, (left, right), None, "same_kind", on_sim).outputs == (
            ufunc(np.ones(1, left), other).dtype,
        )


def test_the_two_kinds_share_memory_and_meet_as_ndarray(on_sim):
    plain = shoal.asarray([1, 2, 3])
    array = xp.asarray(plain)
    array[0] = 7
    assert type(shoal.asarray(array)) is shoal.Array and shoal.asarray(array)[0] == plain[0] == 7
    for result in (plain / array, array / plain, np.divide(plain, array), np.ones(3, np.int32) / array, xp.sqrt(plain)):
        assert (type(result), result.dtype) == (xp.ndarray, np.float64)
    assert type(np.concatenate([plain, array])) is type(plain.dot(array)) is xp.ndarray
    assert (type(np.median(plain)), type(np.median(array))) == (np.float32, xp.ndarray)
    plain += array
    assert type(plain) is shoal.Array and array.tolist() == [14, 4, 6]


def test_kernels_and_the_library_take_it(on_sim):
    @shoal.kernel
    def roots(x, out):
        out[shoal.global_id()] = xp.where(x[shoal.global_id()] > 1, xp.sqrt(x[shoal.global_id()]), 0)

    x, out = xp.array([9.0, 1.0, 4.0]), xp.empty(3)
    roots[3](x, out)
    assert out.tolist() == [3, 0, 2]
    for _ in range(3):  # the call cache takes over
        assert type(shoal.sort(x)) is xp.ndarray and shoal.sort(x).tolist() == [1, 4, 9]
        assert shoal.inclusive_scan(x, out=out) is out and shoal.sum(out) == 33
    assert shoal.reduce(shoal.view.map(x, abs)) == 14
    assert shoal.elementwise(lambda a, b: a * b)(x[:, None], x[:2]).tolist() == [[81, 9], [9, 1], [36, 4]]
    sign = xp.vectorize(lambda v, limit: 1 if v > limit else -1)
    assert (sign(x, 3).tolist(), sign(x, 3).dtype) == ([1, -1, 1], np.int64)


def test_a_kernel_gets_a_single_value_as_a_number(shoal_device):
    @shoal.kernel
    def scale(x, by):
        x[shoal.global_id()] *= by * by[()]

    x = xp.arange(6, dtype=np.float32)
    for k in range(5):  # the call cache takes over
        limit = x[k]
        assert shoal.count_if(x, lambda v: v > limit) == 5 - k  # noqa: B023
    scale[6](x, x[2])
    assert x.tolist() == [0, 4, 8, 12, 16, 20]


def test_a_single_value_works_as_a_number(on_sim):
    x = xp.arange(5)
    total, mean = x.sum(), x.mean()
    assert (type(total), total.shape, int(total), float(mean), bool(total)) == (xp.ndarray, (), 10, 2.0, True)
    assert (f"{mean:.2f} {total} {total:3d}", round(mean), complex(mean)) == ("2.00 10  10", 2, 2)
    assert ("abc"[x[1]], list(range(x[2])), {x[3]: 1}[3], xp.zeros((x[2], 1)).shape) == ("b", [0, 1], 1, (2, 1))
    assert repr(x) == repr(np.arange(5)) and repr(xp.arange(2000.0)).startswith("array([0.000e+00, 1.000e+00,")


def test_without_f64_the_default_float_is_f32_with_one_warning(on_portable_sim, monkeypatch):
    monkeypatch.setattr(promotion, "_warned", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert (xp.arange(3) > 0.5).dtype == bool and xp.ones(2, xp.float32).mean().dtype == np.float32 and not caught
        results = [xp.zeros(2), xp.arange(3) / 2, xp.asarray(np.ones(2)), xp.arange(3).mean(), xp.linspace(0, 1, 3)]
    assert {result.dtype.name for result in results} == {"float32"}
    assert [(warning.filename, "no f64" in str(warning.message)) for warning in caught] == [(__file__, True)]
    with pytest.raises(shoal.UnsupportedError, match="f64"):
        (xp.ones(2, xp.float64) + 1).tolist()


def test_host_data_goes_to_the_device_of_the_arrays(on_sim):
    x = xp.arange(4, dtype=xp.float32, device="sim+portable")
    for result in (x + np.ones(4, np.float32), xp.tril(x), xp.isin(x, x), np.zeros(2, np.int32, like=x), xp.array([x])):
        assert result.device is x.device


def test_a_step_can_be_recorded(on_sim):
    x = xp.arange(4.0)
    with shoal.record() as step:
        x[x > 4] = xp.sqrt(4)
        x += xp.where(x > x.mean(), np.float64(2) * x[1], 0.5)
    step.replay()
    assert x.tolist() == [1, 2, 7, 2.5]


def test_vectors_keep_the_kernel_languages_arithmetic(on_sim):
    data = np.arange(9, dtype=np.float32).reshape(3, 3) ** 2
    points = shoal.asarray(data, shoal.vec3)
    assert np.diff(points).tolist() == np.diff(data, axis=0).tolist()
    assert np.clip(np.roll(points, 1), 2, 30).tolist() == np.roll(data, 1, 0).clip(2, 30).tolist()


def test_files_and_pickles(on_sim, tmp_path):
    x = xp.arange(6.0).reshape(2, 3).T
    np.save(tmp_path / "one.npy", x)
    xp.savez(tmp_path / "two.npz", x, names=np.array(["a", "b"]))
    xp.savetxt(tmp_path / "three.csv", shoal.asarray(x), delimiter=",")
    with xp.load(tmp_path / "two.npz") as archive:
        assert archive["names"].tolist() == ["a", "b"]
        read = [archive["arr_0"], xp.load(tmp_path / "one.npy"), xp.loadtxt(tmp_path / "three.csv", delimiter=",")]
    for result in (*read, pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert type(result) is xp.ndarray and result.tolist() == x.tolist()
    assert pickle.loads(pickle.dumps([xp.add, xp.median, xp.ndarray])) == [xp.add, xp.median, xp.ndarray]
    assert b"stdlib" not in pickle.dumps([xp.add, xp.median, xp.ndarray, xp.asarray, xp.sum, xp.result_type])


SHAPE = (3, 4, 2)
_ITEMS = st.one_of(
    st.sampled_from([None, Ellipsis, True, slice(None), slice(None, None, -2), -1, 1, [1, 0, 1]]),
    strategies.arrays(np.int64, st.sampled_from([(3,), (2, 1), (0, 1)]), elements=st.integers(-2, 1)),
    strategies.arrays(bool, st.sampled_from([(3,), (4,), (4, 2)])),
)


@settings(max_examples=60)
@given(key=st.lists(_ITEMS, min_size=1, max_size=4).map(tuple), is_on_device=st.booleans())
def test_any_index_reads_and_writes_as_in_numpy(on_sim, key, is_on_device):
    host = np.arange(24, dtype=np.int32).reshape(SHAPE)
    x = xp.asarray(host)
    own = tuple(xp.asarray(item) if is_on_device and isinstance(item, np.ndarray) else item for item in key)
    try:
        wanted = host[key].copy()
    except IndexError:
        with pytest.raises(IndexError):
            x[own]
        return
    np.testing.assert_array_equal(x[own].numpy(), wanted, strict=True)
    x[own] = host[key] = -np.arange(wanted.size, dtype=np.int32).reshape(wanted.shape)
    np.testing.assert_array_equal(x.numpy(), host)


def test_an_index_out_of_range_writes_nothing(on_sim):
    x = xp.zeros((2, 3), int)
    x[xp.array([1, 2]), xp.array([1, 0])] = 5
    with pytest.raises(IndexError, match="indices holds 2"):
        x.tolist()
    assert x.tolist() == [[0, 0, 0], [0, 5, 0]]


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda x: operator.iadd(x, 0.5), TypeError, "can't cast add from float64 to int64"),
        (lambda x: x.astype(xp.uint8) + 256, OverflowError, "256 doesn't fit in u8"),
        (lambda x: operator.setitem(xp.broadcast_to(x, (2, 3)), 0, 1), ValueError, "read-only"),
        (lambda x: x[[3]], IndexError, "indices holds 3"),
        (lambda x: xp.array([x, x[1:]]), ValueError, "one shape"),
        (lambda x: xp.asarray([1], copy=False), ValueError, "has to be copied"),
        (lambda x: xp.nditer(x), AttributeError, r"no nditer.*a\.numpy\(\)"),
        (lambda x: np.busday_count(x, x), TypeError, r"no implementation of numpy.busday_count.*a\.numpy\(\)"),
        (lambda x: x.astype(">i2"), TypeError, "byte order"),
        (lambda x: xp.einsum("ij", x), ValueError, "doesn't name 1 axes"),
        (lambda x: xp.lib.stride_tricks.as_strided(x, (10**6,), (8,)), ValueError, "outside the array's memory"),
        (lambda x: xp.fill_diagonal(np.eye(2), 0), TypeError, "only an array on a device"),
    ],
)
def test_refusals(on_sim, act, error, words):
    with pytest.raises(error, match=words):
        act(xp.arange(3))


@pytest.mark.filterwarnings("ignore:.*has no f64")
def test_any_double_data_from_the_host_is_narrowed_without_f64():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.array([1.5, 2.5])

    with shoal.device("sim+portable"):
        mean = xp.mean(Column())
    assert (mean.dtype, mean.item()) == (np.float32, 2)


def test_text_and_dates_are_numpys_own_arrays(on_sim):
    names = xp.array(["low", "high"])
    assert type(names) is type(xp.asarray(["2026-01-01"], "datetime64[D]")) is np.ndarray
    assert names[xp.asarray([1, 0, 1])].tolist() == ["high", "low", "high"]
    xp.random.default_rng(0).shuffle(names)
    assert sorted(names) == ["high", "low"]


def test_numpys_assertions_tell_equal_arrays_from_others(on_sim):
    x = xp.arange(3.0)
    for assertion in (xp.testing.assert_equal, xp.testing.assert_almost_equal, xp.testing.assert_allclose):
        assertion(x, x + 0)
        with pytest.raises(AssertionError):
            assertion(x, x + 1)


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        (lambda: xp.ones(1).byteswap, AttributeError, r"no byteswap: NumPy's copy, a.numpy\(\), has it"),
        (lambda: setattr(xp.ones(1).flags, "writeable", False), AttributeError, "no writeable flag to set"),
        (lambda: xp.float_, AttributeError, "float64"),
        (lambda: xp.sort(xp.ones(2), order="age"), ValueError, "'age', which is not a field"),
        (lambda: xp.tril(1), ValueError, "at least one axis"),
    ],
)
def test_an_error_names_the_cause(on_sim, line, error, words):
    with pytest.raises(error, match=words):
        line()


@pytest.mark.parametrize(
    "function", [lambda v: int(v) * 2**33, lambda v: v / 7, lambda v: float(v) / 3 + 0.1, lambda v: (v + 1, v > 2)]
)
@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_vectorize_computes_with_numpys_default_types(on_sim, function, dtype):
    data = np.array([3, -1, 20], dtype)
    found, wanted = np.asarray(xp.asarray(xp.vectorize(function)(xp.asarray(data)))), np.vectorize(function)(data)
    np.testing.assert_allclose(found, wanted, rtol=1e-15, strict=True)
