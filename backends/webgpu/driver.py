"""The WebGPU backend's devices. Importing this loads no driver."""

from __future__ import annotations

from functools import partial

from shoal.backends.interface import Adapter


def adapters() -> list[Adapter]:
    from shoal.backends.webgpu.device import WebGPUDriver
    from shoal.backends.webgpu.physical import physical_devices

    return [
        Adapter(device.name, device.kind, device.discrete, partial(WebGPUDriver, device))
        for device in physical_devices()
    ]
