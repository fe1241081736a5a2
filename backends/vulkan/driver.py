"""The Vulkan backend's devices. Importing this loads no driver."""

from __future__ import annotations

from functools import partial

from shoal.backends.interface import Adapter
from shoal.backends.vulkan.glslang import find_compiler
from shoal.dsl.diagnostics import DeviceError


def adapters() -> list[Adapter]:
    from shoal.backends.vulkan.device import VulkanDriver
    from shoal.backends.vulkan.native import INSTALL_HINT
    from shoal.backends.vulkan.physical import physical_devices

    devices = physical_devices()
    usable = [device for device in devices if not device.lacks]
    if not usable:
        reasons = "; ".join(f"{device.name} lacks {', '.join(device.lacks)}" for device in devices)
        raise DeviceError(f"{reasons or 'Vulkan lists no device'}. {INSTALL_HINT}")
    find_compiler()
    return [Adapter(device.name, device.kind, device.discrete, partial(VulkanDriver, device)) for device in usable]
