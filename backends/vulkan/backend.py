"""Vulkan's `Backend` record. Importing this loads neither the driver nor the emitter."""

from functools import partial

from shoal.backends.interface import BUFFER_ADDRESS_BYTES, Adapter, Backend, Binding, Shader
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.target import Target


def _adapters() -> list[Adapter]:
    from shoal.backends.vulkan.device import VulkanDriver
    from shoal.backends.vulkan.glslang import find_compiler
    from shoal.backends.vulkan.native import INSTALL_HINT
    from shoal.backends.vulkan.physical import physical_devices

    devices = physical_devices()
    usable = [device for device in devices if not device.lacks]
    if not usable:
        reasons = "; ".join(f"{device.name} lacks {', '.join(device.lacks)}" for device in devices)
        raise DeviceError(f"{reasons or 'Vulkan lists no device'}. {INSTALL_HINT}")
    find_compiler()
    return [
        Adapter(device.name, device.kind, device.discrete, partial(VulkanDriver, device), device.driver)
        for device in usable
    ]


def _emit(kernel: Kernel, target: Target, inline_params: bool) -> str:
    from shoal.backends.vulkan.emitter import emit

    return emit(kernel, target, inline_params)


def _params_binding(shader: Shader) -> Binding:
    """One block holds the buffers' addresses and then the parameters. Its own address is a multiple of 16."""
    size = BUFFER_ADDRESS_BYTES * len(shader.writable) + shader.param_bytes
    return {"passing": "push_constants" if shader.inline_params else "address_in_push_constants", "size": size}


VULKAN = Backend(
    name="vulkan",
    language="glsl",
    suffixes=(".comp", ".glsl"),
    adapters=_adapters,
    emit=_emit,
    offline_target=Target("glsl", inline_param_bytes=128).portable(),
    buffer_binding=lambda position: {"address_offset": BUFFER_ADDRESS_BYTES * position},
    params_binding=_params_binding,
    address_bytes=BUFFER_ADDRESS_BYTES,
    entry_point=lambda name: "main",
    install={
        "debian": "sudo apt install libvulkan1 mesa-vulkan-drivers glslang-tools",
        "fedora": "sudo dnf install vulkan-loader mesa-vulkan-drivers glslang",
        "arch": "sudo pacman -S vulkan-icd-loader vulkan-swrast glslang",
        "darwin": "brew install vulkan-loader molten-vk glslang",
    },
)
