"""Which drivers have which quirks, whichever API reaches them. `dsl/target.py` says what each quirk means.

Those that depend on a driver's name or version go into the `Target` when the device is found. Those that follow from
the target alone are added by `with_implied_quirks`. To add a work-around, name its quirk in `QUIRKS`, set it here, and
list its pass in `build.py`.
"""

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from shoal.dsl.target import Target

MAX_BUFFERS = 63  # where the API sets no limit worth the name
WIDEST_SUBGROUP = 32
STEADY_SUBGROUP_VENDORS = ("nvidia", "apple")  # whose compute shaders all have one width
# Metal drops a dispatch whose group needs more registers than there are, and wgpu 29 neither asks it to fit the group
# nor reports that (wgpu#9176). This is WebGPU's guaranteed size.
METAL_MAX_GROUP_SIZE = 256

WGSL_QUIRKS = frozenset({"typed_bindings", "weak_cas"})  # of the language, so of every WebGPU driver
POCL_QUIRKS = frozenset({"slow_conditional_barriers", "slow_long_shaders", "slow_parameters"})
APPLE_OPENCL_QUIRKS = frozenset({"fills_need_events"})
DIRECT3D_QUIRKS = frozenset({"plain_atomic_accesses"})  # HLSL has no atomic load or store
# An exported shader may meet any vendor's compiler.
BROWSER_QUIRKS = WGSL_QUIRKS | {"miscompiles_clamps", "miscompiles_masks"}

_PCI_VENDORS = {
    0x10DE: "nvidia",
    0x1002: "amd",
    0x1022: "amd",
    0x8086: "intel",
    0x106B: "apple",
    0x13B5: "arm",
    0x5143: "qualcomm",
}
_FIRST_MESA_WITH_SOUND_LOOPS = _FIRST_MESA_WITH_SOUND_FENCES = (26, 2)
_LAST_MESA_WITH_SOUND_BARRIERS = (22, 3)
_LAST_LLVM_WITH_SOUND_MIN = 15
# A device's name and then its driver's, for each pair that the tests have run on, under Linux on x86-64.
_TESTED_DRIVERS = re.compile(r"NVIDIA H[12]00\b.*\b580\.\d|llvmpipe.*Mesa (22\.3|26\.2)\.|PoCL (3\.1|7\.1)\b")


def is_tested_driver(device_name: str, driver: str) -> bool:
    is_tested_system = sys.platform == "linux" and platform.machine() == "x86_64"
    return is_tested_system and bool(_TESTED_DRIVERS.search(f"{device_name} {driver}"))


def mach_tick_nanoseconds() -> tuple[int, int]:
    """The unit of `mach_absolute_time`, as a fraction: 125/3 on Apple silicon. Apple's OpenCL times kernels in it."""
    timebase = (ctypes.c_uint32 * 2)()
    ctypes.CDLL(None).mach_timebase_info(timebase)
    return timebase[0], timebase[1]


def with_implied_quirks(target: Target) -> Target:
    """Adds the quirks that follow from the vendor and the kind of device.

    Every build starts with this, so a target that was written by hand, or pickled before a quirk had a name, gets the
    same work-arounds as one that was just detected.
    """
    is_nvidia, is_cpu = target.vendor == "nvidia", target.kind == "cpu"
    is_shader_on_gpu = target.kind == "gpu" and target.language in ("glsl", "wgsl")
    applies = {
        "crashes_on_boolean_cycles": is_nvidia,
        "merges_conversions": is_nvidia,
        "miscompiles_clamps": is_nvidia,
        "miscompiles_masks": is_nvidia,
        "miscounts_float_loops": is_nvidia,
        "small_local_memory": is_nvidia and is_shader_on_gpu,
        # The rest are assumed of every driver that isn't known to be free of them.
        "choices_as_extremes": is_shader_on_gpu and target.has("ieee_comparisons"),
        "incoherent_volatile": not (is_nvidia or is_cpu),
        "miscompiles_infinity": not target.has("ptx"),
        "miscompiles_shared_bool": True,
        "miscompiles_sign_extension": not (is_nvidia or is_cpu),
        "skips_narrowing": not target.has("ptx"),
    }
    return replace(target, traits=target.traits | {quirk for quirk, has_it in applies.items() if has_it})


def wants_build_logs() -> bool:
    return os.environ.get("SHOAL_BUILD_LOG", "0") not in ("", "0")


def thread_stack_bytes() -> int:
    """The stack of a thread that a driver starts without asking for a size."""
    if sys.platform != "linux":
        return 512 << 10  # that of macOS; Windows gives more
    import resource

    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return 2 << 20 if limit == resource.RLIM_INFINITY else limit  # as pthread_create(3) says


def vendor_name(pci_id: int, description: str = "") -> str:
    """Metal and some OpenCL drivers give no PCI id, so the description is the second resort."""
    words = re.findall(r"[a-z]+", description.lower())
    return _PCI_VENDORS.get(pci_id) or next((name for name in _PCI_VENDORS.values() if name in words), "")


def shader_arithmetic(kind: str, vendor: str) -> set[str]:
    """What SPIR-V and WGSL leave open, and the vendor's compiler is known to do. Metal's assumes there are no NaNs."""
    traits = set()
    if sys.platform != "darwin" and (kind == "software" or vendor in ("nvidia", "amd", "intel")):
        traits.add("ieee_comparisons")
    if kind == "gpu" and vendor in ("nvidia", "amd", "intel", "apple"):
        traits.add("fused_multiply_add")
    if vendor == "nvidia":
        traits |= {"exact_half_conversions", "reliable_fma"}
    return traits


def graphics_traits(kind: str, vendor: str) -> set[str]:
    """What the vendor's GPUs are measured to do under Vulkan and wgpu."""
    if kind == "gpu" and vendor == "nvidia":
        return {"ordered_groups", "slow_copies", "miscompiles_i64", "refuses_valid_shaders"}
    return set()


def mesa_quirks(device_name: str, driver_info: str) -> set[str]:
    """A version of Mesa that wasn't tried is taken to have the quirks of those on both sides of it."""
    found = re.search(r"Mesa (\d+)\.(\d+)", driver_info)
    version = (int(found[1]), int(found[2])) if found else None
    is_software, quirks = "llvmpipe" in device_name.lower(), set()
    if is_software:
        quirks.add("slow_long_shaders")
    if version and version < _FIRST_MESA_WITH_SOUND_LOOPS:
        quirks.add("miscounts_loops")
    if is_software and (not version or version < _FIRST_MESA_WITH_SOUND_LOOPS):
        quirks |= {"miscounts_loops", "loop_budget", "slow_accesses"}
    if is_software and (not version or version < _FIRST_MESA_WITH_SOUND_FENCES):
        quirks.add("fences_as_barriers")
    if is_software and (not version or version > _LAST_MESA_WITH_SOUND_BARRIERS):
        quirks.add("group_wide_barriers")
    if is_software and (llvm := re.search(r"LLVM (\d+)", device_name)) and int(llvm[1]) > _LAST_LLVM_WITH_SOUND_MIN:
        quirks.add("miscompiles_min")
    return quirks


def vulkan_quirks(device_name: str, driver_info: str) -> set[str]:
    return mesa_quirks(device_name, driver_info) | ({"reassociates"} if "Mesa" in driver_info else set())


def wgpu_quirks(device_name: str, driver_info: str) -> set[str]:
    quirks = mesa_quirks(device_name, driver_info) | WGSL_QUIRKS
    if "slow_accesses" in quirks:  # under wgpu, zeroing a local array and reading parameters are accesses too
        quirks |= {"slow_local_arrays", "slow_parameters"}
    return quirks


@contextmanager
def quiet_vulkan_layers() -> Iterator[None]:
    """Keeps out Mesa's device-select layer where, for want of a desktop session, it would only complain on stderr."""
    if os.environ.get("XDG_RUNTIME_DIR") or any(
        name in os.environ for name in ("NODEVICE_SELECT", "MESA_VK_DEVICE_SELECT")
    ):
        yield
        return
    os.environ["NODEVICE_SELECT"] = "1"
    try:
        yield
    finally:
        os.environ.pop("NODEVICE_SELECT", None)
