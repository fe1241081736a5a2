"""WebGPU's `Backend` record. Importing this loads neither the driver nor the emitter."""

from functools import partial

from shoal.backends.interface import BUFFER_ALIGNMENT, Adapter, Backend, Binding, Shader
from shoal.backends.workarounds.detection import WGSL_QUIRKS
from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.target import Target


def _adapters() -> list[Adapter]:
    from shoal.backends.webgpu.device import WebGPUDriver
    from shoal.backends.webgpu.physical import physical_devices

    return [
        Adapter(device.name, device.kind, device.discrete, partial(WebGPUDriver, device), device.driver)
        for device in physical_devices()
    ]


def _emit(kernel: Kernel, target: Target, inline_params: bool) -> str:
    from shoal.backends.webgpu.emitter import emit

    return emit(kernel, target, inline_params)


def _params_binding(shader: Shader) -> Binding:
    """The parameters are a `var<immediate>`, or else a uniform buffer."""
    size = shader.param_bytes
    if shader.inline_params:
        return {"passing": "immediate", "size": size}
    return {"passing": "uniform", "group": 1, "binding": 0, "size": size + -size % BUFFER_ALIGNMENT}


WEBGPU = Backend(
    name="webgpu",
    language="wgsl",
    suffixes=(".wgsl",),
    adapters=_adapters,
    emit=_emit,
    offline_target=Target("wgsl", traits=WGSL_QUIRKS).portable(),
    buffer_binding=lambda position: {"group": 0, "binding": position},
    params_binding=_params_binding,
    install={
        "debian": "sudo apt install libvulkan1 mesa-vulkan-drivers",
        "fedora": "sudo dnf install vulkan-loader mesa-vulkan-drivers",
        "arch": "sudo pacman -S vulkan-icd-loader vulkan-swrast",
    },
)
