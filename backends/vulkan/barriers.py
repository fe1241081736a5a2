"""The arguments of vkCmdPipelineBarrier, after the command buffer.

A transfer lies between barriers, so that a dispatch need only order itself after other dispatches.
"""

from typing import Any

from shoal.backends.vulkan.native import NULL, lib, struct

_COMPUTE = lib.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_TRANSFER = lib.VK_PIPELINE_STAGE_TRANSFER_BIT
_SHADER_WRITE, _TRANSFER_WRITE = lib.VK_ACCESS_SHADER_WRITE_BIT, lib.VK_ACCESS_TRANSFER_WRITE_BIT
_SHADER_ACCESS = lib.VK_ACCESS_SHADER_READ_BIT | _SHADER_WRITE
_TRANSFER_ACCESS = lib.VK_ACCESS_TRANSFER_READ_BIT | _TRANSFER_WRITE


def _barrier(earlier: int, written: int, later: int, accessed: int) -> tuple[Any, ...]:
    memory = struct("MemoryBarrier", srcAccessMask=written, dstAccessMask=accessed)
    return earlier, later, 0, 1, memory, 0, NULL, 0, NULL


BEFORE_DISPATCH = _barrier(_COMPUTE, _SHADER_WRITE, _COMPUTE, _SHADER_ACCESS)
BEFORE_TRANSFER = _barrier(_COMPUTE, _SHADER_WRITE, _TRANSFER, _TRANSFER_ACCESS)
AFTER_TRANSFER = _barrier(_TRANSFER, _TRANSFER_WRITE, _COMPUTE | _TRANSFER, _SHADER_ACCESS | _TRANSFER_ACCESS)
# Ends every command buffer, so that the host can read mapped memory after any wait.
BEFORE_HOST = _barrier(
    _COMPUTE | _TRANSFER, _SHADER_WRITE | _TRANSFER_WRITE, lib.VK_PIPELINE_STAGE_HOST_BIT, lib.VK_ACCESS_HOST_READ_BIT
)
