"""Running in place on CUDA tensors, with the simulator standing in for the GPU and NumPy for CuPy.

test_cuda_streams.py has the real thing.
"""

import sys
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.tensors import equal, floats, saxpy, write_then_read

import shoal
from shoal.backends.interface import SharingStreams
from shoal.backends.sim.program import SimProgram
from shoal.backends.sim.sharing import HostSharing
from shoal.runtime.array.interop.dlpack import of_numpy
from shoal.runtime.array.interop.producers import producer_of
from shoal.runtime.device.api import simulator
from shoal.runtime.device.hooks import hook_stack
from shoal.runtime.jit.tensor_launcher import _fingerprinter

GPU, SIDE = (2, 0), 77


class Gpu(SharingStreams):
    """Notes what it is asked, and hands out the other libraries' memory."""

    place = GPU

    def __init__(self):
        self.memory = np.zeros(1 << 16, np.uint8)
        self.used = -self.memory.ctypes.data % 256
        self.current = self.stream = 0  # the other library's, and ours
        self.captured, self.events, self.kept = set(), [], []

    def holding(self, data):
        held = self.memory[self.used : self.used + data.nbytes].view(data.dtype).reshape(data.shape)
        held[...] = data
        self.used += data.nbytes + -data.nbytes % 256
        return held

    def address(self, buffer):
        return HostSharing().address(buffer)

    def buffer_at(self, address):
        return HostSharing().borrow(self.memory[address - self.memory.ctypes.data :].data)

    def enter(self, stream, is_captured):
        outer, self.stream = self.stream, stream
        return stream if is_captured else outer

    def leave(self, outer):
        self.stream = outer

    def is_captured(self, stream=None):
        return (self.stream if stream is None else stream) in self.captured

    def wait_for(self, stream):
        self.events.append(("wait for", stream))

    def wait_for_all(self):
        self.events.append(("wait for", "all"))

    def hold_back(self, stream):
        self.events.append(("hold back", stream))

    def keep(self, owner):
        self.kept.append(owner)

    def collect(self):
        pass


class Immutable:
    """As JAX's array, it says nothing of its stream."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, stream, max_version):
        assert stream == 1
        return replace(of_numpy(self.values), place=GPU, is_writable=False, owner=self).capsule(max_version)

    def __dlpack_device__(self):
        return GPU


class CupyArray(Immutable):
    def __init__(self, values, whole=None):
        self.values, self.whole = values, values if whole is None else whole
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        memory = SimpleNamespace(ptr=self.whole.ctypes.data, size=self.whole.nbytes)
        self.data = SimpleNamespace(ptr=values.ctypes.data, mem=memory)

    def __getitem__(self, key):
        return CupyArray(self.values[key], self.whole)

    def __dlpack__(self, stream, max_version):
        assert stream == -1
        return replace(of_numpy(self.values), place=GPU, owner=self).capsule(max_version)


@pytest.fixture
def gpu(monkeypatch):
    gpu, launch = Gpu(), SimProgram.launch
    cuda = SimpleNamespace(
        runtime=SimpleNamespace(is_hip=False), get_current_stream=lambda *_: SimpleNamespace(ptr=gpu.current)
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=CupyArray, cuda=cuda))
    monkeypatch.setattr(SimProgram, "launch", lambda *args: gpu.events.append(("launch", gpu.stream)) or launch(*args))
    gpu.array = lambda data: CupyArray(gpu.holding(data))
    with simulator() as gpu.device:
        gpu.device._context.driver.sharing = gpu
        yield gpu
    producer_of.cache_clear()
    _fingerprinter.cache_clear()


def test_a_launch_is_in_place_and_on_the_current_stream(gpu):
    x, y = gpu.array(floats(20)), gpu.array(np.ones(41, np.float32))
    for gpu.current in (0, SIDE, SIDE, 0):
        saxpy[20](1.0, x, y[:0:-2])
    assert gpu.events == [("launch", stream) for stream in (0, SIDE, SIDE, 0)]
    equal(y.values[:0:-2], 4 * floats(20) + 1)
    equal(y.values[1::2], 1)
    reference = weakref.ref(x)
    del x
    assert reference() is None and not gpu.kept


def test_other_tensors_at_a_known_address_are_not_mistaken(gpu):
    x, y = gpu.array(floats(8)), gpu.array(np.zeros(8, np.float32))
    saxpy[4](1.0, x[:4], y)
    saxpy[4](1.0, x[::2], y)
    equal(y.values[:4], 3 * floats(4))
    with pytest.raises(TypeError, match="f32"):
        saxpy[4](1.0, CupyArray(x.values.view(np.int32)[:4]), y)


def test_overlap_is_seen_among_tensors_and_with_arrays(gpu):
    t, seen = gpu.array(np.zeros(16, np.float32)), gpu.array(np.zeros(8, np.float32))
    write_then_read[8](t[1:9], t[1:], seen)
    equal(seen.values, 7)
    part, whole = shoal.from_dlpack(t[12:], copy=False), shoal.from_dlpack(t, copy=False)
    assert part._storage is whole._storage
    t.values[:] = seen.values[:] = 0
    write_then_read[8](t[1:9], whole[1:], seen)
    equal(seen.values, 7)


def test_a_library_call_takes_tensors_and_gives_out_back(gpu):
    x, out = gpu.array(floats(30)), gpu.array(np.zeros(60, np.float32))[::2]
    gpu.current = SIDE
    for _ in range(4):  # the later ones replay a cached graph
        out.values[:] = 0
        assert shoal.inclusive_scan(x, out=out) is out
    assert set(gpu.events) == {("launch", SIDE)} and not gpu.kept
    equal(out.values, floats(30).cumsum())
    assert shoal.inclusive_scan(shoal.ones(30), out=out) is out
    equal(out.values, floats(30) + 1)


def test_asarray_copies_and_from_dlpack_shares_and_keeps(gpu):
    t, gpu.current = gpu.array(floats(8)), SIDE
    copied, shared = shoal.asarray(t), shoal.from_dlpack(t)
    assert gpu.events[-1] == ("hold back", SIDE)
    later = shared + 1
    t.values[:] = 5
    equal([copied.numpy(), shared.numpy(), later.numpy()], [floats(8), [5] * 8, floats(8) + 1])
    reference = weakref.ref(t)
    del t, shared
    gpu.device.synchronize()
    assert reference() is not None
    gpu.kept.clear()
    assert reference() is None


def test_an_unknown_librarys_tensor_is_ordered_kept_and_never_written(gpu):
    x, y, gpu.current = Immutable(gpu.holding(floats(8))), gpu.array(floats(8)), SIDE
    saxpy[8](1.0, x, y)
    assert gpu.events == [("wait for", 0), ("launch", SIDE), ("hold back", 0)] and len(gpu.kept) == 1
    with pytest.raises(ValueError, match="writes to y, but that array is read-only"):
        saxpy[8](1.0, y, x)
    with pytest.raises(ValueError, match="out is read-only"):
        shoal.inclusive_scan(y, out=x)
    equal(x.values, floats(8))


def test_an_export_is_ordered_and_its_memory_reused_only_behind_every_stream(gpu):
    a = shoal.zeros(8)
    buffer, capsule = a._storage.buffer, a.__dlpack__(stream=SIDE)
    assert gpu.events == [("hold back", SIDE)]
    del a, capsule
    assert shoal.empty(8)._storage.buffer is not buffer
    shoal.zeros(99).__dlpack__(stream=None)
    assert gpu.events[1:] == [("hold back", 0), ("wait for", "all")]


def test_a_capture_goes_on_after_the_call_and_keeps_its_buffers(gpu):
    x, gpu.current, gpu.captured = gpu.array(floats(8)), SIDE, {SIDE}
    result = shoal.inclusive_scan(x) * 2
    assert set(gpu.events) == {("launch", SIDE)}
    with pytest.raises(ValueError, match="a read-back can't be captured"):
        result.numpy()
    storage = weakref.ref(result._storage)
    gpu.captured = set()
    equal(result, 2 * floats(8).cumsum())
    del result
    assert storage() is not None and not hook_stack.get()
