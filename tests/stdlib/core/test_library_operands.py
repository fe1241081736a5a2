"""How data gets into and out of the library: views, tuples, `out=`, NumPy's protocols, and what is refused."""

import operator
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.folds import assert_same, numbers

import shoal
from shoal import Array, BoundsError, CompileError, f32, i32, u32, vec3, view

pytestmark = pytest.mark.usefixtures("on_sim")
INTS = np.arange(6, dtype=np.int32)


def test_host_data_gives_numpy_and_arrays_give_arrays():
    assert_same(shoal.inclusive_scan([1, 2]), np.array([1, 3], np.int32))
    assert type(shoal.inclusive_scan([1.0, 2.0])) is np.ndarray
    assert type(shoal.inclusive_scan(shoal.arange(3))) is type(shoal.inclusive_scan(view.iota(3))) is Array
    assert [type(one) for one in shoal.inclusive_scan((shoal.arange(6), INTS))] == [Array, Array]
    assert type(shoal.reduce(shoal.arange(3))) is np.int32
    assert shoal.reduce(INTS.astype(">i4")[::-2]) == 9


def test_views_nest():
    host = numbers(700, "i4", 0) % 100
    x = shoal.asarray(host)
    picked = view.take(view.reverse(x), view.iota(200, 5, 3))
    nested = view.map((view.map(picked, lambda v: v * 2), view.constant(0.5, 200)), lambda a, b: a + b)
    expected = (host[::-1][5:605:3] * 2 + 0.5).astype(np.float32)
    assert (len(nested), nested.shape, nested.dtype) == (200, (200,), f32)
    assert_same(shoal.asarray(nested), expected)
    assert_same(shoal.inclusive_scan(nested), expected.cumsum())
    assert_same(shoal.inclusive_scan(nested, reverse=True), expected[::-1].cumsum()[::-1])


def test_views_of_several_axes_and_other_types():
    grid = numbers((5, 4), "i2", 1)
    assert_same(view.take(grid, [[4, 0], [1, 1]]).numpy(), grid[[[4, 0], [1, 1]]])
    assert_same(shoal.max(view.map(view.reverse(grid), abs), 1), np.abs(grid[::-1]).max(1))
    assert_same(view.iota(3, 1, 0.5).numpy(), np.array([1, 1.5, 2], np.float32))
    assert_same(view.iota(3, u32(9), -2).numpy(), np.array([9, 7, 5], np.uint32))
    assert type(np.cumsum(view.iota(3))) is Array
    assert shoal.reduce(view.constant((1, vec3(1, 2, 3)), 4)) == (4, vec3(4, 8, 12))


def test_a_view_is_a_kernel_argument():
    @shoal.kernel
    def copy(out, x):
        out[shoal.global_id()] = x[shoal.global_id()]

    out = np.zeros(6, np.int32)
    copy[6](out, view.map(view.reverse(INTS), lambda v: v * v))
    assert_same(out, INTS[::-1] ** 2)


@pytest.mark.parametrize("spec", ["sim", "sim+portable"])
def test_views_fuse(spec):
    n = 50_000
    x, y = shoal.ones(n, device=spec), shoal.full(n, 2.0, device=spec)
    with shoal.profile() as seen:
        assert shoal.reduce(view.map((x, y), lambda a, b: a * b)) == 2 * n
    assert seen.launches == 2
    assert seen.bytes_allocated < 0.001 * x.nbytes


def test_a_scan_is_one_launch_with_little_scratch():
    x, out = shoal.ones(20_000), shoal.empty(20_000)
    for target, launches in ((out, 1), (x, 2)):
        with shoal.profile() as seen:
            shoal.inclusive_scan(x, out=target)
        assert seen.launches == launches
        assert seen.bytes_allocated < 0.02 * x.nbytes


def test_more_arrays_than_a_kernel_can_bind(on_portable_sim):
    hosts = tuple(numbers(300, dtype, k) for k, dtype in enumerate(["i4", "u1", "f4", "i2", "u4", "i4"] * 2))
    arrays, chosen = tuple(map(shoal.asarray, hosts)), hosts[0] > 0
    assert_same(shoal.reduce(arrays), tuple(host.sum(dtype=host.dtype) for host in hosts))
    assert_same(shoal.copy_if(hosts, lambda first, *rest: first > 0), tuple(host[chosen] for host in hosts))
    shoal.transform(arrays, lambda *row: (*row[6:], *row[:6]), out=arrays)
    assert_same(arrays, hosts[6:] + hosts[:6])


def test_out_may_overlap_the_input():
    x = shoal.arange(1200)
    shoal.inclusive_scan(x[:-1], out=x[1:])
    assert_same(x, np.r_[0, np.arange(1199).cumsum()].astype(np.int32))
    x = shoal.arange(1200)
    shoal.transform(view.reverse(x), lambda v: v + 1, out=x)
    assert x.tolist() == list(range(1200, 0, -1))
    shoal.reduce(x, out=x[5:6])
    assert x[4:7].tolist() == [1196, 720_600, 1194]


def test_out_may_be_captured_by_the_function():
    x = shoal.arange(300)
    holder = types.SimpleNamespace(table=x)

    def mirrored(v):
        return holder.table[299 - v]

    shoal.transform(x, lambda v: mirrored(v), out=x)
    assert x.tolist() == list(range(299, -1, -1))
    shoal.inclusive_scan(view.map(view.iota(300), mirrored), shoal.maximum, out=x)
    assert x.tolist() == list(range(300))


def test_out_may_be_strided_or_on_the_host():
    grid, host = shoal.zeros((4, 6), i32), np.zeros((2, 6), ">i4")
    shoal.inclusive_scan(INTS, out=grid[0, ::-1])
    shoal.transform(INTS.reshape(2, 3), lambda v: -v, out=grid[2:, ::2])
    assert grid.tolist() == [[15, 10, 6, 3, 1, 0], [0] * 6, [0, 0, -1, 0, -2, 0], [-3, 0, -4, 0, -5, 0]]
    row = host[1]
    assert shoal.inclusive_scan(shoal.asarray(INTS), out=row) is row
    assert host.tolist() == [[0] * 6, [0, 1, 3, 6, 10, 15]]
    points = np.zeros((6, 3), np.float32)
    shoal.transform(INTS, lambda v: vec3(v, 0, 1), out=points)
    assert points[5].tolist() == [5, 0, 1]


def test_repeated_calls_plan_nothing_and_still_tell_arguments_apart(monkeypatch):
    from shoal.stdlib.algorithms.reduce import dispatch

    x, table = shoal.arange(12).astype(np.uint8), shoal.zeros(1, np.uint8)
    for turn in range(4):
        table[0] = turn
        assert shoal.reduce(x[:2], lambda a, b: b + table[0]) == 1 + turn
        assert_same((shoal.reduce(x), shoal.reduce(x, max)), (np.uint8(66), np.uint8(11)))
        assert (shoal.reduce(x[1:], min), shoal.reduce(x[2:], min), shoal.reduce(x, init=turn)) == (1, 2, 66 + turn)
        assert shoal.sum(x.reshape(3, 4), axis=1).tolist() == [6, 22, 38]
    with pytest.raises(TypeError, match="axis must be an integer"):
        shoal.sum(x.reshape(3, 4), axis=1.0)
    with shoal.profile() as seen:
        shoal.reduce(x)
    assert seen.launches == 1
    monkeypatch.delattr(dispatch, "_run_passes")
    assert shoal.reduce(shoal.asarray(x + 1)) == 78


def test_threads_share_a_repeated_call():
    arrays = [shoal.full(5000, k) for k in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(shoal.reduce, arrays * 8)) == [0, 5000, 10_000, 15_000] * 8


def test_a_single_value_stays_on_the_device_with_out():
    x, total = shoal.arange(100), shoal.zeros((), i32)
    with shoal.record():  # which refuses read-backs
        assert shoal.reduce(x, out=total) is total
    assert total.item() == 4950


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.sum(a, axis=0),
        lambda a: np.prod(a + 1, 1, keepdims=True),
        lambda a: np.amax(a),
        lambda a: a.min(1),
        lambda a: np.cumsum(a),
        lambda a: a.any(),
        lambda a: np.count_nonzero(a, 1).astype(np.int32),
        lambda a: np.array_equal(a, a),
        lambda a: np.add.reduce(a),
        lambda a: np.minimum.reduce(a, axis=None, initial=-1),
        lambda a: np.bitwise_xor.reduce(a, 1, keepdims=True),
        lambda a: np.add.accumulate(a),
        lambda a: np.maximum.accumulate(a, 1),
        lambda a: np.logical_and.accumulate(a, 1),
        lambda a: np.sort(a, 1, kind="stable"),
    ],
)
def test_numpy_calls_the_library(call):
    host = np.array([[3, 0, 2], [1, 5, 4]], np.int32)
    with shoal.profile() as seen:
        found = call(shoal.asarray(host))
    assert_same(found, call(host))
    assert seen.launches


@pytest.mark.parametrize("call", [np.datetime_as_string, np.isnat])
def test_numpy_refuses_what_the_library_lacks(call):
    with pytest.raises(TypeError):
        call(shoal.arange(4))


def last(a, b):
    return b


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: shoal.reduce((INTS, INTS[1:])), ValueError, r"x\[0\] has shape \(6,\), but x\[1\] has \(5,\)"),
        (lambda: shoal.reduce(()), ValueError, "x is an empty tuple"),
        (lambda: shoal.reduce(["a"]), TypeError, "^x: "),
        (lambda: shoal.reduce(INTS, 0), TypeError, "op must be a function"),
        (lambda: shoal.reduce([1.0], shoal.xor), TypeError, "op is xor, which needs integers"),
        (lambda: view.iota(3)[0], TypeError, "only kernels index"),
        (lambda: shoal.reduce(INTS, shoal.sub), ValueError, "op must be associative"),
        (lambda: shoal.reduce(INTS, lambda a, b: a / b), TypeError, "op returns f32, but the elements are i32"),
        (lambda: shoal.inclusive_scan((INTS, INTS), lambda a, b: a[0]), TypeError, "op returns i32"),
        (lambda: shoal.reduce(INTS[:0], last), ValueError, "pass init"),
        (lambda: shoal.exclusive_scan(INTS, last), ValueError, "needs init"),
        (lambda: shoal.reduce(INTS, init=0.5), TypeError, "^init: "),
        (lambda: shoal.reduce(INTS, init=2**31), OverflowError, "^init: "),
        (lambda: shoal.reduce(INTS, dtype=vec3), TypeError, "^dtype: "),
        (lambda: shoal.reduce(INTS, axis=1), ValueError, "axis 1 is out of bounds"),
        (lambda: shoal.sum(INTS, (0, -1)), ValueError, "names an axis twice"),
        (lambda: shoal.inclusive_scan(INTS, axis=0.0), TypeError, "axis must be an integer"),
        (lambda: shoal.min(INTS[:0]), ValueError, "pass initial"),
        (lambda: shoal.argmax(INTS[:0]), ValueError, "a is empty"),
        (lambda: shoal.sum(INTS, where=[True, False]), ValueError, "where has shape"),
        (lambda: shoal.inclusive_scan(INTS, out=shoal.zeros(5, i32)), ValueError, r"out has shape \(5,\)"),
        (lambda: shoal.inclusive_scan(INTS, out=shoal.zeros(6)), TypeError, "out holds f32, but the result is i32"),
        (lambda: shoal.inclusive_scan(INTS, out=view.iota(6)), TypeError, "out must be an Array"),
        (lambda: shoal.inclusive_scan(INTS, out=np.broadcast_to(INTS, 6)), ValueError, "out is read-only"),
        (lambda: shoal.inclusive_scan((INTS, INTS), out=shoal.arange(6)), TypeError, "out must be a tuple of 2"),
        (lambda: shoal.reduce_by_key(INTS, INTS, out=shoal.arange(6)), TypeError, "out must be a pair"),
        (lambda: shoal.reduce_by_key(INTS, INTS[1:]), ValueError, "keys has length 6, but values has 5"),
        (lambda: shoal.copy_where(INTS, [True]), ValueError, "x has length 6, but mask has 1"),
        (lambda: shoal.mismatch(INTS, INTS[1:]), ValueError, "a has shape"),
        (lambda: shoal.copy_if(INTS, lambda v: (v, v)), TypeError, "pred must return a truth value"),
        (lambda: shoal.flatnonzero(INTS, count_out=shoal.zeros(1, i32)), ValueError, "count_out needs out"),
        (lambda: shoal.flatnonzero(INTS, out=shoal.arange(2)), ValueError, "has 5 elements, but out has room for 2"),
        (lambda: shoal.segmented_reduce(INTS, [0, 4, 2]), ValueError, "offsets must rise .* from 4 to 2"),
        (lambda: shoal.segmented_reduce(INTS, [0, 7]), ValueError, "offsets must rise"),
        (lambda: shoal.segmented_reduce(INTS, np.array([0, 2**32])), ValueError, "offsets must rise"),
        (lambda: shoal.segmented_reduce(INTS, [0.0, 1.0]), TypeError, "offsets must hold integers"),
        (lambda: shoal.segmented_reduce(INTS, []), ValueError, "offsets is empty"),
        (lambda: shoal.segmented_reduce(INTS, [0, 0], last), ValueError, "segment 0 is empty"),
        (lambda: shoal.reduce(view.take(INTS, [0, 6])), BoundsError, "indices holds 6"),
        (lambda: view.iota(-1), ValueError, "n must be from 0"),
        (lambda: view.constant("a", 1), TypeError, "v must be"),
        (
            lambda: shoal.inner_product(shoal.arange(2), shoal.arange(2, device="sim+portable")),
            ValueError,
            "two devices.* a on sim, b on sim\\+portable",
        ),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
    assert shoal.reduce(INTS) == 15


def test_mistakes_in_a_function_point_at_its_own_line():
    def mistaken(v):
        return v.missing

    def overrunning(v):
        return INTS[v + 1]

    with pytest.raises(CompileError) as caught:
        shoal.copy_if(INTS, mistaken)
    assert (caught.value.filename, caught.value.lineno) == (__file__, mistaken.__code__.co_firstlineno + 1)
    with pytest.raises(BoundsError, match=r"INTS\[v \+ 1\]"):
        shoal.transform(INTS, overrunning)


def test_getters_serve_as_functions(on_sim):
    records = np.zeros(3, [("id", np.int32), ("at", [("x", np.float32), ("y", np.float32)])])
    records["id"], records["at"]["y"] = (7, 8, 9), (2, 0, 1)
    assert shoal.sort(records, key=operator.attrgetter("at.y"))["id"].tolist() == [8, 9, 7]
    columns = [1, 1, 0], [5, 4, 6]
    orders = [shoal.argsort(columns, key=operator.itemgetter(*keys)).tolist() for keys in ((0,), (-1,), (0, 1))]
    assert orders == [[2, 0, 1], [1, 0, 2], [2, 1, 0]]


def test_the_library_stores_what_a_kernel_stores(on_sim):
    """A tuple converts to a vector of as many items, and not the other way round."""
    x, pairs = shoal.arange(3.0), shoal.ones(3, shoal.vec2)
    assert shoal.elementwise(lambda v: (v, 1))(x, out=pairs).tolist() == [[0, 1], [1, 1], [2, 1]]
    assert tuple(shoal.reduce(pairs, lambda a, b: (a.x + b.x, max(a.y, b.y)))) == (3, 1)
    with pytest.raises(TypeError, match="can't be stored in an array of"):
        shoal.elementwise(lambda v: v)(pairs, out=shoal.empty(3, (shoal.f32, shoal.f32)))
