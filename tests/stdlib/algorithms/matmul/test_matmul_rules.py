"""NumPy's rules for shapes and types, `out=`, epilogues and bad arguments. None of it depends on the backend."""

import functools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support.products import THOROUGH, check_product, exact_product, placed, small_integers

import shoal
from shoal import f16, f32, i8, i32, matmul, view

pytestmark = pytest.mark.usefixtures("sim_device")
assert_same = functools.partial(np.testing.assert_array_equal, strict=True)
LAYOUTS = st.sampled_from(["rows", "columns", "inset", "odd", "reversed"])


@settings(max_examples=400 if THOROUGH else 40)
@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, min_side=0, max_side=4), LAYOUTS, LAYOUTS
)
def test_every_rank_broadcast_and_view(shapes, first, second):
    check_product(*shapes.input_shapes, f32, (first, second))


@settings(max_examples=200 if THOROUGH else 15)
@given(*[st.sampled_from([1, 4, 5, 17, 32, 33, 68])] * 3, LAYOUTS, LAYOUTS)
def test_sizes_round_the_tiles(rows, columns, depth, first, second):
    check_product((2, rows, depth), (2, depth, columns), f32, (first, second))


@pytest.mark.parametrize("shapes", [((3, 0), (0, 2)), ((0,), (0,)), ((0, 3), (3, 2)), ((0, 2, 3), (1, 3, 2))])
def test_empty_axes(shapes):
    check_product(*shapes, f32)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "i8", "f2", "f8"])
def test_each_type_wraps_or_rounds_once(dtype):
    a, b = small_integers((20, 12), dtype), small_integers((12, 9), dtype, 1)
    assert_same(matmul(a, b), a @ b)
    assert_same(matmul(a, b[:, 0]), a @ b[:, 0])


@pytest.mark.parametrize(
    ("first", "second", "dtype", "result"),
    [
        ("f2", "f4", None, "f4"),
        ("u1", "i1", None, "i2"),
        ("i4", "u4", None, "i8"),
        ("?", "i1", None, "i1"),
        ("i4", "f4", None, "f4"),
        ("i1", "i1", "i4", "i4"),
        ("u1", "u1", "i4", "i4"),
        ("f2", "f2", "f8", "f8"),
        ("i2", "i2", "f4", "f4"),
    ],
)
def test_mixed_and_requested_types(first, second, dtype, result):
    a, b = small_integers((3, 5), first), small_integers((5, 2), second, 1)
    assert_same(matmul(a, b, dtype=dtype), a.astype(result) @ b.astype(result))


def test_a_narrow_dtype_rounds_the_operands_first():
    a, b = np.float32([[2049, -2048]]), np.float32([[1], [1]])
    assert_same(matmul(a, b, dtype=f16), np.matmul(a, b, dtype=f16))


def test_halves_are_summed_in_single_precision():
    ones = np.ones(4000, f16)
    assert matmul(ones, ones) == 4000


@pytest.mark.parametrize("shape", [(3, 2), (33, 35)])
def test_nan_and_infinity_reach_only_their_own_results(shape):
    a, b = np.ones((shape[0], 9), f32), np.ones((9, shape[1]), f32)
    a[-1, -1], b[-1, -1] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_same(matmul(a, b), (a[:, :, None] * b).sum(1))


def test_operators_host_data_and_lazy_views():
    a, b = small_integers((3, 3), f32), small_integers((3, 3), f32, 1)
    x, y = shoal.asarray(a), shoal.asarray(b)
    for found in (x @ y, x @ b, a @ y, np.matmul(x, y), matmul(view.map(-x, lambda v: -v), y)):
        assert isinstance(found, shoal.Array)
        assert_same(found.numpy(), a @ b)
    assert_same(matmul([[1, 2]], [[3], [4]]), np.int32([[11]]))
    assert type(x[0] @ y[0]) is np.float32


def test_out_may_be_an_operand_a_view_or_on_the_host():
    a, b = small_integers((20, 20), f32), small_integers((20, 20), f32, 1)
    x, wide, host = shoal.asarray(a), shoal.zeros((20, 21)), np.zeros((20, 20), f32)
    assert matmul(x, b, host) is host
    matmul(x, b, out=wide[:, 1:])
    matmul(x, b[0], out=wide[:, 0])
    odd = matmul(x, b, out=shoal.zeros(401)[1:].reshape(20, 20))
    assert matmul(x, b, out=x) is x
    for found in (host, wide.numpy()[:, 1:], odd.numpy(), x.numpy()):
        assert_same(found, a @ b)
    assert_same(wide.numpy()[:, 0], a @ b[0])
    assert matmul(b[0], b[1], out=shoal.zeros(())).item() == b[0] @ b[1]


def test_in_place_product_writes_through_to_other_views():
    a = small_integers((3, 3), f32)
    x = shoal.asarray(a)
    row = x[0]
    x @= a
    assert_same(row.numpy(), (a @ a)[0])


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 33, 8), (2, 8, 20)),
        ((2, 3, 8), (8, 5)),
        ((2, 5, 8), (8,)),
        ((8,), (2, 8, 5)),
        ((2, 3000), (3000, 3)),
        ((2, 0), (0, 3)),
    ],
    ids=["tiles", "rows", "vector", "vector first", "pieces", "nothing to sum"],
)
def test_an_epilogue_gets_the_last_indices_of_its_element(shapes):
    a, b = small_integers(shapes[0], i8), small_integers(shapes[1], i8, 1)
    sums = exact_product(a, b, i32)
    table = small_integers(sums.shape, i32, 2)
    assert_same(matmul(a, b, epilogue=lambda v, *index: v + table[index]), sums + table)
    bias = table.ravel()[: sums.shape[-1]].copy()
    assert_same(matmul(a, b, epilogue=lambda v, j: f32(v + bias[j])), (sums + bias).astype(f32))


def test_an_epilogue_may_be_any_function_and_may_read_out():
    a = small_integers((4, 4), f16)
    assert_same(matmul(a, a, epilogue=abs), abs(exact_product(a, a, f32)))
    assert_same(matmul(a, a, epilogue=lambda v, scale=2: v * scale > 9), exact_product(a, a, f32) * 2 > 9)
    out = shoal.asarray(a, f32)
    matmul(a, a, out, epilogue=lambda v, i, j: v + out[j, i])
    assert_same(out.numpy(), exact_product(a, a, f32) + a.T)


def test_products_are_recorded():
    a, x, out = small_integers((2, 3000), f32), shoal.zeros(3000), shoal.zeros(2)
    on_device = placed(a)
    with shoal.record() as step:
        matmul(on_device, x, out)
    x[...] = 1
    step.replay()
    assert_same(out.numpy(), a.sum(1))


@pytest.mark.parametrize(
    ("error", "message", "a", "b", "options"),
    [
        (ValueError, r"\(2, 3\) and \(2, 3\): a has 3 .* b has 2", np.ones((2, 3)), np.ones((2, 3)), {}),
        (ValueError, r"batches \(2,\) and \(3,\)", np.ones((2, 1, 1)), np.ones((3, 1, 1)), {}),
        (ValueError, "b has none", np.ones(2), 2.0, {}),
        (TypeError, "a holds tuples", (np.ones(2), np.ones(2)), np.ones(2), {}),
        (TypeError, "b holds", np.ones(2), np.zeros(2, "f4,i4"), {}),
        (TypeError, "no common type", np.ones(2, "u8"), np.ones(2, "i1"), {}),
        (TypeError, "doesn't convert to dtype=i32", np.ones(2), np.ones(2), {"dtype": i32}),
        (TypeError, "out holds i32, but the result is i8", np.ones(2, i8), np.ones(2, i8), {"out": np.zeros((), i32)}),
        (ValueError, "out has shape", np.ones((2, 2)), np.ones(2), {"out": np.zeros(3)}),
        (TypeError, "epilogue must be a function", np.ones(2), np.ones(2), {"epilogue": math.pi}),
        (TypeError, "2 indices .* 1 ax", np.ones((2, 2)), np.ones(2), {"epilogue": lambda v, i, j: v}),
        (TypeError, "must return a number", np.ones(2), np.ones(2), {"epilogue": lambda v: (v, v)}),
    ],
)
def test_bad_arguments(error, message, a, b, options):
    with pytest.raises(error, match=message):
        matmul(a, b, **options)
