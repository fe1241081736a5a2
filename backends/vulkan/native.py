"""Vulkan's C interface, through the `vulkan` package's cffi declarations."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

from shoal.dsl.diagnostics import DeviceError

INSTALL_HINT = (
    "Install your GPU's Vulkan driver, or one for the CPU (Debian and Ubuntu: apt install libvulkan1 "
    "mesa-vulkan-drivers; macOS: brew install vulkan-loader molten-vk)."
)
_LOADERS = {
    "win32": ["vulkan-1.dll"],
    "darwin": ["libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib"],
}.get(sys.platform, ["libvulkan.so.1", f"{sys.prefix}/lib/libvulkan.so.1"])


def _load_declarations() -> Any:
    """Importing the package would also build its Python wrappers, which takes several times as long."""
    package = find_spec("vulkan")
    spec = package and PathFinder.find_spec("vulkan._vulkancache", package.submodule_search_locations or [])
    if not spec or not spec.loader:
        raise DeviceError("the Python package `vulkan` is missing: pip install vulkan")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ffi


def _load_library() -> Any:
    for name in _LOADERS:
        try:
            return ffi.dlopen(name)
        except OSError:
            continue
    raise DeviceError(f"there is no Vulkan loader ({_LOADERS[0]}). {INSTALL_HINT}")


ffi: Any = _load_declarations()
lib: Any = _load_library()
NULL = ffi.NULL

_OUT_OF_MEMORY = (lib.VK_ERROR_OUT_OF_HOST_MEMORY, lib.VK_ERROR_OUT_OF_DEVICE_MEMORY, lib.VK_ERROR_TOO_MANY_OBJECTS)
_STRUCTURE_TYPES = {
    name.removeprefix("VK_STRUCTURE_TYPE_").replace("_", ""): value
    for name, value in ffi.typeof("VkStructureType").relements.items()
}


def check(result: int, doing: str) -> None:
    if result < 0:
        error = MemoryError if result in _OUT_OF_MEMORY else DeviceError
        raise error(f"Vulkan failed to {doing}: {ffi.string(ffi.cast('VkResult', result))}")


def struct(name: str, **fields: Any) -> Any:
    """A pointer to a new `Vk<name>` with its `sType` set. The caller keeps alive whatever its fields point to."""
    return ffi.new(f"Vk{name} *", {"sType": _STRUCTURE_TYPES[name.upper()], **fields})


def chain(head: Any, *rest: Any) -> Any:
    """Links structs through `pNext`, and returns the first."""
    for earlier, later in zip((head, *rest), (*rest, NULL), strict=True):
        earlier.pNext = later
    return head


def create(kind: str, device: Any, **fields: Any) -> Any:
    """Calls `vkCreate<kind>`, with a `Vk<kind>CreateInfo` of the fields."""
    handle = ffi.new(f"Vk{kind} *")
    info = struct(f"{kind}CreateInfo", **fields)
    check(getattr(lib, f"vkCreate{kind}")(device, info, NULL, handle), f"create a Vk{kind}")
    return handle[0]


def listed(function: Callable[..., int | None], element: str, *arguments: Any, **preset: Any) -> Any:
    """The array from a function that is called once for its length and again for its elements."""
    count = ffi.new("uint32_t *")
    check(function(*arguments, count, NULL) or 0, f"list each {element}")
    length = count[0]
    items = ffi.new(f"{element}[]", [preset] * length if preset else length)
    if length:
        check(function(*arguments, count, items) or 0, f"list each {element}")
    if count[0] < length:
        return ffi.new(f"{element}[]", list(items[0 : count[0]]))
    return items


def text(characters: Any) -> str:
    return str(ffi.string(characters).decode(errors="replace"))


def extension_names(function: Callable[..., int], *arguments: Any) -> set[str]:
    extensions = listed(function, "VkExtensionProperties", *arguments, NULL)
    return {text(extension.extensionName) for extension in extensions}


def instance_function(instance: Any, name: str) -> Any:
    """A function that the loader may not export; false if it is missing."""
    return ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(instance, name.encode()))
