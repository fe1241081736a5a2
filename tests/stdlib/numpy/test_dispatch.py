"""Arrays and lazy views answer NumPy from one table of operations."""

import numpy as np
import pytest

import shoal
from shoal import asarray, f32, vec3, view

X = np.arange(12, dtype=f32).reshape(3, 4)[::-1] - 5


@pytest.mark.parametrize(
    "expression",
    [
        "np.shape(x), np.ndim(x), np.size(x, 1), np.result_type(x, np.int8).itemsize",
        "np.reshape(x, (2, 6)), np.ravel(x), np.transpose(x), np.swapaxes(x, 0, 1), np.moveaxis(x, 0, 1)",
        "np.flip(x, 1), np.expand_dims(x, 1), np.squeeze(x), np.copy(x), np.astype(x, np.int32), np.zeros_like(x)",
        "np.clip(x, -1, 2), np.count_nonzero(x, 0), np.sum(x, 1), np.sort(x, 0, kind='stable'), np.roll(x, 1, 0)",
    ],
)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_numpys_functions(on_sim, expression, is_lazy):
    x = view.map(asarray(-X), lambda v: -v) if is_lazy else asarray(X)
    for found, wanted in zip(*(eval(expression, {"np": np, "x": data}) for data in (x, X)), strict=True):
        assert isinstance(found, shoal.Array) == isinstance(wanted, np.ndarray)
        np.testing.assert_array_equal(np.asarray(found), wanted)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("np.clip(ints, halves, 5)", "f2"),
        ("np.clip(mask, 0, 1)", "i4"),
        ("np.clip(small, -1000, 1000)", "u1"),
        ("np.outer(ints, halves)", "f2"),
        ("np.dot(ints, halves)", "f2"),
        ("np.dot(small, 2)", "u1"),
        ("np.zeros(1, np.result_type(ints, np.float32))", "f8"),
    ],
)
def test_an_arrays_products_and_bounds_promote_as_its_operators_do(on_sim, expression, dtype):
    host = {"ints": np.int32([1, 7]), "halves": np.float16([2, 3]), "small": np.uint8([4, 9]), "mask": X[0, 2:] > 5}
    found = eval(expression, {"np": np} | {name: asarray(values) for name, values in host.items()})
    assert found.dtype == dtype
    np.testing.assert_array_equal(np.asarray(found), eval(expression, {"np": np} | host))


def test_a_view_may_share_memory_with_what_its_function_reads(on_sim):
    table = asarray(X[0])
    assert np.may_share_memory(view.map(view.iota(4), lambda i: table[i]), table)
    assert not np.may_share_memory(table, table.copy())


def test_methods_take_numpys_arguments_and_shoals(on_sim):
    x = asarray(X)
    np.testing.assert_array_equal(x.argsort(0, "stable").numpy(), X.argsort(0))
    np.testing.assert_array_equal(x.argsort(descending=True).numpy(), (-X).argsort())


def test_the_geometric_functions_reach_the_library(on_sim):
    assert shoal.length(asarray([[3, 4, 0], [0, 0, 2]], vec3)).tolist() == [5, 2]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: np.isin(x, ["name"]), "numpy.isin takes numbers, not <U4.*on the host"),
        (lambda x: np.isnat(x), "no implementation of the ufunc isnat"),
    ],
)
def test_refusals(on_sim, call, words):
    with pytest.raises(TypeError, match=words):
        call(asarray(X))
