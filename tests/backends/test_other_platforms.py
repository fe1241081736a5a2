"""What drivers that we can't run ask of us, tried on the usual drivers with their answers changed."""

import contextlib
import copy
import dataclasses
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support.checkers import check_opencl
from support.drivers import open_driver
from support.processes import run_python
from support.targets import METAL, TIGER_LAKE

import shoal
from shoal.bench.variants import policy_tables
from shoal.runtime.array.interop import dlpack
from shoal.runtime.device.api import simulator
from shoal.selftest.checks import fault_of
from shoal.selftest.driver_checks import DRIVER_CHECKS, exchange_lanes
from shoal.selftest.library_checks import LIBRARY_CHECKS
from shoal.stdlib.algorithms.reduce.dispatch import REDUCE
from shoal.stdlib.core.policies import device_class


def with_target(device, **changes):
    target = dataclasses.replace(device._target, **changes)
    return shoal.Device(device.backend, device.name, str(device), device._context, target)


def only_on(device, *backends):
    if device.backend not in backends:
        pytest.skip(f"this is about {' and '.join(backends)}")


@shoal.kernel(group_size=64)
def sum_in_odd_subgroups(x, out):
    i = shoal.global_id()
    if shoal.subgroup.id() % 2:  # so only a part of the hardware's subgroup is active
        votes = shoal.intrinsics.ballot_equal(x[i] % 2 == 0) & shoal.subgroup.ballot(True)
        out[i] = shoal.subgroup.reduce(x[i]) + 1000 * shoal.popcount(votes)


def test_a_wider_subgroup_holds_several_of_ours(plain_device):
    only_on(plain_device, "vulkan", "webgpu")
    width, traits = plain_device._target.subgroup_size // 2, {"wider_subgroups", "unpinned_subgroups"}
    if width < 2:
        pytest.skip("the device's subgroups are too narrow")
    halved = with_target(plain_device, subgroup_size=width, traits=plain_device._target.traits | traits)
    assert fault_of(DRIVER_CHECKS["subgroups"], halved) is None
    x, out = np.random.default_rng(0).integers(0, 9, (64 // width, width), np.int32), np.zeros(64, np.int32)
    with halved:
        sum_in_odd_subgroups[64](x.ravel(), out)
    expected = x.sum(axis=1, keepdims=True) + 1000 * (x[:, None] % 2 == x[..., None] % 2).sum(axis=2)
    expected[::2] = 0
    assert out.tolist() == expected.ravel().tolist()


@pytest.mark.parametrize(
    ("vendor", "reported", "sizes", "can_pin", "expected"),
    [
        ("apple", 32, (4, 32), False, (32, {"unpinned_subgroups"})),  # MoltenVK
        ("amd", 64, (64, 64), True, (32, {"unpinned_subgroups", "wider_subgroups"})),
        ("amd", 64, (32, 64), True, (32, set())),
        ("intel", 32, (8, 32), False, (8, {"unpinned_subgroups", "wider_subgroups"})),
    ],
)
def test_vulkan_has_subgroups_on_other_chips(vendor, reported, sizes, can_pin, expected):
    physical = copy.copy(open_driver("vulkan")._physical)
    physical.vendor = vendor
    physical._core = SimpleNamespace(subgroupSize=reported, subgroupSupportedStages=-1, subgroupSupportedOperations=-1)
    physical._query = lambda name: SimpleNamespace(
        minSubgroupSize=sizes[0],
        maxSubgroupSize=sizes[1],
        requiredSubgroupSizeStages=-can_pin,
        maxComputeWorkgroupSubgroups=32,
    )
    physical._choose_subgroups()
    assert (physical.subgroup_size, physical._subgroup_traits()) == (expected[0], {"subgroups"} | expected[1])


@pytest.mark.parametrize("traits", [{"required_subgroup_size"}, {"unpinned_subgroups", "wider_subgroups"}])
def test_khronos_subgroups_are_valid_opencl(traits):
    target = dataclasses.replace(TIGER_LAKE, traits=TIGER_LAKE.traits - {"required_subgroup_size"} | traits)
    arrays = np.zeros(64, np.uint32), np.zeros((5, 64), np.uint32)
    source = exchange_lanes.source("opencl", *arrays, device=simulator(target))
    assert "sub_group_ballot" in source and check_opencl(source) == ""


def test_metal_gets_small_groups_and_direct3d_real_atomics(plain_device):
    only_on(plain_device, "webgpu")
    from shoal.backends.webgpu.native import lib

    physical = copy.copy(plain_device._context.driver._physical)
    physical.backend = lib.WGPUBackendType_Metal
    assert physical.target(32).limits.max_group_size == 256
    physical.backend = lib.WGPUBackendType_D3D12
    direct3d = with_target(plain_device, **vars(physical.target(1)))

    @shoal.kernel
    def pass_on(x, y):
        shoal.atomic.store(y, shoal.global_id(), shoal.atomic.load(x, shoal.global_id()))

    with direct3d:
        x, y = shoal.arange(4), shoal.zeros(4, shoal.i32)
        pass_on[4](x, y)
        source = pass_on.source("wgsl", x, y, device=direct3d)
    assert y.tolist() == [0, 1, 2, 3] and "atomicLoad" not in source and "atomicStore" not in source
    assert not direct3d._target.has("loose_uniformity") and fault_of(DRIVER_CHECKS["scan"], direct3d) is None


def test_apples_opencl_gets_events_with_fills_and_times_in_ticks(plain_device, monkeypatch):
    only_on(plain_device, "opencl")
    from shoal.backends.opencl import device as driver_module
    from shoal.backends.opencl.physical import physical_devices

    class Apple:
        """Loses a fill that has no event, and counts 3 ticks from a kernel's start to its end."""

        def __getattr__(self, name):
            return getattr(real, name)

        def clEnqueueFillBuffer(self, *args):
            return real.clEnqueueFillBuffer(*args) if args[-1] else 0

        def clGetEventProfilingInfo(self, event, moment, size, ticks, returned):
            ticks[0] = 3 * (moment == driver_module.cl.profiling_info.END)
            return 0

    real, physical = driver_module.lib, physical_devices()[0]
    physical.is_apple = True
    monkeypatch.setattr(driver_module, "lib", Apple())
    monkeypatch.setattr(driver_module, "mach_tick_nanoseconds", lambda: (125, 3))
    driver = driver_module.OpenCLDriver(physical)
    apple = shoal.Device("opencl", "Apple", "opencl", type(plain_device._context)(driver), driver.target)
    assert fault_of(DRIVER_CHECKS["fills"], apple) is None
    with apple, shoal.profile() as profile:
        DRIVER_CHECKS["barriers"](apple)
    assert profile.seconds == pytest.approx(125e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="only there is the driver left unregistered")
def test_nvidias_opencl_is_found_without_an_icd_file(plain_device, tmp_path):
    only_on(plain_device, "opencl")
    with open("/proc/self/maps", encoding="utf-8") as maps:
        library = "/libnvidia-opencl.so" if plain_device._target.vendor == "nvidia" else "/libpocl.so"
        loaded = next(line.split()[-1] for line in maps if library in line)
    (tmp_path / "libnvidia-opencl.so.1").symlink_to(loaded)
    program = """
        import ctypes, os, sys, shoal
        ctypes.CDLL(sys.argv[1])  # by its own name first, as PoCL looks for its modules beside that
        before = os.environ["OCL_ICD_VENDORS"]
        print(shoal.device("opencl").name, os.environ["OCL_ICD_VENDORS"] == before)
    """
    libraries = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")])
    out = run_python(
        tmp_path, program, loaded, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES=None, LD_LIBRARY_PATH=libraries
    )
    assert out == f"{plain_device.name} True\n"


def test_vulkan_keeps_within_the_allowed_number_of_allocations():
    physical = copy.copy(open_driver("vulkan")._physical)
    physical.max_allocations = 4
    driver, buffers = type(open_driver("vulkan"))(physical), []
    with pytest.raises(MemoryError, match="only 4 allocations"):
        for _ in range(100):
            buffers.append(driver.allocate(1 << 21))
    assert len({(buffer.handle, buffer.start) for buffer in buffers}) == 2 + 2 * 16
    for buffer in buffers:
        driver.free(buffer)
    assert driver._allocator._allocations == 0


@pytest.mark.parametrize("is_discrete", [False, True])
def test_an_integrated_gpu_falls_back_on_its_other_heap(is_discrete):
    physical = copy.copy(open_driver("vulkan")._physical)
    if physical.memory.memoryTypeCount != 1:
        pytest.skip("this makes a second heap from lavapipe's only one")
    from shoal.backends.vulkan.memory import Allocator

    class TwoHeaps(Allocator):
        """Type 1, which is preferred, is in a heap of 1 MiB."""

        def _requirements(self, handle):
            return SimpleNamespace(size=super()._requirements(handle).size, memoryTypeBits=3)

    types = [SimpleNamespace(propertyFlags=flags, heapIndex=flags) for flags in (0, 1)]
    heaps = [SimpleNamespace(size=size) for size in (1 << 30, 1 << 20)]
    physical.discrete = is_discrete
    physical.memory = SimpleNamespace(memoryTypeCount=2, memoryTypes=types, memoryHeaps=heaps)
    allocator = TwoHeaps(physical, open_driver("vulkan")._stream)
    if is_discrete:
        with pytest.raises(MemoryError):
            allocator.allocate(1 << 21)
    else:
        allocator.free(allocator.allocate(1 << 21))
    assert allocator.heap_bytes == 1 << (20 if is_discrete else 30)


def test_a_reduction_takes_two_passes_where_one_would_bind_too_many_buffers(sim_device):
    few = with_target(simulator(), limits=dataclasses.replace(sim_device.limits, max_buffers=7))
    with few, REDUCE.override(one_pass_threads=64):
        a, b, c, d = (shoal.full(5000, k, shoal.f32) for k in range(4))
        x = shoal.arange(5000)
        assert shoal.transform_reduce(x, lambda i: a[i] + b[i] + c[i] + d[i]) == 30_000


def test_dlpack_marks_a_copy_and_allows_for_old_numpy(sim_device, monkeypatch):
    x = shoal.arange(4)
    flags = [
        dlpack._opened(capsule)[1] for capsule in [x.__dlpack__(max_version=(1, 0), copy=c) for c in (False, True)]
    ]
    assert flags == [0, 2]
    monkeypatch.setattr(dlpack, "_NUMPY_HAS_VERSIONS", False)
    assert np.from_dlpack(x).tolist() == [0, 1, 2, 3]


def test_small_gpus_have_their_own_policies():
    discrete = dataclasses.replace(TIGER_LAKE, vendor="amd", is_integrated=False)
    assert [device_class(target) for target in (TIGER_LAKE, discrete)] == ["small_gpu", "gpu"]


@pytest.mark.parametrize(("like", "width"), [("small_gpu", 32), ("small_plain_gpu", 1)])
def test_small_gpus_policies_are_right_within_metals_limits(like, width):
    device = with_target(simulator(sanitize=False), limits=METAL.limits, subgroup_size=width)
    keys = np.random.default_rng(0).integers(0, 256, 8000, np.uint8)
    with contextlib.ExitStack() as stack, device:
        for table in policy_tables().values():
            stack.enter_context(table.override(like=like))
        for name in ("matmul", "softmax", "attention"):
            assert fault_of(LIBRARY_CHECKS[name], device) is None
        assert shoal.argsort(keys).tolist() == np.argsort(keys, kind="stable").tolist()
