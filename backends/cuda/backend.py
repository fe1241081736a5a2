"""CUDA's `Backend` record. Importing this loads neither the driver nor the emitter."""

from functools import partial
from importlib.util import find_spec

from shoal.backends.cuda.targets import OLDEST_GPU
from shoal.backends.interface import BUFFER_ADDRESS_BYTES, Adapter, Backend, Binding, Shader
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.target import Target

INSTALL_HINT = "It needs an NVIDIA GPU, a driver of version 580 or later, and `pip install shoal[cuda]`."


def _adapters() -> list[Adapter]:
    from shoal.backends.support.cuda import load_driver

    try:
        load_driver()
    except DeviceError as error:
        raise DeviceError(f"{error}. {INSTALL_HINT}") from None
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        raise DeviceError(f"cuda-bindings isn't installed. {INSTALL_HINT}")

    from shoal.backends.cuda.device import CudaDriver
    from shoal.backends.cuda.physical import physical_devices

    try:
        devices = physical_devices()
    except DeviceError as error:
        raise DeviceError(f"{error}. {INSTALL_HINT}") from None
    return [
        Adapter(device.name, "gpu", device.discrete, partial(CudaDriver, device), place=device.place)
        for device in devices
    ]


def _emit(kernel: Kernel, target: Target, inline_params: bool) -> str:
    from shoal.backends.cuda.emitter import emit

    return emit(kernel, target, inline_params)


def _entry_point(name: str) -> str:
    from shoal.backends.clike.names import kernel_symbol

    return kernel_symbol(name)


def _params_binding(shader: Shader) -> Binding:
    """The parameters are one struct, which follows the buffers among the kernel's arguments."""
    return {"passing": "argument", "argument": len(shader.writable), "size": shader.param_bytes}


CUDA = Backend(
    name="cuda",
    language="cuda",
    suffixes=(".cu",),
    adapters=_adapters,
    emit=_emit,
    offline_target=OLDEST_GPU,
    buffer_binding=lambda position: {"argument": position},
    params_binding=_params_binding,
    address_bytes=BUFFER_ADDRESS_BYTES,
    entry_point=_entry_point,
    maps_lines=True,
)
