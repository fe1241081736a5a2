"""Which of a device's cooperative matrices Shoal uses."""

from collections.abc import Container
from typing import Any

from shoal.backends.vulkan.glslang import compiles
from shoal.backends.vulkan.native import instance_function, lib, listed

_NEEDED = ("cooperativeMatrix", "vulkanMemoryModel", "vulkanMemoryModelDeviceScope")
# By operand type: the feature that it needs, its component type and that of the sums, and the most that K may be.
_OPERANDS = {
    "f16": ("shaderFloat16", lib.VK_COMPONENT_TYPE_FLOAT16_KHR, lib.VK_COMPONENT_TYPE_FLOAT32_KHR, 16),
    "i8": ("shaderInt8", lib.VK_COMPONENT_TYPE_SINT8_KHR, lib.VK_COMPONENT_TYPE_SINT32_KHR, 32),
}
_PROBE = "#version 460\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n"


def tile_shapes(
    instance: Any, handle: Any, features: Container[str], subgroup_size: int
) -> tuple[tuple[str, int, int, int], ...]:
    """For each operand type, the largest M, N and K that divide the sizes of every tile of `matrix`."""
    query = instance_function(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
    if subgroup_size == 1 or not query or not all(name in features for name in _NEEDED):
        return ()
    structure_type = lib.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR
    offers = listed(query, "VkCooperativeMatrixPropertiesKHR", handle, sType=structure_type)
    shapes = []
    for name, (feature, operand, total, deepest) in _OPERANDS.items():
        usable = [
            (offer.MSize, offer.NSize, offer.KSize)
            for offer in offers
            if (offer.AType, offer.BType, offer.CType, offer.ResultType) == (operand, operand, total, total)
            and (offer.scope, offer.saturatingAccumulation) == (lib.VK_SCOPE_SUBGROUP_KHR, 0)
            and {offer.MSize, offer.NSize} <= {8, 16}
            and offer.KSize in (8, 16, deepest)
            and offer.MSize * offer.NSize >= 4 * subgroup_size  # each lane has a whole vector of sums to store
        ]
        if usable and feature in features:
            shapes.append((name, *max(usable)))
    return tuple(shapes) if shapes and compiles(_PROBE) else ()
