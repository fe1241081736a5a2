"""`matrix`, in users' kernels."""

import numpy as np
import pytest
from support.products import THOROUGH, exact_product, kept_shaders, model, small_integers
from support.tiles import check_tiles, tiled_product

import shoal
from shoal import CompileError, barrier, f16, f32, i8, i32, kernel, local_id, matrix, shared, view
from shoal.dsl.ir.parser import parse_kernel
from shoal.dsl.ir.printer import print_kernel


def test_a_product_on_every_device(shoal_device):
    is_portable = "+portable" in str(shoal_device)
    for dtype in (f16, i8) if THOROUGH or "matrix" in shoal_device.features else (i8,) if is_portable else (f16,):
        check_tiles(dtype)


@pytest.mark.parametrize("name", ["ptx", "cooperative"])
@pytest.mark.parametrize("dtype", [f16, i8])
def test_a_product_on_tensor_cores(name, dtype):
    with model(name):
        check_tiles(dtype)


@pytest.mark.parametrize(("name", "threads"), [("ptx", 160), ("ptx", 20), ("cooperative", 160)])
def test_groups_that_the_tile_does_not_suit(name, threads):
    with model(name):
        check_tiles(f16, tiled_product.options(group_size=threads), (48, 16, 48) if threads > 32 else (16, 16, 16))


@kernel(group_size=32)
def cube(x, out):
    """A product goes through shared memory into the next, and one operand is used twice."""
    square = shared(f16, (16, 16))
    factor, total = matrix.load(x, (0, 0), (16, 16)), matrix.accumulator(f32, (16, 16))
    matrix.multiply_add(total, factor, factor)
    matrix.store(square, (0, 0), total)
    barrier()
    matrix.fill(total, 0)
    matrix.multiply_add(total, matrix.load(square, (0, 0), (16, 16)), factor)
    matrix.store(out.T, (0, 0), total)


@pytest.mark.parametrize("name", ["ptx", "cooperative", "browser"])
def test_shared_arrays_and_lazy_views_are_operands(name):
    x, out = small_integers((16, 16), f32), np.zeros((16, 16), f32)
    with model(name):
        cube.groups[1](view.map(shoal.asarray(x), lambda v: f16(v)), out)
    np.testing.assert_array_equal(out.T, exact_product(x @ x, x, f32))


@pytest.mark.parametrize("name", ["ptx", "cooperative"])
def test_tiles_survive_as_text(name, monkeypatch):
    shaders = kept_shaders(monkeypatch)
    with model(name):
        shoal.matmul(np.ones((32, 96), f16), np.ones((96, 32), f16), epilogue=lambda v: v + 1)
    text = print_kernel(shaders[0].kernel)
    assert (" as fragments" if name == "ptx" else " as tile_rows") in text
    assert print_kernel(parse_kernel(text)) == text
    with pytest.raises(CompileError, match="isn't a form of access"):
        parse_kernel(text.replace(" as ", " as no_"))


def _operand(x, shape=(16, 16)):
    return matrix.load(x, (0, 0), shape)


def _total(dtype=f32, shape=(16, 16)):
    return matrix.accumulator(dtype, shape)


def _only_some_threads(halves, _):
    if local_id() < 5:
        matrix.multiply_add(_total(), _operand(halves), _operand(halves))


@kernel(group_size=32)
def load_more_than_is_used(x, out):
    total = _total()
    for k in range(4):
        tile = matrix.load(x, (0, 7 * k), (16, 16))  # the first is aligned, and takes another path
        if k == 3:
            matrix.multiply_add(total, tile, tile)
    matrix.store(out, (0, 0), total)


def test_loads_need_no_product_between_them():
    x, out = small_integers((16, 40), f16), np.zeros((16, 16), f32)
    with model("ptx"):
        load_more_than_is_used.groups[1](x, out)
    np.testing.assert_array_equal(out, exact_product(x[:, 21:37], x[:, 21:37], f32))


@kernel(group_size=32)
def choose_a_total(out):
    first, second = _total(), _total()
    matrix.store(out, (0, 0), first if len(out) else second)


@pytest.mark.parametrize("name", ["ptx", "cooperative", "browser"])
def test_which_tile_is_meant_is_known_at_compile_time(name):
    with model(name), pytest.raises(CompileError, match="on one path"):
        choose_a_total.groups[1](np.zeros((16, 16), f32))


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("holds f32 or i32, not f16", lambda h, b: _total(f16)),
        (r"multiples of 16, not \(16, 8\)", lambda h, b: _total(f32, (16, 8))),
        ("multiples of 16, not 16", lambda h, b: _operand(h, 16)),
        ("known at compile time", lambda h, b: _operand(h, h.shape)),
        ("more than 256 sums", lambda h, b: _total(f32, (512, 512))),
        ("real numbers or booleans, not vec", lambda h, b: _operand(shared(shoal.vec2, (16, 16)))),
        ("array with two axes", lambda h, b: _operand(h[0])),
        ("array with two axes", lambda h, b: matrix.store(_total(), (0, 0), h)),
        ("pair of integers", lambda h, b: matrix.load(h, (0, 0.5), (16, 16))),
        ("needs an accumulator", lambda h, b: matrix.fill(_operand(h), 0)),
        ("two operands", lambda h, b: matrix.multiply_add(_total(), h, _operand(h))),
        ("f16 times i8", lambda h, b: matrix.multiply_add(_total(), _operand(h), _operand(b))),
        ("can't be added to i32", lambda h, b: matrix.multiply_add(_total(i32), _operand(h), _operand(h))),
        ("have no product", lambda h, b: matrix.multiply_add(_total(), _operand(h), _operand(h, (32, 16)))),
        ("multiple of 32", lambda h, b: matrix.multiply_add(_total(i32), _operand(b), _operand(b))),
        ("cast", lambda h, b: matrix.store(b, (0, 0), _total())),
        ("needs an accumulator", lambda h, b: matrix.fill(_total() + 1, 0)),
        ("don't broadcast", lambda h, b: _operand(h) + _operand(h, (32, 1))),
        ("doesn't broadcast to an accumulator", lambda h, b: matrix.fill(_total(), _operand(h, (32, 16)))),
        ("no product of i32 times i32", lambda h, b: _total(i32) @ _total(i32)),
        (r"not \(1, 16\)", lambda h, b: _operand(h, (1, 16)) @ _operand(h)),
        ("no axis 2", lambda h, b: _operand(h).sum(2)),
        ("keeps it", lambda h, b: np.sum(_operand(h), 1, keepdims=False)),
        ("can't be indexed", lambda h, b: _operand(h)[0, 0]),
        ("neither true nor false", lambda h, b: 1 if _operand(h) > 0 else 0),
        (r"\+ doesn't work on a matrix tile of 16 x 16 f16 and an array", lambda h, b: _operand(h) + h),
        ("at least one tile", lambda h, b: matrix.map(abs, 1)),
        ("only some threads", _only_some_threads),
    ],
)
def test_mistakes_are_blamed_on_the_caller(sim_device, message, body):
    @kernel
    def mistaken(halves, data):
        body(halves, data)

    with pytest.raises(CompileError, match=message) as caught:
        mistaken.groups[1](np.zeros((16, 16), f16), np.zeros((16, 16), i8))
    assert caught.value.filename == __file__


def test_tiles_are_only_for_kernels():
    for call in (
        lambda: matrix.accumulator(f32, (16, 16)),
        lambda: matrix.load(np.zeros((16, 16), f16), (0, 0), (16, 16)),
    ):
        with pytest.raises(shoal.ShoalError, match="only inside a kernel"):
            call()
