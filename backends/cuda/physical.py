"""Finds CUDA's GPUs, and asks what they can do."""

from __future__ import annotations

from shoal.backends.cuda import compiler
from shoal.backends.cuda.native import call, cu
from shoal.backends.cuda.targets import target_for
from shoal.backends.interface import CUDA
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.target import Target

_MAX_NAME_BYTES = 256


def physical_devices() -> list[CudaPhysicalDevice]:
    """The GPUs that NVRTC has code for, in CUDA's order."""
    call("start", cu.cuInit, 0)
    driver, needed = call("give its version", cu.cuDriverGetVersion) // 1000, compiler.version()[0]
    if driver < needed:
        raise DeviceError(f"the driver is for CUDA {driver}, and NVRTC for CUDA {needed}")
    devices = [CudaPhysicalDevice(ordinal) for ordinal in range(call("count its GPUs", cu.cuDeviceGetCount))]
    usable = [device for device in devices if device.architecture in compiler.architectures()]
    if not usable:
        reasons = "; ".join(f"NVRTC doesn't compile for {device.name} (sm_{device.architecture})" for device in devices)
        raise DeviceError(reasons or "CUDA lists no GPU")
    return usable


class CudaPhysicalDevice:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.place = CUDA, ordinal
        self.handle = call("find a GPU", cu.cuDeviceGet, ordinal)
        name: bytes = call("name a GPU", cu.cuDeviceGetName, _MAX_NAME_BYTES, self.handle)
        self.name = name.partition(b"\0")[0].decode(errors="replace").strip()
        self._capability = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = 10 * self._capability[0] + self._capability[1]
        self.discrete = not self._attribute("INTEGRATED")

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("describe a GPU", cu.cuDeviceGetAttribute, attribute, self.handle))

    def target(self) -> Target:
        return target_for(
            self._capability,
            memory_bytes=call("describe a GPU", cu.cuDeviceTotalMem, self.handle),
            shared_bytes=self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            multiprocessors=self._attribute("MULTIPROCESSOR_COUNT"),
        )
