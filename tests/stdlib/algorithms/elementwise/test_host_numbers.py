"""Python's numbers beside 64-bit types, `float` and `int` as types, masks, ranges, and what the host refuses."""

import math
import operator
import warnings

import numpy as np
import pytest

import shoal
from shoal import asarray, f16, f32, f64, i32, i64, u8, u32, u64, vec3, view

FINE = [0.1, 12.3456789012345, 1e9 + 0.5]
BIG = [1, 2**40 + 1, 2**53 + 1]
HUGE = [1, 2**63 + 1, 2**64 - 1]


@shoal.elementwise
def halved(x: f64):
    return x / 2


def evaluate(text, **names):
    return eval(text, globals() | names)


def same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def stored(array, key, value):
    array[key] = value
    return array


@pytest.mark.parametrize(
    "text",
    [
        "zero + FINE",
        "tuple(FINE) - zero",
        "operator.iadd(zero, FINE)",
        "np.maximum(zero, FINE)",
        "np.add(FINE, 0, out=zero)",
        "np.add(shoal.zeros(3, i32), FINE, dtype=f64)",
        "[np.add(shoal.zeros(3, i32), x, out=zero)[0] for x in FINE]",
        "shoal.elementwise(shoal.add)(zero, FINE)",
        "halved(FINE) * 2",
        "np.where(zero == 0, FINE, zero)",
        "[shoal.where([True] * 3, x, 0.3, out=zero)[0] for x in FINE]",
        "np.clip(zero, FINE, 1e10)",
        "[np.clip(shoal.zeros(3, i32), x, zero + 1e10)[0] for x in FINE]",
        "np.concatenate([zero[:0], FINE])",
        "shoal.concatenate([FINE], dtype=f64)",
        "np.stack([zero, FINE])[1]",
        "np.vstack([shoal.zeros(3), FINE], dtype=f64)[1]",
        "np.outer(zero + 1, FINE)[0]",
        "np.diff(zero.reshape(3, 1), append=[[x] for x in FINE])[:, 0]",
        "asarray(np.eye(3)) @ FINE",
        "shoal.matmul(np.eye(3, dtype=f32), FINE, dtype=f64)",
        "shoal.scatter(FINE, [0, 1, 2], zero)",
        "(np.add.at(zero, [0, 1, 2], FINE), zero)[1]",
        "stored(zero, [0, 1, 2], FINE)",
        "stored(zero, zero == 0, FINE)",
        "shoal.full(3, FINE, f64)",
        "shoal.sum([FINE], 0, f64)",
        "shoal.sum([FINE], 0, out=zero)",
        "shoal.mean([FINE], 0, f64)",
        "shoal.cumsum([FINE], 0, f64)[0]",
        "shoal.reduce([FINE], axis=0, dtype=f64)",
        "shoal.reduce(([FINE], [[1, 2, 3]]), axis=0, dtype=(f64, i32))[0]",
        "[shoal.reduce(zero, init=x) for x in FINE]",
        "shoal.segmented_reduce(FINE, [0, 1, 2, 3], dtype=f64)",
        "shoal.reduce_by_key([0, 1, 2], FINE, dtype=f64)[1]",
        "shoal.inclusive_scan(FINE, max, dtype=f64)",
        "shoal.inclusive_scan_by_key([0, 1, 2], FINE, dtype=f64)",
        "[shoal.inner_product(zero[:1] + 1, [x]) for x in FINE]",
        "[shoal.transform_reduce([x], abs, dtype=f64) for x in FINE]",
        "shoal.transform(FINE, abs, dtype=f64)",
        "shoal.transform(FINE, f64)",
        "shoal.transform((zero, FINE), shoal.add)",
        "view.map((zero, FINE), shoal.add)",
        "shoal.merge(zero, FINE)[3:]",
        "shoal.set_union(FINE, zero[:0])",
        "shoal.bincount([0, 1, 2], FINE, out=zero)",
        "[(zero + view.constant(x, 3))[0] for x in FINE]",
        "[shoal.sum(view.constant(x, 1), dtype=f64) for x in FINE]",
        "[asarray(view.iota(2, 0, x), f64)[1] for x in FINE]",
        "[stored(zero, ..., view.iota(3, x))[0] for x in FINE]",
    ],
)
def test_floats_reach_f64_whole(sim_device, text):
    same(evaluate(text, zero=shoal.zeros(3, f64)), np.array(FINE))


@pytest.mark.parametrize(("numbers", "dtype"), [(BIG, i64), (HUGE, u64)])
@pytest.mark.parametrize(
    "text",
    [
        "zero + numbers",
        "np.where(zero == 0, numbers, zero)",
        "np.concatenate([numbers, zero])[:3]",
        "shoal.scatter(numbers, [0, 1, 2], zero)",
        "shoal.sum([numbers], 0, zero.dtype)",
        "shoal.merge(zero, numbers)[3:]",
        "shoal.full(1, numbers, shoal.vec(3, zero.dtype)).numpy()[0]",
    ],
)
def test_ints_reach_64_bits_whole(sim_device, text, numbers, dtype):
    same(evaluate(text, zero=shoal.zeros(3, dtype), numbers=numbers), np.array(numbers, dtype))


@pytest.mark.parametrize(("numbers", "dtype"), [(FINE, f64), (BIG, i64), (HUGE, u64), ([0, 7, 2**32 - 1], u32)])
def test_an_array_equals_its_own_list(sim_device, numbers, dtype):
    a = asarray(numbers, dtype)
    assert (a == a.tolist()).all() and np.array_equal(numbers, a) and shoal.mismatch(a, numbers) == -1
    assert np.searchsorted(a, numbers).tolist() == np.searchsorted(numbers, a).tolist() == [0, 1, 2]


def test_python_data_in_other_company(sim_device):
    same(1 << asarray([40], i64), np.array([2**40]))
    same(asarray([0.5], f64) + [2**70], np.array([2.0**70]))  # noqa: RUF005
    assert (asarray([10**10], i64) < [1e10 + 0.5]).all()
    assert np.allclose(asarray(BIG, i64), BIG, 0, 0)
    assert shoal.histogram([0.7], np.array([0, 0.7, 1]))[0].tolist() == [0, 1]
    assert shoal.elementwise(lambda x, k: x * (1 << k))(asarray([0.1], f64), [2]).tolist() == [0.4]


def test_python_data_that_meets_no_wide_type_has_32_bits(sim_device):
    assert (shoal.ones(3) * FINE).dtype == shoal.sum(FINE).dtype == asarray(view.constant(0.1, 1)).dtype == f32
    assert (shoal.ones(1, u8) * [1]).dtype == i32
    with pytest.raises(OverflowError, match="doesn't fit in i32"):
        asarray(HUGE)


@pytest.mark.parametrize(
    "text",
    [
        "a.astype(kind)",
        "a.view(kind)",
        "asarray(a.numpy(), kind)",
        "asarray(view.reverse(a), kind)",
        "shoal.zeros_like(a, kind)",
        "np.full_like(a, 1, kind)",
        "shoal.full(2, a[0], kind)",
        "np.add(a, 1, dtype=kind)",
        "a.sum(dtype=kind)",
        "a.mean(dtype=kind)",
        "a.cumsum(dtype=kind)",
        "a.cumprod(dtype=kind)",
        "shoal.reduce((a, a), dtype=(kind, kind))[1]",
        "shoal.inner_product(a, a, dtype=kind)",
        "shoal.transform(a, abs, dtype=kind)",
        "np.concatenate([a, a], dtype=kind)",
        "shoal.matmul(a, a, dtype=kind)",
    ],
)
def test_float_and_int_never_narrow(sim_device, text):
    for kind, given in ((float, f32), (float, f64), (int, i32), (int, i64)):
        assert evaluate(text, a=asarray([1, 2], given), kind=kind).dtype == given


def test_float_and_int_across_kinds(sim_device):
    same(asarray([1e9 + 0.5, 1e50], f64).astype(float), np.array([1e9 + 0.5, 1e50]))
    same(asarray([1e12 + 0.5], f64).astype(int), np.array([10**12]))
    same(asarray([2**40 + 1], i64).astype(float), np.array([2.0**40 + 1]))
    assert (asarray([0.1], float).dtype, shoal.zeros(1, int).dtype) == (f32, i32)


@pytest.mark.parametrize(
    "text", ["x.astype(float)", "asarray(x.numpy(), float)", "np.ones_like(x, float)", "shoal.cumsum(x, dtype=float)"]
)
def test_integers_bring_no_f64_to_a_device_that_lacks_it(text):
    with shoal.device("sim+portable"):
        same(evaluate(text, x=asarray([1], i64)), np.ones(1, f32))


def test_the_dtype_of_a_predicate_is_that_of_its_result(sim_device):
    assert np.less(asarray([1, 3]), 2, dtype=bool).tolist() == [True, False]


@pytest.mark.parametrize(
    "text",
    [
        "a[p * q]",
        "np.multiply(p, q)",
        "True * p",
        "p * [True, False, True, False]",
        "operator.imul(p, q)",
        "operator.iadd(p, q)",
        "np.add(p, q, dtype=bool)",
        "abs(p)",
        "np.maximum(p, q)",
        "np.outer(p, q)",
        "np.outer(p, q) @ p",
        "np.dot(p, q)",
    ],
)
def test_masks_stay_masks_without_a_warning(sim_device, text):
    host = np.array([10, 20, 30, 40], i32)
    with warnings.catch_warnings(action="error"):
        same(*[evaluate(text, a=a, p=a > 15, q=a < 35) for a in (asarray(host), host)])


def test_a_sum_of_masks_counts_and_warns_at_the_users_line(sim_device):
    mask = asarray([True, False])
    for add in (operator.add, operator.add, np.add):
        with pytest.warns(UserWarning, match=r"mask \| mask") as caught:
            same(add(mask, mask), np.array([2, 0], i32))
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("dtype", [f16, f32, f64])
def test_arange_has_numpys_bits(shoal_device, dtype):
    if dtype is f64 and "f64" not in shoal_device.features:
        pytest.skip("the device has no f64")
    for bounds in [(1, 4, 0.1), (-0.0, -30, -1 / 3), (0.7, 1000, 1.1), (1e-3, 2, 1.5), (0.5, 3, math.inf), (3, 1, 0.5)]:
        assert shoal.arange(*bounds, dtype=dtype).numpy().tobytes() == np.arange(*bounds, dtype=dtype).tobytes()


def test_arange_with_a_step_beyond_its_end(sim_device):
    assert shoal.arange(0.5, 3, math.inf).tolist() == [0.5]
    assert shoal.arange(0.5, 3, -math.inf).tolist() == []
    assert shoal.arange(0, 1e-300, 1e300).tolist() == [0]
    assert shoal.arange(2, 3, math.inf, dtype=u8).tolist() == [2]


def test_clip_takes_bounds_beyond_the_type(sim_device):
    a = np.array([0, 7, 255], u8)
    same(np.clip(asarray(a), -1, 1000), a)
    same(asarray(a).clip(-1, 9), np.array([0, 7, 9], u8))
    same(np.clip(asarray(a), 3, 2**70), np.array([3, 7, 255], u8))


def test_vector_functions_work_on_arrays_of_vectors(sim_device):
    rows = np.array([[3, 4, 0], [0, 0, 2]], f32)
    points, up = asarray(rows, vec3), vec3(0, 1, 0)
    same(shoal.cross(points, up), np.cross(rows, np.asarray(up)))
    assert (shoal.length(points).tolist(), shoal.dot(points, points).tolist()) == ([5, 2], [25, 4])
    same(shoal.normalize(points), rows / f32([[5], [2]]))
    assert shoal.length(asarray(rows[0])) == shoal.length(rows[0]) == shoal.length(vec3(3, 4, 0)) == 5


def test_the_advice_in_messages_works(sim_device):
    assert shoal.elementwise(shoal.popcount)(asarray([7])).tolist() == [3]
    assert shoal.elementwise(math.erf)(shoal.zeros(1)).tolist() == [0]
    assert len(set(shoal.transform(view.iota(3), lambda i: shoal.random.normal(1, i)).tolist())) == 3


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("shoal.cross(a, a)", TypeError, r"cross takes vectors.*asarray\(a, vec3\)"),
        ("shoal.length(a)", TypeError, "length takes vectors"),
        ("shoal.cross([3, 4], [1, 2])", TypeError, r"vec3\(x, y, z\)"),
        ("shoal.random.normal(0, 1)", shoal.ShoalError, "^random.normal works only inside a kernel.*transform"),
        ("shoal.random.uniform(0.0, 1.0)", shoal.ShoalError, "^random.uniform works only inside a kernel"),
        ("shoal.group.reduce(a)", shoal.ShoalError, "^group.reduce works only inside a kernel.*shoal.reduce"),
        ("shoal.popcount(a)", shoal.ShoalError, r"elementwise\(shoal.popcount\)"),
        ("np.busday_count(a, a)", TypeError, r"numpy.busday_count.*\.numpy\(\)"),
        ("np.add(a, a, signature='ff->f')", TypeError, r"add.*'signature'.*\.numpy\(\)"),
        ("np.clip(a, 'low', 1)", TypeError, "numpy.clip takes arrays and numbers"),
        ("np.clip(a.astype(u8), 300, 200)", OverflowError, "^300 doesn't fit in u8"),
        ("a.astype(u8) ** -1", ValueError, "negative power\nhint"),
        ("shoal.zeros(1, (i32, f32)) ** 2", TypeError, "^pow of"),
    ],
)
def test_refusals_say_what_to_write(sim_device, text, error, message):
    with pytest.raises(error, match=message):
        evaluate(text, a=shoal.ones((3, 3)))
