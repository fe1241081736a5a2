import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.launches import compilations

import shoal
from shoal import asarray, bool_, elementwise, f16, f32, f64, i8, i16, i32, i64, u8, u32, vec2
from shoal.stdlib.core.broadcast_map import map_elements

ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "pow",
    "and_",
    "or_",
    "xor",
    "lshift",
    "rshift",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
]


@elementwise
def blend(a, b, weight=2):
    return a * weight - b


@elementwise
def sum_and_order(a, b):
    return a + b, a < b


def same(actual, expected):
    assert isinstance(actual, shoal.Array)
    np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


@pytest.mark.parametrize("name", ARITHMETIC)
def test_each_operator_in_each_form(sim_device, name):
    function = getattr(operator, name)
    a, b = np.array([[-7], [0], [5]], i32), np.array([1, 2, 5], i32)
    same(function(asarray(a), asarray(b)), function(a, b))
    same(function(a, asarray(b)), function(a, b))
    same(function(asarray(a), 3), function(a, 3))
    same(function(3, asarray(b)), function(3, b))
    if in_place := getattr(operator, f"i{name.rstrip('_')}", None):
        target = asarray(b)
        assert in_place(target, asarray(b)) is target
        same(target, function(b, b))


def test_operators_on_every_device(shoal_device):
    a, b = np.arange(12, dtype=f32).reshape(3, 4), np.array([1, 2, 4, 8], f32)
    x = asarray(a)
    x += asarray(b)
    same(x > 6, a + b > 6)


def test_unary_operators_and_divmod(sim_device):
    a = np.array([-7, 0, 5], i16)
    for function in (operator.neg, operator.pos, operator.invert, abs, lambda x: x**2, lambda x: ~(x > 0)):
        same(function(asarray(a)), function(a))
    for actual, expected in zip(divmod(asarray(a), 3), divmod(a, 3), strict=True):
        same(actual, expected)


@pytest.mark.parametrize(
    ("left", "function", "right", "result"),
    [
        (u8, operator.add, 1, u8),
        (u8, operator.mul, 0.5, f32),
        (f16, operator.mul, 0.5, f16),
        (i64, operator.add, f16, f16),
        (i8, operator.add, i64, i64),
        (u8, operator.sub, i16, i16),
        (i32, operator.truediv, i32, f32),
        (i64, operator.truediv, 2, f64),
        (bool_, operator.sub, bool_, i32),
        (bool_, operator.mul, bool_, bool_),
        (bool_, operator.and_, bool_, bool_),
        (u8, operator.lshift, i32, u8),
        (f32, operator.add, np.float64(1), f64),
        (u32, operator.lt, i32, bool_),
    ],
)
def test_results_have_the_kernel_languages_types(sim_device, left, function, right, result):
    assert function(shoal.ones(1, left), shoal.ones(1, right) if isinstance(right, type) else right).dtype == result


@pytest.mark.parametrize(("dtype", "number"), [(u32, 3), (u32, 2**32 - 1), (np.uint64, 3), (i8, -7), (f16, 0.1)])
def test_a_python_number_takes_the_arrays_type_before_the_arithmetic(sim_device, dtype, number):
    a = np.arange(1, 100).astype(dtype)
    for line in (lambda x: x * number, lambda x: (number - x) * number, lambda x: np.maximum(x, number).clip(1, 50)):
        same(line(asarray(a)), line(a))


def test_python_numbers_are_exact_and_recompile_nothing(sim_device):
    small, double = asarray([0, 255], u8), asarray([1.0], f64)
    for _ in range(2):
        before = compilations(map_elements)
        for number in range(-3, 300, 7):
            assert (small < number).tolist() == [number > 0, number > 255]
            assert (double * (number / 10))[0] == number / 10
            assert (small + number % 256).tolist() == [number % 256, (number + 255) % 256]
        assert compilations(map_elements) - before <= 6
    assert (small < 2**70).tolist() == [True, True]


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: shoal.ones(1, u8) + 256, OverflowError, "256 doesn't fit in u8"),
        (lambda: -1 * shoal.ones(1, u32), shoal.CompileError, "-1 doesn't fit in u32"),
        (lambda: shoal.ones(1, u32) + shoal.ones(1, i32), shoal.CompileError, "cast"),
        (lambda: shoal.ones(1) & 1, TypeError, "array of f32"),
        (lambda: operator.iadd(shoal.ones(1, i32), 0.5), TypeError, "without a cast"),
        (lambda: operator.iadd(shoal.ones(1), shoal.ones(2)), ValueError, "broadcast"),
        (lambda: shoal.ones(2) + shoal.ones(3), ValueError, r"\(2,\) and \(3,\)"),
        (lambda: shoal.ones(1) + shoal.ones(1, device="sim+portable"), ValueError, "two devices"),
        (lambda: shoal.ones(1) + "1", TypeError, "unsupported operand"),
        (lambda: np.is_busday(shoal.ones(2)), TypeError, "no implementation"),
        (lambda: blend(shoal.ones(1)), TypeError, "'b'"),
        (lambda: blend(shoal.ones(1), 1, out=[0]), TypeError, "not list"),
        (lambda: sum_and_order(shoal.ones(1), 1, out=(shoal.ones(1),)), ValueError, "takes 2 arrays"),
    ],
)
def test_mistakes_are_named(sim_device, act, error, message):
    with pytest.raises(error, match=message):
        act()


@settings(max_examples=60)
@given(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=6, min_side=0, max_side=3), st.booleans())
def test_broadcasting_at_any_rank(sim_device, shapes, is_reversed):
    a, b = (np.arange(np.prod(shape, dtype=int), dtype=i32).reshape(shape) for shape in shapes.input_shapes)
    x = asarray(a.T).T if is_reversed else asarray(a)
    same(blend(x, asarray(b)), np.asarray(a * 2 - b))


def test_contiguous_data_runs_as_one_axis(sim_device):
    for x in (shoal.ones((2, 3, 4, 5)), shoal.ones((2, 3, 4)).T, shoal.ones((4, 6))[:, ::2]):
        with shoal.record() as step:
            x += 1
        assert len(step._recorder.commands[0].build.shader.kernel.axes) == 1


def test_outputs_that_overlap_inputs_see_the_old_values(sim_device):
    host = np.arange(9, dtype=i32).reshape(3, 3)
    array = asarray(host)
    for x in (host, array):
        x += x.T
        x[1:] -= x[:-1]
        x *= x[0]
    same(array, host)
    with shoal.profile() as times:
        array += array
    assert (times.launches, times.bytes_allocated) == (1, 0)


def test_elementwise_gives_back_the_kind_of_data_that_it_got(sim_device):
    assert (blend(3, 1), type(blend(3, 1))) == (5, np.int32)
    np.testing.assert_array_equal(blend([1, 2], np.int64(1), weight=3), np.array([2, 5]), strict=True)
    same(blend(shoal.view.iota(3), 1), np.array([-1, 1, 3], i32))
    same(blend(shoal.view.iota(2), asarray([[0], [1]])), np.array([[0, 2], [-1, 1]], i32))
    matrix = np.zeros((2, 2))
    column = matrix[:, 1]
    assert blend(asarray([1, 2]), 0, out=column) is column
    assert matrix.tolist() == [[0, 2], [0, 4]]


def test_elementwise_takes_keyword_only_parameters_and_builtins(sim_device):
    assert elementwise(lambda x, *, by=2: x * by)([1, 2], by=[3, 4]).tolist() == [3, 8]
    assert elementwise(max)([1, 5], 3).tolist() == [3, 5]


def test_elementwise_functions_are_helpers_too(sim_device):
    a = asarray([1, 2])
    assert elementwise(lambda x: blend(x, 1) + 10)(a).tolist() == [11, 13]
    assert shoal.transform((a, a), blend).tolist() == blend((a, a)).tolist() == [1, 2]


def test_operators_give_the_same_when_repeated(sim_device):
    for _ in range(2):
        for shape in [(), (0,), (6,), (2, 3)]:
            host = np.arange(np.prod(shape, dtype=int), dtype=i16).reshape(shape)
            array = asarray(host)
            same(1.5 - array * array, np.asarray(1.5 - (host * host).astype(f32)))
            array += array
            same(array, np.asarray(2 * host))
        array = shoal.arange(4)
        array[1:] += array[:-1]
        assert array.tolist() == [0, 1, 3, 5]
        with pytest.raises(ValueError, match="two devices"):
            array + array.to("sim+portable")


def test_tuple_results(sim_device):
    a, b = asarray([1, 5]), asarray([3, 3])
    total, order = sum_and_order(a, b)
    assert (total.tolist(), order.tolist()) == ([4, 8], [True, False])
    assert sum_and_order(a, b, out=(b, a)) == (b, a)
    assert (a.tolist(), b.tolist()) == ([1, 0], [4, 8])
    assert list(sum_and_order(a, b, out=shoal.empty(2, (i32, bool_)))) == [(5, True), (8, True)]


def test_arrays_of_vectors(sim_device):
    points = asarray([[3, 4], [6, 8]], vec2)
    assert (points * 2 + vec2(1, 0)).tolist() == [[7, 8], [13, 16]]
    assert (points * asarray([1.0, 0.5])).dtype == vec2
    assert elementwise(lambda p: p.x + p.y)(points).tolist() == [7, 14]


def test_numpys_functions_stay_on_the_device(sim_device):
    a = np.array([[0.25, 4], [9, 1]], f32)
    x = asarray(a)
    for function in (
        np.sqrt,
        np.isnan,
        lambda v: np.maximum(v, 2),
        lambda v: np.add(v, 1, dtype=f64),
        lambda v: np.clip(v, 1, 5),
        lambda v: np.sum(v, axis=0),
        lambda v: v.max(axis=1),
        lambda v: np.add.reduce(v),
        lambda v: np.where(v > 2, v, -v),
        lambda v: np.squeeze(np.expand_dims(np.swapaxes(v, 0, 1), 1)),
        lambda v: np.reshape(np.transpose(v), -1),
    ):
        same(function(x), function(a))
    assert np.multiply(x, x, out=x) is x
    assert (x.sum(), np.shape(x), 16 in x, 5 in x) == ((a * a).sum(), (2, 2), True, False)
