"""DLPack in both directions on the host: shared on the simulator and PoCL, copied elsewhere."""

import gc
import weakref

import numpy as np
import pytest
from support.tensors import OldTensor, Tensor, equal, floats, saxpy, write_then_read

import shoal


def shares(device):
    return device.backend == "sim" or (device.backend == "opencl" and device._context.driver.sharing is not None)


@pytest.fixture
def cpu(shoal_device):
    if not shares(shoal_device):
        pytest.skip("its memory isn't the host's")
    return shoal_device


def test_an_export_has_the_results_of_all_launches(plain_device):
    a = shoal.zeros(1000)
    saxpy[1000](2.0, shoal.asarray(floats(1000)), a)
    out = np.from_dlpack(a)
    equal(out, 2 * floats(1000))
    out[:] = 1
    equal(a, 1 if shares(plain_device) else 2 * floats(1000))
    if not shares(plain_device):
        with pytest.raises(BufferError, match="only a copy"):
            np.from_dlpack(a, device="cpu", copy=False)
        with pytest.raises(BufferError, match="can't share"):
            shoal.from_dlpack(out, copy=False)


def test_pocl_shares():
    try:
        device = shoal.device("opencl")
    except shoal.DeviceError as error:
        pytest.skip(str(error))
    assert shares(device) == device.name.startswith(("pthread-", "cpu-"))


def test_an_export_raises_what_a_kernel_found(plain_device):
    a = shoal.zeros(4)
    saxpy[5](1.0, shoal.zeros(4), a)
    with pytest.raises(shoal.BoundsError):
        np.from_dlpack(a)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "i4", "f4", "u8", "f8"])
def test_views_of_every_type_go_both_ways(sim_device, dtype):
    data = (np.arange(24) % 5).astype(dtype).reshape(2, 3, 4)
    for select in (lambda a: a, lambda a: a.T[1:], lambda a: a[:, ::-2], lambda a: a[1, 2, 3, ...], lambda a: a[:0]):
        np.testing.assert_array_equal(np.from_dlpack(select(shoal.asarray(data))), select(data), strict=True)
        np.testing.assert_array_equal(shoal.from_dlpack(Tensor(select(data))).numpy(), select(data), strict=True)


def test_vectors_go_out_as_axes_and_structs_by_field(sim_device):
    equal(np.from_dlpack(shoal.asarray(floats(12).reshape(4, 3), shoal.vec3)[1::2]), [[3, 4, 5], [9, 10, 11]])
    records = shoal.asarray(np.array([(1, 2), (3, 4)], [("a", "i4"), ("b", "f4")]))
    equal(np.from_dlpack(records["b"]), [2, 4])
    with pytest.raises(BufferError, match="export its fields"):
        np.from_dlpack(records)


def test_a_copy_is_made_when_asked_for_or_needed(sim_device):
    a, data, frozen = shoal.zeros(4), floats(4), floats(4)
    frozen.flags.writeable = False
    np.from_dlpack(a, copy=True)[:] = 1
    np.from_dlpack(a[::-1])[:] = 1
    shoal.from_dlpack(a, copy=True).fill(1)
    equal(a, 0)
    for copy in (shoal.from_dlpack(data, copy=True), shoal.asarray(Tensor(data)), shoal.from_dlpack(frozen)):
        copy.fill(9)
    equal([data, frozen], [floats(4)] * 2)
    with pytest.raises(BufferError, match="reversed"):
        np.from_dlpack(a[::-1], copy=False)
    with pytest.raises(BufferError, match="writable"):
        shoal.from_dlpack(frozen, copy=False)


@pytest.mark.parametrize("wrap", [np.asarray, Tensor, OldTensor])
def test_an_import_is_the_same_memory_at_any_alignment(cpu, wrap):
    data = np.zeros(20, np.uint8)
    a, seen = shoal.from_dlpack(wrap(data[3:14]), copy=False), shoal.empty(11, shoal.u8)
    write_then_read[11](a, shoal.from_dlpack(wrap(data[3:14])), seen)
    equal(seen, 7)
    equal(data, [0] * 3 + [7] * 11 + [0] * 6)
    data[3] = 1
    assert a[0] == 1


def test_overlapping_imports_are_one_storage_or_a_copy(sim_device):
    data = floats(10)
    assert shoal.from_dlpack(data[:6])._storage is not shoal.from_dlpack(floats(10))._storage
    first = shoal.from_dlpack(data[:6])
    assert shoal.from_dlpack(data[4:])._storage is first._storage
    del first
    first = shoal.from_dlpack(Tensor(data[:6]))
    shoal.from_dlpack(Tensor(data[4:])).fill(0)
    equal(first, floats(6))


def test_an_export_outlives_its_array(cpu):
    out = np.from_dlpack(shoal.ones(1000))
    gc.collect()
    others = [shoal.zeros(1000) for _ in range(3)]
    cpu.trim()
    equal(out, 1)
    equal(others[0], 0)


def test_an_import_keeps_the_memory_only_until_its_launches_are_done(cpu):
    data, y = floats(1 << 16), shoal.zeros(1 << 16)
    alive = weakref.ref(data)
    saxpy[len(y)](2.0, shoal.from_dlpack(Tensor(data)), y)
    del data
    assert alive() is not None
    cpu.synchronize()
    equal(y, 2 * floats(1 << 16))
    assert alive() is None


def test_large_arguments_are_used_where_they_are(cpu):
    n = 1 << 16
    x, y = floats(n), np.ones(n, np.float32)
    x.flags.writeable = False
    alive = weakref.ref(y)
    with shoal.profile() as profile:
        saxpy[n](2.0, x, Tensor(y))
    assert profile.bytes_allocated == 0
    equal(y, 2 * x + 1)
    total = shoal.zeros(n)
    saxpy[n](1.0, y, total)
    y[:] = 0
    equal(total, 2 * x + 1)
    del y, profile
    assert alive() is None
