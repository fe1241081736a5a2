"""Computing with tiles. The same function gives the expected result, on NumPy's arrays."""

import numpy as np
import pytest
from support.products import model, placed, small_integers

import shoal
from shoal import Const, bf16, f16, f32, i8, i32, kernel, matrix

# Each class of layout, with groups that suit it and groups that leave threads holding copies.
GROUPS = [("ptx", 64), ("ptx", 160), ("cooperative", 64), ("browser", 32), ("browser", 20)]


@kernel
def apply(function, a, b, out, shapes: Const[tuple]):
    results = function(matrix.load(a, (0, 0), shapes[0]), matrix.load(b, (0, 0), shapes[1]))
    for k, tile in enumerate(results):
        matrix.store(out[k], (0, 0), tile)


def check(function, a, b, threads, layouts=("rows", "rows")):
    expected = function(a.astype(np.float64), b.astype(np.float64))
    out = shoal.full((len(expected), 64, 64), -7, f32)
    launch = apply.options(group_size=threads).groups[1]
    launch(function, placed(a, layouts[0]), placed(b, layouts[1]), out, (a.shape, b.shape))
    for found, wanted in zip(out.numpy(), expected, strict=True):
        padding = [(0, 64 - size) for size in wanted.shape]
        np.testing.assert_allclose(found, np.pad(wanted.astype(f32), padding, constant_values=-7), 2e-6)


def elementwise_and_reductions(a, b):
    x = a.astype(f32)
    centred = x - x.max(axis=1, keepdims=True) + b.T.sum(axis=0, keepdims=True)
    masked = np.where((a > 0) & ~(b.T == 2), np.exp(x / 4), -abs(x))
    return (
        centred,
        masked,
        np.min(b, axis=1, keepdims=True) * a.sum(),
        np.maximum(a, 2).T,
        (a > 6).any(1, keepdims=True),
    )


@pytest.mark.parametrize(("name", "threads"), GROUPS)
def test_elementwise_work_and_reductions(name, threads):
    with model(name):
        check(elementwise_and_reductions, small_integers((32, 16), f16), small_integers((16, 32), f32, 1), threads)


def chained(a, b):
    product = a @ b
    return product, (product % 4).astype(a.dtype) @ b.T, product.T @ a


@pytest.mark.parametrize(
    ("name", "threads", "dtype", "layout"),
    [(*group, *[(f16, "rows"), (bf16, "columns")][k % 2]) for k, group in enumerate(GROUPS)],
)
def test_a_product_is_an_operand(name, threads, dtype, layout):
    with model(name):
        check(chained, small_integers((32, 16), dtype), small_integers((16, 32), dtype, 1), threads, (layout, layout))


@pytest.mark.parametrize("name", ["ptx", "cooperative", "browser"])
def test_products_of_bytes(name):
    a, b = small_integers((16, 32), i8), small_integers((32, 32), i8, 1)
    with model(name):
        check(lambda a, b: ((a @ b % 4).astype(a.dtype) @ b.T + a,), a, b, 64)


def test_on_every_device(shoal_device):
    def scaled_product(a, b):
        product = a @ b
        return (product - product.max(1, keepdims=True)) @ b.T, product.sum(0, keepdims=True)

    check(scaled_product, small_integers((16, 16), f16), small_integers((16, 16), f32, 1), 16)


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_operands_larger_than_shared_memory(layout):
    a, b = small_integers((32, 128), f32), small_integers((128, 32), f32, 1)
    with model("browser") as device:
        assert a.nbytes + b.nbytes > device.limits.max_shared_bytes
        check(lambda a, b: (a @ b, (a + b.T).sum(1, keepdims=True)), a, b, 128, (layout, layout))


def halve(total):
    total //= 2


@kernel(group_size=64)
def in_place(x, out):
    a, total = matrix.load(x, (0, 0), (32, 32), direct=True), matrix.accumulator(out.dtype, (32, 32))
    rows, columns = matrix.indices(total.shape)
    matrix.fill(total, rows)
    for _ in range(len(out)):
        matrix.multiply_add(total, a, a)
        halve(total)
        total += columns
    before = +total
    matrix.multiply_add(total, a, a.T)
    matrix.store(out[0], (0, 0), before)
    matrix.store(out[1], (0, 0), matrix.dot(a, a, total))


@pytest.mark.parametrize(
    ("name", "dtype", "sums"),
    [("ptx", f16, f32), ("ptx", i8, i32), ("cooperative", f32, f32), ("cooperative", i8, i32), ("browser", f16, f32)],
)
def test_an_accumulator_changes_in_place(name, dtype, sums):
    x, out = small_integers((32, 32), dtype), np.zeros((2, 32, 32), sums)
    with model(name):
        in_place.groups[1](x, out)
    a, (total, columns) = x.astype(int), np.indices((32, 32))
    for _ in range(2):
        total = (total + a @ a) // 2 + columns
    np.testing.assert_array_equal(out, [total, total + a @ a.T + a @ a])


@kernel(group_size=32)
def walk(x, table, out, steps: i32):
    """Each variable has one layout before the loop or the branch, and another in it."""
    power, pair = matrix.load(x, (0, 0), (16, 16)), (matrix.zeros((16, 16)), 0)
    for step in range(steps):
        power = f32(f16(power) @ f16(matrix.load(x, (0, 0), (16, 16)))) % 3
        pair = power.T, step
        if step == 1:
            power = power.T
    looked_up = matrix.map(lambda value, shift: table[i32(value) + shift], power, pair[1])
    matrix.store(out, (0, 0), looked_up + matrix.reduce(pair[0], max, 1))


@pytest.mark.parametrize("name", ["ptx", "browser"])
def test_tiles_pass_through_loops_and_branches(name):
    x, table, out = small_integers((16, 16), f32), np.arange(5, dtype=f32) ** 2, np.zeros((16, 16), f32)
    with model(name):
        walk.groups[1](x, table, out, 3)
    power = ((x @ x % 3) @ x % 3).T @ x % 3
    np.testing.assert_array_equal(out, table[power.astype(int) + 2] + power.T.max(1, keepdims=True))


def test_an_index_in_a_mapped_function_is_checked():
    x = np.full((16, 16), 1, f32)
    with model("browser"), pytest.raises(shoal.BoundsError):
        walk.groups[1](x, x[0, :1], x.copy(), 1)


@kernel(group_size=32)
def shrink(x):
    tile = matrix.load(x, (0, 0), (16, 16))
    while tile.max() > 1:
        tile //= 2
    matrix.store(x, (0, 0), tile)


def test_a_whole_reduction_can_end_a_loop(sim_device):
    x = np.arange(256, dtype=i32).reshape(16, 16)
    shrink.groups[1](found := x.copy())
    np.testing.assert_array_equal(found, x // 128)
