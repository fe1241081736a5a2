"""Naive kernels get the code that makes them fast. Benchmarks show the speed itself."""

import numpy as np
import pytest
from support.lowered import CPU, NATIVE

import shoal
from shoal import global_id, kernel
from shoal.backends.build import build
from shoal.backends.lower.dispatch import LONG, PLANE
from shoal.backends.lower.queries import accesses, structure, width
from shoal.dsl.ir.nodes import If
from shoal.dsl.ir.parser import parse_kernel


def fast_path(function, shape_class, *args, target=NATIVE):
    """Each access of the unchecked body, which has to have no branches."""
    lowered = build(parse_kernel(kernel(function).source("ir", *args)), target, shape_class).shader.kernel
    body = next(each for each in structure(lowered.body) if isinstance(each, If) and each.otherwise).then
    assert not any(isinstance(each, If) for each in structure(body))
    return [(access.kind, access.element.size * width(access)) for access in accesses(body)]


def add_to(x, y):
    y[global_id()] += x[global_id()]


@pytest.fixture(autouse=True)
def on_the_simulator():
    with shoal.device("sim"):
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("start", [0, 16])
def test_aligned_streams_move_sixteen_bytes(dtype, start):
    x, y = shoal.zeros(64, dtype)[start:], shoal.zeros(64, dtype)
    assert fast_path(add_to, LONG, x, y) == [("load", 16), ("load", 16), ("store", 16)]


@pytest.mark.parametrize("view", [slice(1, None), slice(None, None, 2)])
def test_other_streams_load_before_they_store(view):
    assert fast_path(add_to, LONG, shoal.zeros(64)[view], shoal.zeros(64)) == [("load", 4)] * 8 + [("store", 4)] * 4


def box(x, out):
    i, j = global_id(0), global_id(1)
    if 2 <= i < x.shape[0] - 2 and 2 <= j < x.shape[1] - 2:
        total = 0
        for down in range(-2, 3):
            for across in range(-2, 3):
                total += x[i + down, j + across]
        out[i, j] = total


@pytest.mark.parametrize(("target", "shape_class", "loads", "stores"), [(NATIVE, PLANE, 8 * 5, 4), (CPU, LONG, 25, 1)])
def test_a_stencil_loads_each_neighbour_once(target, shape_class, loads, stores):
    found = fast_path(box, shape_class, shoal.zeros((9, 9)), shoal.zeros((9, 9)), target=target)
    assert found == [("load", 4)] * loads + [("store", 4)] * stores


def test_checks_leave_a_loop_and_rows_share_its_loads():
    def product(a, b, c):
        i, j = global_id(0), global_id(1)
        total = 0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total

    found = fast_path(product, PLANE, *(shoal.zeros((9, 9)) for _ in range(3)))
    assert found == [("load", 4)] * 5 + [("store", 4)] * 4
