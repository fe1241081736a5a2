"""Compute pipelines and their launch."""

from collections.abc import Sequence
from typing import Any

from shoal.backends.interface import ENTRY_POINT, Groups, Shader
from shoal.backends.support.deferred_release import DeferredRelease
from shoal.backends.webgpu.memory import Bindings, WebGPUBuffer, new_group, new_layout
from shoal.backends.webgpu.native import NULL, ffi, lib, string_view, struct
from shoal.backends.webgpu.stream import WebGPUStream
from shoal.dsl.diagnostics import UnsupportedError

_MAX_UNIFORM_BYTES = 65536

_set_pipeline = lib.wgpuComputePassEncoderSetPipeline
_set_group = lib.wgpuComputePassEncoderSetBindGroup
_set_immediates = lib.wgpuComputePassEncoderSetImmediates
_dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups


class WebGPUProgram:
    """A pipeline whose parameters go as immediates, or else through the bind group `uniforms`."""

    def __init__(self, stream: WebGPUStream, pipeline: Any, shader: Shader, bindings: Bindings, uniforms: Any) -> None:
        self._stream = stream
        self._pipeline = pipeline
        self.group_size = shader.group_size
        self._bindings = bindings
        self._uniforms = uniforms
        self._offset = ffi.new("uint32_t[1]")

    def launch(self, groups: Groups, buffers: Sequence[WebGPUBuffer], params: bytes, new_pass: Any = None) -> None:
        """With `new_pass`, a descriptor, the dispatch starts a pass of its own."""
        stream, key = self._stream, tuple(buffers)
        group = self._bindings.groups.get(key) or self._bindings.add(key)
        if self._uniforms is not None:
            stream.make_uniform_room(len(params))
        compute_pass = stream.begin_pass(new_pass) if new_pass else stream.compute_pass or stream.begin_pass()
        if stream.bound_pipeline is not self._pipeline:
            stream.bound_pipeline, stream.bound_group = self._pipeline, None
            _set_pipeline(compute_pass, self._pipeline)
        if stream.bound_group is not group:
            stream.bound_group = group
            _set_group(compute_pass, 0, group, 0, NULL)
        if self._uniforms is None:
            _set_immediates(compute_pass, 0, params, len(params))
        else:
            self._offset[0] = stream.place_uniform(params)
            _set_group(compute_pass, 1, self._uniforms, 1, self._offset)
        x, y, z = groups
        _dispatch(compute_pass, x, y, z)
        stream.dispatched(x * y * z * self.group_size, buffers)

    @property
    def has_immediates(self) -> bool:
        return self._uniforms is None

    def new_group(self, buffers: Sequence[WebGPUBuffer]) -> Any:
        """A bind group for the caller to release."""
        return new_group(self._stream, self._bindings.layout, [(buffer.handle, buffer.size) for buffer in buffers])

    def calls(self, groups: Groups, bind_group: Any, params: bytes) -> list[tuple[Any, tuple[Any, ...]]]:
        """A launch with immediates: functions, and their arguments after the pass. The first binds the pipeline."""
        return [
            (_set_pipeline, (self._pipeline,)),
            (_set_group, (0, bind_group, 0, NULL)),
            (_set_immediates, (0, params, len(params))),
            (_dispatch, groups),
        ]


class WebGPUProgramBuilder:
    def __init__(self, stream: WebGPUStream) -> None:
        self._stream = stream
        self._bindings: dict[tuple[bool, ...], Bindings] = {}
        self._uniform_layout = new_layout(
            stream, [{"type": lib.WGPUBufferBindingType_Uniform, "hasDynamicOffset": True}]
        )
        self._uniform_groups: dict[int, Any] = {}
        self._releases = DeferredRelease(lib.wgpuComputePipelineRelease)

    def build(self, shader: Shader) -> WebGPUProgram:
        self._releases.release()
        if shader.writable not in self._bindings:
            self._bindings[shader.writable] = Bindings(self._stream, shader.writable)
        bindings = self._bindings[shader.writable]
        uniforms = None if shader.inline_params else self._uniform_group(shader)
        module = self._module(shader)
        try:
            pipeline = self._pipeline(shader, module, bindings)
        finally:
            lib.wgpuShaderModuleRelease(module)
        program = WebGPUProgram(self._stream, pipeline, shader, bindings, uniforms)
        self._releases.watch(program, pipeline)
        return program

    def _uniform_group(self, shader: Shader) -> Any:
        size = -(-shader.param_bytes // 16) * 16
        if size > _MAX_UNIFORM_BYTES:
            raise UnsupportedError(
                f"{shader.name} has {size:,} bytes of arguments; the limit is {_MAX_UNIFORM_BYTES:,}"
            )
        if size not in self._uniform_groups:
            self._uniform_groups[size] = new_group(self._stream, self._uniform_layout, [(self._stream.uniforms, size)])
        return self._uniform_groups[size]

    def _module(self, shader: Shader) -> Any:
        """Without wgpu's checks: Shoal makes its own, and wgpu's bounding of loops keeps them from being unrolled."""
        code, label = string_view(shader.source), string_view(shader.name)
        source = struct("ShaderSourceWGSL", chain={"sType": lib.WGPUSType_ShaderSourceWGSL}, code=code)
        descriptor = struct("ShaderModuleDescriptor", nextInChain=ffi.addressof(source, "chain"), label=label)
        module = lib.wgpuDeviceCreateShaderModuleTrusted(
            self._stream.device, descriptor, lib.WGPUShaderRuntimeChecks_None
        )
        return self._stream.checked(module, lib.wgpuShaderModuleRelease, f"compile {shader.name}")

    def _pipeline(self, shader: Shader, module: Any, bindings: Bindings) -> Any:
        stream, doing = self._stream, f"compile {shader.name}"
        groups = ffi.new("WGPUBindGroupLayout[]", [bindings.layout, self._uniform_layout])
        descriptor = struct(
            "PipelineLayoutDescriptor",
            bindGroupLayoutCount=1 if shader.inline_params else 2,
            bindGroupLayouts=groups,
            immediateSize=shader.param_bytes if shader.inline_params else 0,
        )
        layout = lib.wgpuDeviceCreatePipelineLayout(stream.device, descriptor)
        stream.checked(layout, lib.wgpuPipelineLayoutRelease, doing)
        label, entry = string_view(shader.name), string_view(ENTRY_POINT)
        descriptor = struct(
            "ComputePipelineDescriptor", label=label, layout=layout, compute={"module": module, "entryPoint": entry}
        )
        pipeline = lib.wgpuDeviceCreateComputePipeline(stream.device, descriptor)
        lib.wgpuPipelineLayoutRelease(layout)
        return stream.checked(pipeline, lib.wgpuComputePipelineRelease, doing)
