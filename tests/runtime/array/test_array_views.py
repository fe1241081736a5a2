from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import shoal
from shoal import asarray, f32, f64, i32, i64, u8, u16, u32, vec2, vec3
from shoal.backends.sim.driver import DEFAULT_TARGET
from shoal.runtime.device.api import simulator
from shoal.stdlib.core import assignment

shapes = arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=4)


def indices(shape):
    return arrays.basic_indices(shape, allow_newaxis=True)


def numbered(shape, dtype=i32):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def as_view(key):
    key = key if isinstance(key, tuple) else (key,)
    return key if any(item is ... for item in key) else (*key, ...)


@settings(max_examples=150)
@given(st.data(), shapes, st.sampled_from([u8, i32, f64]))
def test_indexing_transposing_and_reshaping_match_numpy(sim_device, data, shape, dtype):
    expected = numbered(shape, dtype)
    base = actual = asarray(expected)
    for _ in range(2):
        key = as_view(data.draw(indices(expected.shape)))
        expected, actual = expected[key], actual[key]
        axes = data.draw(st.permutations(range(expected.ndim)))
        expected, actual = expected.transpose(axes), actual.transpose(axes)
    assert actual._storage is base._storage
    np.testing.assert_array_equal(actual.numpy(), expected, strict=True)
    other = data.draw(st.sampled_from([(-1,), expected.shape[::-1], (1, *expected.shape), (*expected.shape[:1], -1)]))
    if expected.size:
        np.testing.assert_array_equal(actual.reshape(other).numpy(), expected.reshape(other), strict=True)
        assert (actual.reshape(other)._storage is base._storage) == np.shares_memory(expected.reshape(other), expected)


@settings(max_examples=80)
@given(st.data(), shapes, st.sampled_from(["scalar", "host", "device", "itself"]))
def test_assignment_matches_numpy(sim_device, data, shape, source):
    expected = numbered(shape)
    actual, key = asarray(expected), as_view(data.draw(indices(shape)))
    picked = expected[key].shape
    value = -numbered(picked[data.draw(st.integers(0, len(picked))) :])
    if source == "scalar":
        expected[key] = actual[key] = data.draw(st.integers(0, 1))
    elif source == "itself":
        expected[key], actual[key] = np.flip(expected[key]).copy(), np.flip(actual[key])
    else:
        expected[key], actual[key] = value, asarray(value) if source == "device" else value
    np.testing.assert_array_equal(actual.numpy(), expected)


def test_bytes_are_assigned_without_touching_their_neighbours(shoal_device):
    expected = numbered((23,), u8)
    actual = asarray(expected)
    for array in (expected, actual):
        array[1:7] = 99
        array[8:12] = np.array([1, 2, 3, 4], u8)
        array[13:16] = 0
        array[21:2:-2] = array[1:20:2]
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(actual[5:10], expected[5:10])


def test_strided_copies_keep_every_bit(shoal_device):
    bits = np.random.default_rng(0).integers(0, 2**64, (300, 400), np.uint64)
    bits[0, :2] = 0x7FF0000000000001, 1  # a signalling NaN and a denormal
    doubles = asarray(bits.view(f64))
    np.testing.assert_array_equal(doubles.T[::7].numpy().view(np.uint64), bits.T[::7])


def test_doubles_become_singles_on_every_device(shoal_device):
    random = np.random.default_rng(0)
    singles = random.integers(0x00800000, 0x7F000000, 2000, np.uint32).view(f32)
    ties = (singles.astype(f64) + np.nextafter(singles, np.inf).astype(f64)) / 2
    edges = [0, np.inf, np.nan, 1e300, 3.4028235677973366e38, 3.4028235677973362e38, 1e-300]
    if "f64" not in shoal_device.features:  # hardware may flush denormals
        edges += [*(random.random(200) * 2.0 ** random.integers(-153, -124, 200)), 2.0**-150, 1.5 * 2.0**-149]
    data = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), edges])
    data = np.concatenate([data, -data])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(asarray(data).astype(f32).numpy(), data.astype(f32), strict=True)


def test_view_reinterprets_the_bytes(sim_device):
    host = numbered((4, 6), u32)
    array = asarray(host)
    for pick, dtype in [(np.s_[:], f32), (np.s_[::2], u8), (np.s_[:, 2:], i64), (np.s_[:, ::2], i32), (np.s_[:0], u16)]:
        np.testing.assert_array_equal(array[pick].view(dtype).numpy(), host[pick].view(dtype), strict=True)
    points = asarray(numbered((4, 3), f32)).view(vec3)
    assert (points.shape, points[::-1][0], points.view(f32).shape) == ((4,), vec3(9, 10, 11), (4, 3))
    assert shoal.zeros(24, u8).view(vec2).shape == (3,)
    assert shoal.zeros(24, u8).view((i32, u8)).shape == (3,)
    for bad in (lambda: array.T.view(u8), lambda: array[:, :3].view(i64), lambda: array[:, 1:5].view(i64)):
        with pytest.raises(ValueError, match=r"contiguous|aligned"):
            bad()


def test_structured_elements_are_assigned_and_converted(sim_device):
    @shoal.struct
    class Hit:
        tag: u8
        point: vec2

    hits = shoal.zeros(4, Hit)
    hits[::2] = Hit(1, vec2(2, 3))
    hits["tag"][1] = 7
    hits["point"][3] = 5
    assert list(hits[::-1].copy()) == [Hit(0, vec2(5, 5)), Hit(1, vec2(2, 3)), Hit(7), Hit(1, vec2(2, 3))]
    assert hits.astype((i32, i32, f64))[0] == (1, 2, 3.0)
    assert hits["point"].astype(shoal.vec(2, i32))[0] == shoal.vec(2, i32)(2, 3)
    assert asarray(numbered((2, 2))).astype(vec2)[1] == vec2(2, 3)
    with pytest.raises(TypeError, match="can't convert Hit to f32"):
        hits.astype(f32)


def test_index_arrays_and_masks_gather(sim_device):
    host = numbered((4, 2))
    array = asarray(host)
    for key in ([3, 0], [], np.array([[1], [2]]), [-1], host[:, 0] > 2, host % 3 == 0):
        np.testing.assert_array_equal(array[key].numpy(), host[key], strict=True)
    for x in (host, array):
        x[x > 4] = 0
        x[[-1, 0]] = [[10, 11], [12, 13]]
        x.T[x.T > 10] = [21, 22, 23]
        x[x[:, 0] == 2] += 5
    np.testing.assert_array_equal(array, host)


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda a: a[2], IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        (lambda a: a[0, -4], IndexError, "axis 1 with size 3"),
        (lambda a: a[0, 0, 0], IndexError, "too many"),
        (lambda a: a[..., ...], IndexError, "single ellipsis"),
        (lambda a: a[0.5], IndexError, "not float"),
        (lambda a: a[:, [0.5]], IndexError, "integers or booleans"),
        (lambda a: a[::0], ValueError, "zero"),
        (lambda a: a["x"], ValueError, "no field 'x'"),
        (lambda a: a.reshape(4), ValueError, "6 elements"),
        (lambda a: a.reshape(-1, -1), ValueError, "reshape"),
        (lambda a: a.transpose(0), ValueError, "axes"),
        (lambda a: a.fill(np.zeros(2)), ValueError, "broadcast"),
        (lambda a: a.fill(a.to("sim+portable")), ValueError, "two devices"),
    ],
)
def test_mistakes_are_named(sim_device, act, error, message):
    with pytest.raises(error, match=message):
        act(shoal.zeros((2, 3)))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f8"])
def test_a_kernel_takes_over_long_copies_from_a_slow_driver(dtype, monkeypatch):
    monkeypatch.setattr(assignment, "_MIN_KERNEL_COPY_BYTES", 256)
    monkeypatch.setattr(assignment, "_MAX_KERNEL_COPY_BYTES", 1024)
    host = np.random.default_rng(0).integers(256, size=1001 * np.dtype(dtype).itemsize, dtype="u1").view(dtype)
    with simulator(replace(DEFAULT_TARGET, traits=DEFAULT_TARGET.traits | {"slow_copies"})):
        x, y = shoal.asarray(host), shoal.zeros(1020, dtype)
        with shoal.profile() as profile:
            whole = x.copy()
            y[8:1004] = x[4:1000]
    assert list(profile.kernels) == ["map_elements"]
    assert whole.numpy().tobytes() == host.tobytes()
    assert y.numpy().tobytes() == np.pad(host[4:1000], (8, 16)).tobytes()
