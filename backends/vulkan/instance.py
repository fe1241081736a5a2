"""The process's one Vulkan instance, and the tools that are attached to it."""

from functools import cache
from typing import Any

from shoal.backends.vulkan.native import NULL, check, extension_names, ffi, instance_function, lib, listed, struct

VULKAN_1_2 = 1 << 22 | 2 << 12
VULKAN_1_3 = 1 << 22 | 3 << 12


def c_strings(names: set[str]) -> list[Any]:
    return [ffi.new("char[]", name.encode()) for name in sorted(names)]


@cache
def shared_instance() -> tuple[Any, set[str]]:
    """The one instance, and its extensions."""
    portability = "VK_KHR_portability_enumeration"  # without it MoltenVK isn't listed
    extensions = extension_names(lib.vkEnumerateInstanceExtensionProperties) & {portability, "VK_EXT_debug_utils"}
    names = c_strings(extensions)
    pointers, engine = ffi.new("char *[]", names), ffi.new("char[]", b"Shoal")
    application = struct("ApplicationInfo", pEngineName=engine, apiVersion=VULKAN_1_3)
    info = struct(
        "InstanceCreateInfo",
        flags=lib.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portability in extensions else 0,
        pApplicationInfo=application,
        enabledExtensionCount=len(names),
        ppEnabledExtensionNames=pointers,
    )
    handle = ffi.new("VkInstance *")
    check(lib.vkCreateInstance(info, NULL, handle), "find a driver")
    return handle[0], extensions


def label_functions(physical: Any, device_extensions: set[str], version: int) -> tuple[Any, Any] | None:
    """The functions that begin and end a label, if a debugger or profiler is there to show it."""
    instance, extensions = shared_instance()
    if "VK_EXT_debug_utils" not in extensions:
        return None
    if "VK_EXT_tooling_info" in device_extensions:
        list_tools = instance_function(instance, "vkGetPhysicalDeviceToolPropertiesEXT")
    elif version >= VULKAN_1_3:
        list_tools = instance_function(instance, "vkGetPhysicalDeviceToolProperties")
    else:
        return None
    if not list_tools:
        return None
    structure_type = lib.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TOOL_PROPERTIES
    tools = listed(list_tools, "VkPhysicalDeviceToolProperties", physical, sType=structure_type)
    purposes = lib.VK_TOOL_PURPOSE_DEBUG_MARKERS_BIT_EXT | lib.VK_TOOL_PURPOSE_TRACING_BIT
    if not any(tool.purposes & (purposes | lib.VK_TOOL_PURPOSE_PROFILING_BIT) for tool in tools):
        return None
    begin, end = (instance_function(instance, f"vkCmd{step}DebugUtilsLabelEXT") for step in ("Begin", "End"))
    return begin, end
