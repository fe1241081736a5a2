import array
import copy

import numpy as np
import pytest

import shoal
from shoal import asarray, bool_, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, vec3

SCALARS = [bool_, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32, f64]


@shoal.struct
class Particle:
    position: vec3
    velocity: vec3
    force: vec3
    flags: u32


def same(actual, expected, dtype):
    np.testing.assert_array_equal(actual.numpy(), np.asarray(expected, dtype), strict=True)


def test_every_type_and_size_makes_the_round_trip(shoal_device):
    random = np.random.default_rng(0)
    for dtype in SCALARS:
        for shape in [(), (0,), (1,), (3,), (2, 0), (7, 3), (70_001,)]:
            raw = random.integers(0, 2 if dtype is bool_ else 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
            data = raw.view(dtype).reshape(shape)
            made = asarray(data)
            assert (made.shape, made.dtype, made.size, made.ndim) == (shape, dtype, data.size, data.ndim)
            assert made.device is shoal_device
            assert made.numpy().tobytes() == made.copy().numpy().tobytes() == data.tobytes()
            same(shoal.zeros(shape, dtype), np.zeros(shape), dtype)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (3, i32),
        (2.5, f32),
        (True, bool_),
        ([[1, 2], [3, 4]], i32),
        ((1, 2.5), f32),
        ([True, 2], i32),
        ([], f32),
        (range(3), i32),
        (np.float64(1), f64),
        ([np.int64(1)], i64),
        (np.arange(6).reshape(2, 3).T[::-1], i64),
        (np.arange(3, dtype=">u2"), u16),
        (array.array("d", [1, 2]), f64),
        (memoryview(b"ab"), u8),
    ],
)
def test_what_type_data_gets(sim_device, data, dtype):
    same(asarray(data), data, dtype)


def test_other_libraries_data(sim_device):
    class Tensor:
        def __init__(self, data):
            self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__

    class Table:
        def __array__(self, dtype=None, copy=None):
            return np.arange(3, dtype=np.int16)

    same(asarray(Tensor(np.arange(6.0)[::2])), [0, 2, 4], f64)
    same(shoal.from_dlpack(Tensor(np.ones(2, u8))), [1, 1], u8)
    same(asarray(Table()), [0, 1, 2], i16)
    same(asarray(b"ab"), [97, 98], u8)
    exported = shoal.arange(6).reshape(2, 3).T
    np.testing.assert_array_equal(np.from_dlpack(exported), exported.numpy(), strict=True)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(exported, copy=False)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: asarray([2**31]), OverflowError, "2147483648 doesn't fit in i32"),
        (lambda: asarray([1, -(2**70)]), OverflowError, "doesn't fit in i32"),
        (lambda: asarray([300], u8), OverflowError, "300"),
        (lambda: shoal.full(2, -1, u32), OverflowError, "-1"),
        (lambda: shoal.arange(300, dtype=u8), OverflowError, "299"),
        (lambda: asarray(np.ones(1, "m8[s]")), TypeError, "timedelta"),
        (lambda: asarray(np.ones(1, "m8[s]"), f32), TypeError, "timedelta"),
        (lambda: asarray("text"), TypeError, "no type"),
        (lambda: asarray(None), TypeError, "no type"),
        (lambda: asarray(np.ma.masked_array([1], [True])), TypeError, "mask"),
        (lambda: asarray([[1], [2, 3]]), ValueError, "inhomogeneous"),
        (lambda: asarray(np.zeros((2, 4)), vec3), ValueError, r"ends in \(3,\)"),
        (lambda: shoal.zeros(-1), ValueError, "negative"),
        (lambda: shoal.zeros(2.0), TypeError, "shape"),
        (lambda: shoal.zeros(2, str), TypeError, "not a Shoal type"),
        (lambda: shoal.arange(0, 1, 0), ValueError, "steps of 0"),
        (lambda: shoal.Array([1]), TypeError, "asarray"),
    ],
)
def test_bad_data_is_refused(sim_device, make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_fills_and_ranges(shoal_device):
    for count in (5, 70_001):  # sent from the host, and made by a kernel
        same(shoal.full(count, 7, i8), [7] * count, i8)
        same(shoal.arange(count, 0, -1), np.arange(count, 0, -1), i32)
    same(shoal.full((2, 1), -0.0), [[-0.0], [-0.0]], f32)
    assert np.signbit(shoal.full(1, -0.0)[0])


def test_fills_and_ranges_of_other_types(sim_device):
    same(shoal.ones((2, 2)), np.ones((2, 2)), f32)
    same(shoal.ones(2, bool), [True, True], bool_)
    same(shoal.ones(2, vec3), np.ones((2, 3)), f32)
    same(shoal.full((2, 2), [1, 2]), [[1, 2], [1, 2]], i32)
    same(shoal.arange(0.5, 2, 0.25), np.arange(0.5, 2, 0.25), f32)
    same(shoal.arange(3000, dtype=f16), np.arange(3000), f16)
    same(shoal.arange(250, 0, -100, u8), [250, 150, 50], u8)
    same(shoal.arange(2**40, 2**40 + 2, dtype=i64), [2**40, 2**40 + 1], i64)
    same(shoal.arange(3, 1), [], i32)


def test_like_forms_keep_shape_type_and_device(sim_device):
    model = shoal.empty((2, 3), i16, device="sim+portable").T
    for make, value in [(shoal.zeros_like, 0), (shoal.ones_like, 1), (lambda a: shoal.full_like(a, 9), 9)]:
        assert make(model).device is model.device
        same(make(model), np.full((3, 2), value), i16)
        same(make(np.empty(2)), [value] * 2, f64)
        same(make([1, 2]), [value] * 2, i32)
    assert (shoal.empty_like(model, f32).dtype, np.zeros_like(model).shape) == (f32, (3, 2))


def test_asarray_copies_only_when_it_has_to(sim_device):
    host = np.arange(3, dtype=i32)
    made = asarray(host)
    host[0] = 9
    assert asarray(made) is asarray(made, i32, device="sim") is made.to("sim") is made
    for other in (made.to("sim+portable"), asarray(made, device="sim+portable"), copy.copy(made), copy.deepcopy(made)):
        same(other, [0, 1, 2], i32)
        assert other._storage is not made._storage


def test_vectors_structs_and_tuples(sim_device):
    rows = np.arange(6, dtype=f32).reshape(2, 3)
    points = asarray(rows, vec3)
    assert (points.shape, points.dtype, points[1]) == ((2,), vec3, vec3(3, 4, 5))
    same(points, rows, f32)
    assert asarray([vec3(1, 2, 3)]).dtype == asarray([], vec3).dtype == vec3

    particles = asarray([Particle(flags=1), Particle(velocity=vec3(1, 2, 3), flags=2)])
    assert (particles.itemsize, particles.numpy().dtype) == (40, np.dtype(Particle))
    assert particles[1] == asarray(particles.numpy())[1] == Particle(velocity=vec3(1, 2, 3), flags=2)
    same(particles["velocity"], [[0, 0, 0], [1, 2, 3]], f32)

    pairs = asarray([(1, 2.5), (3, 4.5)], (u8, f64))
    assert list(pairs) == [(1, 2.5), (3, 4.5)]
    assert shoal.zeros(1, pairs.dtype)[0] == shoal.zeros_like(pairs.numpy())[1] == (0, 0)


def test_fields_are_matched_by_name(sim_device):
    @shoal.struct
    class Pair:
        low: i32
        high: f32

    assert asarray(np.array([(1.5, 2)], [("high", "f8"), ("low", "i1")]), Pair)[0] == Pair(2, 1.5)


def test_floats_become_integers_alike_on_host_and_device(sim_device):
    data = np.array([np.nan, np.inf, -1e30, -1.9, 2.9, 255.5, 2.0**31, 2.0**63], f32)
    for dtype in (u8, i32, u32, i64, u64):
        same(asarray(data, dtype), asarray(data).astype(dtype).numpy(), dtype)


def test_repr_is_like_numpys(sim_device):
    assert repr(shoal.arange(4).reshape(2, 2)) == "Array([[0, 1],\n       [2, 3]], dtype=i32, device='sim')"
    assert repr(shoal.zeros((0, 2))) == "Array([], shape=(0, 2), dtype=f32, device='sim')"
    assert (str(asarray([1.5, 2])), str(asarray(3)), f"{asarray(0.5):.2f}") == ("[1.5 2. ]", "3", "0.50")
    for shape in [(600_000,), (3, 200_000), (1000, 600)]:
        large = np.arange(600_000, dtype=i32).reshape(shape)
        assert str(asarray(large)) == str(large)
        assert f"shape={shape}" in repr(asarray(large))


def test_conversions_to_python(sim_device):
    one = asarray([[3]])
    assert (one.item(), int(one), float(one), bool(one), "abcd"[one[0, 0, ...]]) == (3, 3, 3.0, True, "d")
    assert (type(one.item()), type(one[0, 0]), [row.shape for row in one]) == (int, np.int32, [(1,)])
    with pytest.raises(ValueError, match="ambiguous"):
        bool(shoal.zeros(2))
    with pytest.raises(ValueError, match="one element"):
        shoal.zeros(2).item()
    with pytest.raises(TypeError, match="no axes"):
        len(asarray(1))
