"""What the driver's compiler made of a pipeline: its registers, its shared memory and so on."""

from typing import Any

from shoal.backends.vulkan.native import ffi, lib, listed, struct, text

EXTENSION = "VK_KHR_pipeline_executable_properties"
_FIELDS = ("b32", "i64", "u64", "f64")  # by `VkPipelineExecutableStatisticFormatKHR`


def describe(device: Any, pipeline: Any) -> str:
    """The pipeline must have been made to capture statistics."""
    name = "vkGetPipelineExecutableStatisticsKHR"
    function = ffi.cast(f"PFN_{name}", lib.vkGetDeviceProcAddr(device, name.encode()))
    executable = struct("PipelineExecutableInfoKHR", pipeline=pipeline)
    structure_type = lib.VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR
    found = listed(function, "VkPipelineExecutableStatisticKHR", device, executable, sType=structure_type)
    return ", ".join(f"{text(item.name)}: {getattr(item.value, _FIELDS[item.format])}" for item in found)
