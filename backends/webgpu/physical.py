"""Finds WebGPU adapters, asks what they can do, and opens them."""

from __future__ import annotations

import platform
from collections import defaultdict
from functools import cache
from typing import Any

from shoal.backends.webgpu.native import NULL, Errors, ffi, lib, quiet_log, struct, text
from shoal.backends.workarounds.detection import (
    DIRECT3D_QUIRKS,
    MAX_BUFFERS,
    METAL_MAX_GROUP_SIZE,
    STEADY_SUBGROUP_VENDORS,
    WIDEST_SUBGROUP,
    graphics_traits,
    quiet_vulkan_layers,
    shader_arithmetic,
    vendor_name,
    wgpu_quirks,
)
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.target import FEATURES, Limits, Target

_INSTALL_HINT = (
    "Install your GPU's driver, or a Vulkan one for the CPU (Debian and Ubuntu: apt install libvulkan1 "
    "mesa-vulkan-drivers)."
)
_MAX_IMMEDIATE_BYTES = 256
_VULKAN_METAL_DX12 = 0b1101  # `WGPUInstanceBackend` flags, which cffi can't read from the header
_BACKENDS = (lib.WGPUBackendType_Metal, lib.WGPUBackendType_Vulkan, lib.WGPUBackendType_D3D12)  # best first

_INT64 = lib.WGPUNativeFeature_ShaderInt64
_IMMEDIATES = lib.WGPUNativeFeature_Immediates
# What Shoal reports, and the wgpu features that each needs.
_OPTIONAL = {
    "i64": {_INT64},
    "f64": {_INT64, lib.WGPUNativeFeature_ShaderF64},
    "atomic_i64": {
        _INT64,
        lib.WGPUNativeFeature_ShaderInt64AtomicAllOps,
        lib.WGPUNativeFeature_ShaderInt64AtomicMinMax,
    },
    "atomic_f32_add": {lib.WGPUNativeFeature_ShaderFloat32Atomic},
    "f16": {lib.WGPUFeatureName_ShaderF16},
    "subgroups": {lib.WGPUNativeFeature_Subgroup, lib.WGPUNativeFeature_SubgroupBarrier},
}
_WANTED = {_IMMEDIATES, lib.WGPUFeatureName_TimestampQuery}.union(*_OPTIONAL.values())


@cache
def _instance() -> Any:
    """An instance of our own, which leaves the program free to configure wgpu's. OpenGL is kept out."""
    extras = struct("InstanceExtras", chain={"sType": lib.WGPUSType_InstanceExtras}, backends=_VULKAN_METAL_DX12)
    return lib.wgpuCreateInstance(struct("InstanceDescriptor", nextInChain=ffi.addressof(extras, "chain")))


@cache
def physical_devices() -> list[WebGPUPhysicalDevice]:
    """Each device once."""
    with quiet_log(), quiet_vulkan_layers():
        handles = ffi.new("WGPUAdapter[]", lib.wgpuInstanceEnumerateAdapters(_instance(), NULL, NULL))
        if len(handles):
            lib.wgpuInstanceEnumerateAdapters(_instance(), NULL, handles)
    models: defaultdict[tuple[int, int], list[WebGPUPhysicalDevice]] = defaultdict(list)
    for device in map(WebGPUPhysicalDevice, handles):
        if device.backend in _BACKENDS:
            models[device.model].append(device)
    if not models:
        raise DeviceError(f"wgpu found no Vulkan, Metal or Direct3D 12 device. {_INSTALL_HINT}")
    return [device for alike in models.values() for device in _distinct(alike)]


def _distinct(alike: list[WebGPUPhysicalDevice]) -> list[WebGPUPhysicalDevice]:
    """Drops repeats among adapters of one model. wgpu can't tell twin cards from one listed twice, but Vulkan can."""
    backend = min((device.backend for device in alike), key=_BACKENDS.index)
    alike = [device for device in alike if device.backend == backend]
    if len(alike) == 1 or backend != lib.WGPUBackendType_Vulkan:
        return alike
    try:
        from shoal.backends.vulkan import physical as vulkan

        spare = [device.name for device in vulkan.physical_devices()]
    except DeviceError:
        return alike
    kept = []
    for device in alike:
        if device.name in spare:
            spare.remove(device.name)
            kept.append(device)
    return kept or alike


class WebGPUPhysicalDevice:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        info = struct("AdapterInfo")
        lib.wgpuAdapterGetInfo(handle, info)
        self.name = text(info.device)
        self.kind = "software" if info.adapterType == lib.WGPUAdapterType_CPU else "gpu"
        self.discrete: bool = info.adapterType == lib.WGPUAdapterType_DiscreteGPU
        self.backend: int = info.backendType
        self.model: tuple[int, int] = (info.vendorID, info.deviceID)
        self._vendor = vendor_name(info.vendorID, self.name)
        self.driver = f"{text(info.vendor)} {text(info.description)}".strip()
        if self.backend == lib.WGPUBackendType_Metal:  # which is part of the system, and has no version of its own
            self.driver = f"Metal, macOS {platform.mac_ver()[0]}"
        self.driver = self.driver or "Direct3D 12"
        self._widths: tuple[int, int] = (info.subgroupMinSize, info.subgroupMaxSize)
        lib.wgpuAdapterInfoFreeMembers(info[0])
        self.limits = struct("Limits")
        lib.wgpuAdapterGetLimits(handle, self.limits)
        self._features = {feature for feature in _WANTED if lib.wgpuAdapterHasFeature(handle, feature)}
        self.has_timestamps = lib.WGPUFeatureName_TimestampQuery in self._features

    def has_subgroups(self) -> bool:
        if "group_wide_barriers" in wgpu_quirks(self.name, self.driver):
            return False  # WGSL has no barrier that orders memory without waiting
        return _OPTIONAL["subgroups"] <= self._features

    def _subgroups(self, probed: int) -> tuple[int, set[str]]:
        """Shoal's width, and its traits. Intel's and AMD's compilers choose the hardware's anew for each shader."""
        least, most = self._widths
        is_steady = least == most or self.kind == "software" or self._vendor in STEADY_SUBGROUP_VENDORS
        width = min(probed, WIDEST_SUBGROUP, probed if is_steady else max(least, 1))
        if width == 1:
            return 1, set()
        if not is_steady or width < probed:
            return width, {"subgroups", "unpinned_subgroups", "wider_subgroups"}
        is_certain = self._widths == (width, width) or self._vendor == "nvidia"  # whose hardware has only one
        return width, {"subgroups"} if is_certain else {"subgroups", "unpinned_subgroups"}

    def target(self, probed_width: int) -> Target:
        """`probed_width` is that of one shader's subgroups."""
        limits, vendor = self.limits, self._vendor
        width, names = self._subgroups(probed_width)
        names |= {name for name, needs in _OPTIONAL.items() if needs <= self._features} - {"subgroups"}
        names.add("int8_dot")  # naga has `dot4I8Packed` everywhere
        if self.backend == lib.WGPUBackendType_D3D12:  # whose `fma` is a `mad`, and whose FXC analyses uniformity
            names |= DIRECT3D_QUIRKS
        else:
            names |= {"loose_uniformity"} | shader_arithmetic(self.kind, vendor)
        group_size = min(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX)
        if self.backend == lib.WGPUBackendType_Metal:
            group_size = min(group_size, METAL_MAX_GROUP_SIZE)
        else:
            names.add("component_stores")
        names |= wgpu_quirks(self.name, self.driver) | graphics_traits(self.kind, vendor)
        groups = min(limits.maxComputeWorkgroupsPerDimension, 2**31 - 1)
        immediate_bytes = limits.maxImmediateSize if _IMMEDIATES in self._features else 0
        return Target(
            language="wgsl",
            kind=self.kind,
            vendor=vendor,
            features=FEATURES & names,
            traits=frozenset(names - FEATURES),
            limits=Limits(
                max_array_bytes=min(limits.maxStorageBufferBindingSize, limits.maxBufferSize) & -16,
                max_buffers=min(limits.maxStorageBuffersPerShaderStage - 1, MAX_BUFFERS),
                max_group_size=group_size,
                max_shared_bytes=limits.maxComputeWorkgroupStorageSize,
                max_dispatch=(groups, groups, groups),
            ),
            subgroup_size=width,
            inline_param_bytes=min(immediate_bytes, _MAX_IMMEDIATE_BYTES),
            is_integrated=self.kind == "gpu" and not self.discrete,
        )

    def open(self, errors: Errors) -> Any:
        """A new `WGPUDevice` with the adapter's own limits."""
        features = ffi.new("WGPUFeatureName[]", sorted(self._features))
        descriptor = struct(
            "DeviceDescriptor",
            requiredFeatureCount=len(features),
            requiredFeatures=features,
            requiredLimits=self.limits,
            deviceLostCallbackInfo={"mode": lib.WGPUCallbackMode_AllowSpontaneous, "callback": errors.on_loss},
            uncapturedErrorCallbackInfo={"callback": errors.on_error},
        )
        answers: list[tuple[Any, str]] = []
        callback = ffi.callback(
            "WGPURequestDeviceCallback", lambda status, device, message, *_: answers.append((device, text(message)))
        )
        info = struct("RequestDeviceCallbackInfo", mode=lib.WGPUCallbackMode_AllowSpontaneous, callback=callback)
        with quiet_log():
            lib.wgpuAdapterRequestDevice(self._handle, descriptor, info[0])  # wgpu-native answers before returning
        device, message = answers[0] if answers else (None, "no answer")
        if not device:
            raise DeviceError(f"WebGPU failed to open {self.name}: {message}")
        return device
