"""`shoal.numpy.fft` against NumPy's, for value, dtype and shape."""

import numpy as np
import pytest

import shoal
import shoal.numpy as xp
from shoal.dsl.target import Limits
from shoal.stdlib.algorithms.fft.planning import FFT, is_smooth, plan_passes


def noise(shape, dtype):
    parts = np.random.default_rng(0).normal(size=(2, *shape)) * 10
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def check(name, x, **named):
    found, expected = getattr(xp.fft, name)(xp.asarray(x), **named), getattr(np.fft, name)(x, **named)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    exact = getattr(np.fft, name)(x * np.longdouble(1), **named)
    assert np.linalg.norm(found.numpy() - exact) <= 3 * np.finfo(expected.dtype).eps * np.linalg.norm(exact)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_short_lengths_and_some_long(sim_device, dtype):
    for n in (*range(1, 12), 143, 1000, 1009):
        check("fft", noise((2, n), dtype))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_lengths_axes_and_norms(sim_device, name):
    x = noise((3, 6, 4), np.float32 if name in ("rfft", "ihfft") else np.complex64)
    for n, axis, norm in [(None, -1, None), (16, 1, "ortho"), (3, 1, "forward"), (17, 0, "backward"), (1, 2, None)]:
        check(name, x, n=n, axis=axis, norm=norm)


@pytest.mark.parametrize("family", ["fft", "ifft", "rfft", "irfft"])
def test_several_axes(sim_device, family):
    x = noise((3, 6, 4), np.float64)
    check(f"{family}n", x)
    check(f"{family}2", x, norm="ortho")
    check(f"{family}n", x, s=(4, -1), axes=(1, 0))


@pytest.mark.parametrize(("shape", "axis"), [((3, 1000), 1), ((2, 360, 3), 1), ((1, 8192), 1), ((4096, 3), 0)])
def test_the_passes_of_a_gpu(on_portable_sim, shape, axis):
    with FFT.override(like="gpu"):
        check("fft", noise(shape, np.complex64), axis=axis)


def test_stages_and_passes_on_every_driver(plain_device):
    with FFT.override(like="gpu", max_radix=4, max_stages=2, threads=32):
        check("rfft", noise((5, 48), np.float32))


@pytest.mark.parametrize("limits", [Limits(), Limits(max_group_size=1024, max_shared_bytes=48 << 10)])
def test_plans_keep_within_the_limits(limits):
    for n in (*filter(is_smooth, range(1, 20000, 7)), 1 << 24, 3**15, 13**7):
        for is_strided, part_bytes in ((False, 4), (True, 8)):
            passes = plan_passes(n, is_strided, part_bytes, limits, FFT.records["gpu"])
            assert np.prod([radix for config in passes for radix in config.radices]) == n
            for config in passes:
                tile = config.transforms * config.pitch * part_bytes * (1 if config.exchanges_parts else 2)
                assert len(config.radices) == 1 or tile <= limits.max_shared_bytes
                assert 1 <= config.threads * config.transforms <= limits.max_group_size


def test_integers_views_and_empty_batches(sim_device):
    check("fft", np.arange(6))
    check("fft", np.zeros((0, 4), np.float32))
    x = noise((4, 8), np.complex64)
    np.testing.assert_allclose(xp.fft.fft(xp.asarray(x)[::-1, ::2].T).numpy(), np.fft.fft(x[::-1, ::2].T), 1e-5)


def test_helpers(sim_device):
    for n in (1, 4, 5):
        for name in ("fftfreq", "rfftfreq"):
            np.testing.assert_array_equal(
                getattr(xp.fft, name)(n, 0.1).numpy(), getattr(np.fft, name)(n, 0.1), strict=True
            )
    for name in ("fftshift", "ifftshift"):
        check(name, noise((3, 4), np.float32))
        check(name, noise((3, 4), np.float32), axes=0)


def test_dispatch_repeats_and_recording(sim_device):
    x = shoal.zeros(12, shoal.f32)
    with FFT.override(like="gpu", max_radix=4):
        with shoal.record() as recording:
            recorded = np.fft.rfft(x)
        for k in range(3):
            x[...] = data = noise((12,), np.float32) + k
            recording.replay()
            for found in (recorded, np.fft.rfft(x)):
                assert type(found) is shoal.Array
                np.testing.assert_allclose(found.numpy(), np.fft.rfft(data), 1e-5, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: xp.fft.fft(x, 0), ValueError, "data points"),
        (lambda x: xp.fft.fft(x, norm="none"), ValueError, "norm"),
        (lambda x: xp.fft.fft(x, axis=1), IndexError, "axis"),
        (lambda x: xp.fft.rfft(x * 1j), TypeError, "real numbers"),
        (lambda x: xp.fft.fftn(x, (2, 2), (0,)), ValueError, "sizes"),
    ],
)
def test_bad_arguments(sim_device, call, error, message):
    with pytest.raises(error, match=message):
        call(xp.ones(4))
