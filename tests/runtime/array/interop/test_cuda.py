"""PyTorch, CuPy and JAX on an NVIDIA GPU. test_simulated_cuda.py runs the same code of ours without one."""

import gc
import os

import numpy as np
import pytest
from support.tensors import equal, floats, saxpy, write_then_read

import shoal

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
torch = pytest.importorskip("torch", reason="needs PyTorch, built for CUDA")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

SIZES = pytest.mark.parametrize("n", [1000, 5_000_000], ids=["in a slab", "alone"])
_BUSY_CYCLES = 200_000_000


@pytest.fixture(autouse=True)
def vulkan():
    with shoal.device("vulkan:nvidia") as device:
        yield device


def on_gpu(n):
    return torch.arange(n, dtype=torch.float32, device="cuda")


@SIZES
def test_only_exported_arrays_are_in_the_slower_memory(vulkan, n):
    assert torch.from_dlpack(shoal.zeros(n)).is_cuda
    vulkan.synchronize()
    for array in (shoal.zeros(n), shoal.asarray(on_gpu(n))):
        assert not array._storage.buffer.slab.is_exportable


@SIZES
def test_a_recording_follows_an_array_that_is_exported(vulkan, n):
    x, y = shoal.ones(n), shoal.zeros(n)
    with shoal.record() as step:
        saxpy[n](1.0, x, y)
    step.replay(9)
    t = torch.from_dlpack(y)
    step.replay(10)
    vulkan.synchronize()
    assert t.eq(20).all()


@SIZES
def test_an_array_and_its_tensor_are_one_memory(vulkan, n):
    _neighbour, a = shoal.zeros(n), shoal.asarray(floats(n))
    t = torch.from_dlpack(a)
    assert t.is_cuda
    assert torch.equal(t, on_gpu(n))
    t += 1
    torch.cuda.synchronize()
    equal(a, floats(n) + 1)
    saxpy[n](2.0, shoal.ones(n), a)
    vulkan.synchronize()
    assert torch.equal(t, on_gpu(n) + 3)
    assert shoal.from_dlpack(t[5::2], copy=False)._storage is a._storage
    assert torch.from_dlpack(a.reshape(10, -1).T[3:]).equal(t.reshape(10, -1).T[3:])
    equal(np.from_dlpack(a), floats(n) + 3)


@SIZES
@pytest.mark.parametrize("spec", ["vulkan:nvidia", "opencl"])
def test_tensors_as_arguments_wait_for_any_stream(spec, n):
    with shoal.device(spec):
        saxpy[n](0.0, on_gpu(n), on_gpu(2 * n)[1::2])  # compiles, which would outlast the sleep
        x, y = torch.zeros(n, device="cuda"), torch.ones(2 * n, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(_BUSY_CYCLES)
            x += on_gpu(n)
        saxpy[n](2.0, x, y[1::2])
        assert torch.equal(y[1::2], 2 * on_gpu(n) + 1)
        assert torch.equal(y[::2], torch.ones(n, device="cuda"))


def test_our_own_tensor_comes_back_with_no_copy():
    a, seen = shoal.zeros(64), shoal.zeros(64)
    t = torch.from_dlpack(a)
    with shoal.profile() as profile:
        write_then_read[64](t, a, seen)
    assert profile.bytes_allocated == 0
    equal(seen, 7)
    assert t.eq(7).all()


def test_the_library_keeps_results_on_the_gpu():
    result = shoal.inclusive_scan(torch.ones(5000, dtype=torch.int32, device="cuda"))
    assert torch.from_dlpack(result).equal(torch.arange(1, 5001, dtype=torch.int32, device="cuda"))
    assert shoal.asarray(torch.empty(0, 3, device="cuda")).shape == (0, 3)
    assert torch.from_dlpack(shoal.zeros((0, 3))).shape == (0, 3)


@SIZES
def test_memory_outlives_the_array_and_the_work_queued_on_it(vulkan, n):
    t = torch.from_dlpack(shoal.ones(n))
    gc.collect()
    t.clone()
    torch.cuda._sleep(_BUSY_CYCLES)
    copied = t.clone()
    del t
    others = [shoal.zeros(n) for _ in range(3)]
    vulkan.synchronize()
    assert copied.eq(1).all()
    del others
    vulkan.trim()
    assert torch.from_dlpack(shoal.ones(n)).eq(1).all()


def test_exports_leak_nothing(vulkan):
    def cycle():
        torch.from_dlpack(shoal.zeros(64 << 20)).add_(1)
        vulkan.trim()
        return torch.cuda.mem_get_info()[0], len(os.listdir("/proc/self/fd"))

    free, files = np.transpose([cycle() for _ in range(9)])
    assert np.median(-np.diff(free)) < 32 << 20  # the median, since other processes use the GPU too
    assert files[-1] - files[0] < 4


def test_cupy():
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    a = shoal.asarray(floats(1000))
    shared, y = cupy.from_dlpack(a), cupy.asarray(floats(1000))
    assert shared.data.ptr == torch.from_dlpack(a).data_ptr()
    saxpy[1000](2.0, shared, y)
    equal(y.get(), 3 * floats(1000))
    equal(shoal.asarray(y[::-1]), 3 * floats(1000)[::-1])


def test_jax():
    jax = pytest.importorskip("jax", reason="needs JAX")
    x, y = jax.device_put(floats(1000)), shoal.zeros(1000)
    assert x.__dlpack_device__()[0] == 2
    saxpy[1000](2.0, x, y)
    equal(jax.dlpack.from_dlpack(y), 2 * floats(1000))
    with pytest.raises(ValueError, match="writes to y, but that array is read-only"):
        saxpy[1000](2.0, y, x)


def test_the_operator_example(capsys):
    import torch_operator

    torch_operator.main()
    assert capsys.readouterr().out == "gradcheck passed: True\n"
