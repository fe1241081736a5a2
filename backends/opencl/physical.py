"""Finds OpenCL devices, and asks what they can do."""

from __future__ import annotations

import os
import re
import struct
import sys
from typing import Any

from shoal.backends.clike.tensor_cores import TILE_SHAPES
from shoal.backends.opencl import subgroups
from shoal.backends.opencl.native import INSTALL_HINT, cl, ffi, lib, query
from shoal.backends.opencl.unregistered import registering_nvidia
from shoal.backends.workarounds.detection import (
    APPLE_OPENCL_QUIRKS,
    MAX_BUFFERS,
    POCL_QUIRKS,
    WIDEST_SUBGROUP,
    mesa_quirks,
    thread_stack_bytes,
    vendor_name,
)
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.target import FEATURES, Limits, Target

_DEVICE_UUID_KHR = 0x106A
_SUB_GROUP_SIZES_INTEL = 0x4108
_WAVEFRONT_WIDTH_AMD = 0x4043
_PREFERRED_GROUP_SIZE_MULTIPLE = 0x1067
_PCI_ADDRESS_NV = (0x400A, 0x4008, 0x4009)  # domain, bus, slot
_NVIDIA_OWN_SHARED_BYTES = 64  # the driver puts a byte or so before a kernel's arrays, which are then aligned
_MAX_PARAMETER_BYTES = 4096
_POCL = "Portable Computing Language"
_WITH_PTX = {
    "ptx",
    "subgroups",
    "int8_dot",
    "half_arithmetic",
    "atomic_f32_add",
    "shared_atomic_f32_add",
    "atomic_order",
    "atomic_seq_cst",
}


def _version(description: str, after: str) -> tuple[int, int]:
    found = re.search(rf"{after} (\d+)\.(\d+)", description, re.IGNORECASE)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def physical_devices() -> list[OpenCLPhysicalDevice]:
    """Each usable device once."""
    distinct: dict[object, OpenCLPhysicalDevice] = {}
    reasons: list[str] = []
    try:
        with registering_nvidia():
            platforms = cl.get_platforms()
    except cl.Error as error:
        raise DeviceError(f"OpenCL found no driver ({error}). {INSTALL_HINT}") from None
    for platform in platforms:
        try:
            if _version(platform.version, "PoCL") >= (7, 0):
                # Its default method miscompiles conditional updates between barriers.
                os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")
            devices = [OpenCLPhysicalDevice(device) for device in platform.get_devices()]
        except cl.Error as error:
            reasons.append(str(error))
            continue
        for device in devices:
            if device.lacks:
                reasons.append(f"{device.name} lacks {', '.join(device.lacks)}")
            else:
                distinct.setdefault(device.identity(), device)
    if not distinct:
        raise DeviceError(f"{'; '.join(reasons) or 'OpenCL lists no device'}. {INSTALL_HINT}")
    return list(distinct.values())


class OpenCLPhysicalDevice:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._extensions = set(device.extensions.split())
        self.handle = ffi.cast("handle", device.int_ptr)
        self.platform: int = device.platform.int_ptr
        self.name: str = device.name.strip()
        self.kind = "cpu" if device.type & cl.device_type.CPU else "gpu"
        if "llvmpipe" in self.name or "Oclgrind" in self.name:
            self.kind = "software"
        self.is_pocl: bool = device.platform.name == _POCL
        self.is_apple: bool = device.platform.name == "Apple"
        self.is_nvidia: bool = "cl_nv_device_attribute_query" in self._extensions and not self.is_pocl
        self.memory_bytes: int = device.global_mem_size
        self.rounds_correctly = bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
        self.versions = f"{device.platform.version}\n{self.name}\n{device.version}\n{device.driver_version}"
        self.driver = f"{device.platform.version.strip()} {device.driver_version}"
        self.major_version = _version(device.version, "OpenCL")[0]
        needs = {
            "OpenCL 1.2": _version(device.version, "OpenCL") >= (1, 2),
            "a compiler": device.available and device.compiler_available,
            "64-bit integers": device.profile == "FULL_PROFILE" or "cles_khr_int64" in self._extensions,
            "little-endian memory": device.endian_little,
        }
        self.lacks = [name for name, met in needs.items() if not met]
        self.discrete = self.kind == "gpu" and not any(self._info(cl.device_info.HOST_UNIFIED_MEMORY))

    def _info(self, name: int) -> bytes:
        return query(lib.clGetDeviceInfo, self.handle, name)

    def identity(self) -> object:
        if "cl_khr_device_uuid" in self._extensions and any(uuid := self._info(_DEVICE_UUID_KHR)):
            return self.name, uuid
        if self.is_nvidia and any(address := tuple(map(self._info, _PCI_ADDRESS_NV))):
            return self.name, address
        return self._device.int_ptr

    def khr_subgroups(self) -> tuple[int, set[str]]:
        """The width that Khronos's extensions give, and its traits."""
        if self.major_version < 2 or not self._extensions >= subgroups.EXTENSIONS:
            return 1, set()
        if "cl_intel_required_subgroup_size" in self._extensions:
            # The narrowest leaves each lane the most registers.
            sizes = [int(size) for (size,) in struct.iter_unpack("N", self._info(_SUB_GROUP_SIZES_INTEL))]
            return min(sizes), {"subgroups", "required_subgroup_size"}
        reported = self._info(_WAVEFRONT_WIDTH_AMD) or self._info(_PREFERRED_GROUP_SIZE_MULTIPLE)
        width = min(int.from_bytes(reported, sys.byteorder), WIDEST_SUBGROUP)
        if width < 2 or width & width - 1:
            return 1, set()
        return width, {"subgroups", "unpinned_subgroups", "wider_subgroups"}

    def _features_and_traits(self) -> set[str]:
        device = self._device
        names = {"i64", "f16", "narrow_storage", "component_stores", "loose_uniformity"}
        names |= {"ieee_comparisons", "exact_half_conversions", "strict_float_order"}
        if self.rounds_correctly:
            names.add("exact_division")
        if "cl_khr_fp64" in self._extensions:
            names.add("f64")
        if {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"} <= self._extensions:
            names |= {"atomic_i64", "shared_atomic_i64"}
        if device.single_fp_config & cl.device_fp_config.FMA:
            names |= {"fused_multiply_add", "reliable_fma"}
        if self.is_nvidia and device.compute_capability_major_nv >= 7:
            names |= _WITH_PTX
            if device.compute_capability_major_nv >= 8:
                names |= {"ptx_80", "matrix"}
        if self.is_nvidia:
            names.add("ordered_groups")
        if self.is_apple:
            names |= APPLE_OPENCL_QUIRKS
        if self.is_pocl:
            names |= POCL_QUIRKS
        if "Mesa" in device.platform.vendor:
            names |= mesa_quirks(self.name, f"Mesa {device.driver_version}")
        return names

    def target(self) -> Target:
        device, names = self._device, self._features_and_traits()
        width = 32 if "ptx" in names else 1
        if self.kind == "gpu" and not self.is_nvidia:  # on a CPU, the library is quicker without subgroups
            width, traits = self.khr_subgroups()
            names |= traits
        group_size = min(device.max_work_group_size, device.max_work_item_sizes[0])
        # Other GPUs count a launch's threads in 32 bits.
        wide = device.address_bits == 64 and (self.is_nvidia or self.kind == "cpu")
        max_groups = min(2**31 - 1, (2**64 if wide else 2**32 - 1) // group_size)
        argument_bytes = min(device.max_parameter_size, _MAX_PARAMETER_BYTES)
        buffers = min(MAX_BUFFERS + 1, argument_bytes // 4 // 8)
        return Target(
            language="opencl",
            kind=self.kind,
            # PoCL gives every x86 CPU Intel's id.
            vendor=vendor_name(0, device.vendor.replace("Authentic", "").replace("Genuine", ""))
            or vendor_name(device.vendor_id if self.kind == "gpu" else 0),
            features=FEATURES & names,
            traits=frozenset(names - FEATURES),
            limits=Limits(
                max_array_bytes=device.max_mem_alloc_size & -16,
                max_buffers=buffers - 1,
                max_group_size=group_size,
                max_shared_bytes=device.local_mem_size - (_NVIDIA_OWN_SHARED_BYTES if self.is_nvidia else 0),
                max_dispatch=(max_groups, 65535, 65535),
            ),
            subgroup_size=width,
            compute_units=device.max_compute_units,
            inline_param_bytes=argument_bytes - 8 * buffers,
            tile_shapes=TILE_SHAPES if "matrix" in names else (),
            stack_bytes=thread_stack_bytes() if self.is_pocl and self.kind == "cpu" else 0,
            is_integrated=self.kind == "gpu" and not self.discrete,
        )
