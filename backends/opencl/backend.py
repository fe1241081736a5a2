"""OpenCL's `Backend` record. Importing this loads neither the driver nor the emitter."""

from functools import partial

from shoal.backends.interface import Adapter, Backend, Binding, Shader
from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.target import Target


def _adapters() -> list[Adapter]:
    from shoal.backends.opencl.device import OpenCLDriver
    from shoal.backends.opencl.physical import physical_devices

    return [
        Adapter(
            device.name, device.kind, device.discrete, partial(OpenCLDriver, device), device.driver, device.is_apple
        )
        for device in physical_devices()
    ]


def _emit(kernel: Kernel, target: Target, inline_params: bool) -> str:
    from shoal.backends.opencl.emitter import emit

    return emit(kernel, target, inline_params)


def _params_binding(shader: Shader) -> Binding:
    """The parameters are one struct, which follows the buffers among the kernel's arguments."""
    return {"passing": "argument", "argument": len(shader.writable), "size": shader.param_bytes}


OPENCL = Backend(
    name="opencl",
    language="opencl",
    suffixes=(".cl",),
    adapters=_adapters,
    emit=_emit,
    offline_target=Target("opencl", inline_param_bytes=128).portable(),
    buffer_binding=lambda position: {"argument": position},
    params_binding=_params_binding,
    install={
        "debian": "sudo apt install ocl-icd-libopencl1 pocl-opencl-icd",
        "fedora": "sudo dnf install pocl",
        "arch": "sudo pacman -S pocl",
    },
)
