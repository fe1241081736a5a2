"""Compute pipelines and their launch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from shoal.backends.interface import BUFFER_ADDRESS_BYTES, Groups, Shader
from shoal.backends.support.deferred_release import DeferredRelease
from shoal.backends.vulkan import statistics
from shoal.backends.vulkan.barriers import BEFORE_DISPATCH
from shoal.backends.vulkan.memory import Allocator, VulkanBuffer
from shoal.backends.vulkan.native import NULL, check, create, ffi, lib, struct
from shoal.backends.vulkan.physical import VulkanPhysicalDevice
from shoal.backends.vulkan.stream import VulkanStream
from shoal.backends.vulkan.transfers import MAX_UPDATE_BYTES, encode_update
from shoal.dsl.diagnostics import UnsupportedError

_COMPUTE_STAGE = lib.VK_SHADER_STAGE_COMPUTE_BIT
_COMPUTE_POINT = lib.VK_PIPELINE_BIND_POINT_COMPUTE
_barrier = lib.vkCmdPipelineBarrier
_bind = lib.vkCmdBindPipeline
_push = lib.vkCmdPushConstants
_dispatch = lib.vkCmdDispatch


class VulkanProgram:
    """A pipeline whose addresses and parameters go as push constants, or else through the buffer `overflow`."""

    def __init__(
        self, stream: VulkanStream, pipeline: Any, layout: Any, shader: Shader, overflow: VulkanBuffer | None
    ) -> None:
        self._stream = stream
        self._pipeline = pipeline
        self._layout = layout
        self.group_size = shader.group_size
        self._overflow = overflow

    def launch(self, groups: Groups, buffers: Sequence[VulkanBuffer], params: bytes) -> None:
        stream = self._stream
        commands = stream.commands or stream.begin()
        if stream.bound is not self._pipeline:
            stream.bound = self._pipeline
            _bind(commands, _COMPUTE_POINT, self._pipeline)
        self.encode(commands, groups, buffers, params)
        stream.dispatched(groups[0] * groups[1] * groups[2] * self.group_size, buffers)

    def bind(self, commands: Any) -> None:
        _bind(commands, _COMPUTE_POINT, self._pipeline)

    def encode(self, commands: Any, groups: Groups, buffers: Sequence[VulkanBuffer], params: bytes) -> None:
        block = b""
        for buffer in buffers:
            block += buffer.address
        block += params
        if self._overflow is not None:
            encode_update(commands, self._overflow, 0, block)
            block = self._overflow.address
        x, y, z = groups
        _barrier(commands, *BEFORE_DISPATCH)
        _push(commands, self._layout, _COMPUTE_STAGE, 0, len(block), block)
        _dispatch(commands, x, y, z)


class _LabelledProgram(VulkanProgram):
    def set_label(self, name: str, functions: tuple[Any, Any]) -> None:
        self._name = ffi.new("char[]", name.encode(errors="replace"))
        self._label = struct("DebugUtilsLabelEXT", pLabelName=self._name)
        self._begin_label, self._end_label = functions

    def encode(self, commands: Any, groups: Groups, buffers: Sequence[VulkanBuffer], params: bytes) -> None:
        try:
            self._begin_label(commands, self._label)
            super().encode(commands, groups, buffers, params)
        finally:
            self._end_label(commands)


def _block_bytes(shader: Shader) -> int:
    return BUFFER_ADDRESS_BYTES * len(shader.writable) + shader.param_bytes


class VulkanProgramBuilder:
    def __init__(self, physical: VulkanPhysicalDevice, stream: VulkanStream, allocator: Allocator) -> None:
        self._physical = physical
        self._stream = stream
        self._device = stream.device
        self._allocator = allocator
        self._label_functions = physical.label_functions()
        self._precompiled: dict[Shader, Any] = {}
        self._layouts: dict[int, Any] = {}
        self._overflow: VulkanBuffer | None = None
        self._releases: DeferredRelease[Any] = DeferredRelease(
            lambda pipeline: stream.defer(partial(lib.vkDestroyPipeline, stream.device, pipeline, NULL))
        )

    def build(self, shader: Shader, spirv: bytes) -> VulkanProgram:
        self._releases.release()
        push_bytes = _block_bytes(shader)
        if push_bytes > MAX_UPDATE_BYTES:
            raise UnsupportedError(
                f"{shader.name} has {push_bytes:,} bytes of arguments; the limit is {MAX_UPDATE_BYTES:,}"
            )
        overflow = None
        if not shader.inline_params:
            overflow = self._overflow = self._overflow or self._allocator.allocate(MAX_UPDATE_BYTES)
        layout = self._layout(shader)
        pipeline = self._precompiled.pop(shader, None) or self._pipeline(shader, spirv, layout)
        kind = _LabelledProgram if self._label_functions else VulkanProgram
        program = kind(self._stream, pipeline, layout, shader, overflow)
        if self._label_functions and isinstance(program, _LabelledProgram):
            program.set_label(shader.name, self._label_functions)
        self._releases.watch(program, pipeline)
        return program

    def precompile(self, shader: Shader, spirv: bytes) -> None:
        self._precompiled[shader] = self._pipeline(shader, spirv, self._layout(shader))

    def _layout(self, shader: Shader) -> Any:
        push_bytes = _block_bytes(shader) if shader.inline_params else BUFFER_ADDRESS_BYTES
        size = -(-push_bytes // 16) * 16  # covers any padding at the end of the shader's block
        if size not in self._layouts:
            pushed = ffi.new("VkPushConstantRange *", (_COMPUTE_STAGE, 0, size))
            self._layouts[size] = create(
                "PipelineLayout", self._device, pushConstantRangeCount=1, pPushConstantRanges=pushed
            )
        return self._layouts[size]

    def _pipeline(self, shader: Shader, spirv: bytes, layout: Any) -> Any:
        words = ffi.new("uint32_t[]", len(spirv) // 4)
        ffi.memmove(words, spirv, len(spirv))
        module = create("ShaderModule", self._device, codeSize=len(spirv), pCode=words)
        entry = ffi.new("char[]", b"main")
        stage = struct("PipelineShaderStageCreateInfo", stage=_COMPUTE_STAGE, module=module, pName=entry)
        lanes = self._physical.hardware_subgroup_size
        width = struct("PipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=lanes)
        if shader.subgroup_size > 1:
            if self._physical.pins_subgroups:
                stage.pNext = width
            if self._physical.fills_subgroups and lanes and shader.group_size % lanes == 0:
                stage.flags = lib.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
        info = struct("ComputePipelineCreateInfo", stage=stage[0], layout=layout, basePipelineIndex=-1)
        if self._physical.logs_builds:
            info.flags = lib.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        pipeline = ffi.new("VkPipeline *")
        result = lib.vkCreateComputePipelines(self._device, NULL, 1, info, NULL, pipeline)
        lib.vkDestroyShaderModule(self._device, module, NULL)
        check(result, f"compile {shader.name}")
        if self._physical.logs_builds:
            print(f"Build log of {shader.name}:\n{statistics.describe(self._device, pipeline[0])}", file=sys.stderr)
        return pipeline[0]
