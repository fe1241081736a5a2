"""A NumPy array and an `Array` that are the same memory, in one call."""

import numpy as np
import pytest
from support.tensors import Tensor, equal, floats, write_then_read

import shoal
from shoal import global_id, kernel, view


@kernel
def write_both(a, b):
    i = global_id()
    a[2 * i] = 1
    b[2 * i + 1] = 2


@pytest.fixture(params=[8, 1 << 17], ids=["small", "large"])
def pair(request, plain_device):
    host = np.zeros(request.param, np.float32)
    try:
        return host, shoal.from_dlpack(host, copy=False)
    except BufferError:
        pytest.skip("this device shares no memory with the host")


def test_both_writes_land(pair):
    host, shared = pair
    other = np.zeros_like(host)
    for a, b in [(other, shared), (host, shared), (shared, host), (Tensor(host), shared), (host, Tensor(host))]:
        host[:] = 0
        write_both[len(host) // 2](a, b)
        shared.device.synchronize()
        equal(host.reshape(-1, 2), np.broadcast_to([a is not other, 2], (len(host) // 2, 2)))
    write_both[len(host) // 2](other, shared)  # and the plan for arrays that are apart still applies to them alone
    equal(other[:2], [1, 0])


def test_two_imports_of_one_tensor_are_one_buffer(pair):
    host, shared = pair
    write_both[2](shared, shoal.from_dlpack(host))
    equal(shared[:4], [1, 2, 1, 2])


def test_a_captured_array_sees_what_the_kernel_wrote(pair):
    host, shared = pair
    seen, backwards = np.zeros(4, np.float32), host[3::-1]

    @kernel
    def write_and_look():
        i = global_id()
        shared[3 - i] = i
        seen[i] = backwards[i]

    write_and_look[4]()
    equal(seen, floats(4))


def test_an_exported_array_is_one_buffer_with_its_export(sim_device):
    a, seen = shoal.zeros(4), np.zeros(4, np.float32)
    write_then_read[4](a, np.from_dlpack(a), seen)
    equal(seen, 7)


def test_the_library_reads_its_inputs_first(pair):
    host, shared = pair
    n = len(host)
    host[:] = floats(n)
    shoal.transform(view.iota(n), lambda i: host[n - 1 - i], out=shared)
    equal(shared, floats(n)[::-1])
    shoal.reverse(shared, out=host)
    equal(host, floats(n))
    shoal.reverse(host, out=shared)
    equal(shared, floats(n)[::-1])


def test_writing_to_memory_that_is_shared_in_part_is_refused(sim_device):
    host = np.zeros(16, np.float32)
    part = shoal.from_dlpack(Tensor(host[:8]), copy=False)
    with pytest.raises(ValueError, match="share only in part"):
        write_both[2](host, part)
    equal(host, 0)
    write_both[2](host[8:], part)
    equal(host, [0, 2, 0, 2, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0])
