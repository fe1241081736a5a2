"""The exchange with CUDA, with host memory standing in for a GPU's. test_cuda.py has the real thing."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from support.tensors import equal, floats, saxpy, write_then_read

import shoal
from shoal.backends.sim.sharing import HostSharing
from shoal.backends.support import cuda
from shoal.runtime.array.interop.dlpack import _opened, of_numpy, of_producer
from shoal.runtime.device.api import simulator

GPU = (2, 0)


class Context:
    def __init__(self):
        self.queued, self.copied = [], 0

    def synchronize(self):
        while self.queued:
            self.queued.pop(0)()

    def copy(self, target, source, size):
        self.copied += size
        ctypes.memmove(target, source, size)


class Sharing:
    """As Vulkan's, it shows only buffers that were allocated for that."""

    place = GPU

    def __init__(self, driver):
        self._driver, self.buffers = driver, []

    def allocate(self, size):
        self.buffers.append(self._driver.allocate(size))
        return self.buffers[-1]

    def address(self, buffer):
        return HostSharing().address(buffer) if buffer in self.buffers else None


class CudaTensor:
    def __init__(self, data, is_writable=True):
        self._tensor = replace(of_numpy(data), place=GPU, is_writable=is_writable)

    def __dlpack__(self, stream, max_version):
        assert stream == 1
        return self._tensor.capsule(max_version)

    def __dlpack_device__(self):
        return GPU


def exported(array):
    """The memory that a CUDA library would get."""
    tensor = of_producer(array)
    assert tensor.place == GPU
    return tensor.numpy()


@pytest.fixture
def context(monkeypatch):
    context = Context()
    monkeypatch.setattr(cuda, "context", lambda ordinal: context)
    return context


@pytest.fixture
def gpu(context):
    with simulator() as device:
        device._context.driver.sharing = Sharing(device._context.driver)
        yield device


@pytest.fixture(params=["that GPU", "another device"])
def anywhere(request, gpu):
    with gpu if request.param == "that GPU" else simulator():
        yield


def test_arguments_wait_for_cuda_and_only_written_ones_go_back(anywhere, context):
    x, y = np.zeros(100, np.float32), np.ones(201, np.float32)
    context.queued.append(lambda: np.copyto(x, floats(100)))
    saxpy[100](2.0, CudaTensor(x), CudaTensor(y[:0:-2]))
    equal(y[:0:-2], 2 * floats(100) + 1)
    equal(y[1::2], 1)
    assert context.copied == 400 + 2 * 199 * 4


def test_overlapping_arguments_share_their_copy(anywhere):
    data, seen = np.zeros(9, np.int16), shoal.zeros(4, shoal.i16)
    write_then_read[4](CudaTensor(data[1::2]), CudaTensor(data[1:][::2]), seen)
    equal(seen, 7)
    equal(data, [0, 7, 0, 7, 0, 7, 0, 7, 0])


def test_an_immutable_tensor_stops_the_launch(anywhere):
    seen = shoal.zeros(4)
    with pytest.raises(ValueError, match="writes to written, but that array is read-only"):
        write_then_read[4](CudaTensor(floats(4), is_writable=False), shoal.ones(4), seen)
    equal(seen, 0)


def test_a_failed_kernel_leaves_the_tensor_alone(anywhere):
    y = floats(4)
    with pytest.raises(shoal.BoundsError):
        saxpy[5](1.0, CudaTensor(floats(4) + 1), CudaTensor(y))
    equal(y, floats(4))


def test_conversions_copy_and_give_arrays(anywhere):
    data = floats(12).reshape(3, 4)
    a = shoal.asarray(CudaTensor(data.T[1:]))
    b = shoal.from_dlpack(CudaTensor(data))
    total = shoal.inclusive_scan(CudaTensor(data[1]))
    b[0] = CudaTensor(data[2])
    wanted, data[...] = data.copy(), 0
    equal(a, wanted.T[1:])
    equal(b, wanted[[2, 1, 2]])
    assert isinstance(total, shoal.Array)
    equal(total, [4, 9, 15, 22])
    assert shoal.asarray(CudaTensor(np.zeros((0, 2), np.uint8))).shape == (0, 2)
    with pytest.raises(BufferError, match="can't share"):
        shoal.from_dlpack(CudaTensor(data), copy=False)


def test_our_own_memory_goes_out_and_comes_back_with_no_copy(gpu, context):
    a, seen = shoal.zeros(8), shoal.zeros(4)
    assert a.__dlpack_device__() == GPU
    memory = exported(a)
    write_then_read[4](CudaTensor(memory[4:]), a[4:], seen)
    equal(seen, 7)
    equal(memory, [0, 0, 0, 0, 7, 7, 7, 7])
    context.queued.append(lambda: memory.fill(3))
    equal(shoal.asarray(CudaTensor(memory)), 3)
    assert context.copied == 0
    assert shoal.from_dlpack(CudaTensor(memory), copy=True)._storage is not a._storage


def test_numpy_gets_a_copy_on_the_host(gpu):
    a = shoal.zeros(4)
    np.from_dlpack(a)[:] = 1
    equal(a, 0)
    with pytest.raises(BufferError, match="only a copy"):
        a.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="can't go to"):
        a.__dlpack__(dl_device=(2, 1))


def test_memory_is_not_reused_while_cuda_may_read_it(gpu, context):
    memory, seen = exported(shoal.ones(100)), []
    address = memory.ctypes.data
    context.queued.append(lambda: seen.append(ctypes.c_float.from_address(address).value))
    del memory
    assert exported(shoal.zeros(100)).ctypes.data == address
    assert seen == [1]


def test_only_exported_arrays_are_in_the_slower_memory(gpu):
    exported(shoal.ones(100))
    gpu.synchronize()
    for array in (shoal.empty(100), shoal.asarray(CudaTensor(floats(100)))):
        assert array._storage.buffer not in gpu._context.driver.sharing.buffers


def test_views_and_recordings_follow_an_array_that_moves(gpu):
    x, y, kept = shoal.ones(4), shoal.zeros(4), shoal.zeros(4)
    view = y[2:]
    with shoal.record() as step:
        kept.fill(0)
        kept[...] = y
        saxpy[4](1.0, x, y)
    memories = exported(y), exported(kept)
    neighbours = shoal.full(4, 9.0), shoal.full(4, 9.0)
    step.replay(2)
    equal(memories, [[3] * 4, [2] * 4])
    equal(view, 3)
    equal([array.numpy() for array in neighbours], 9)


def test_cupys_negative_strides(gpu):
    class Reversed(CudaTensor):
        def __dlpack__(self, **named):
            capsule = super().__dlpack__(**named)
            _opened(capsule)[0].strides[0] = (2**64 - 4) // 4
            return capsule

    equal(shoal.asarray(Reversed(floats(3)[::-1])), [2, 1, 0])
