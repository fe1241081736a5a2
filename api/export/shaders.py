"""Builds each launch again for browsers, whichever backend it first ran on."""

from __future__ import annotations

import re
import struct
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from shoal.backends.build import Build, build, grid_class
from shoal.backends.interface import ENTRY_POINT, Dispatch
from shoal.backends.lower.queries import operation_names
from shoal.backends.workarounds.detection import BROWSER_QUIRKS
from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.ir.walk import param_offsets
from shoal.dsl.target import Target
from shoal.export.buffer_usage import BufferUsage
from shoal.export.messages import describe_messages
from shoal.runtime.device.hooks import IssuedCommand, LaunchRequest
from shoal.runtime.device.memory_pool import Storage

_BROWSER = Target("wgsl", traits=BROWSER_QUIRKS).portable()
_WITH_DOT = replace(_BROWSER, features=frozenset({"int8_dot"}))
_MAX_UNIFORM_BYTES = 65536


class Shaders:
    """Gathers the WGSL `files`, their `entries` in the manifest, and their `messages` by id."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.entries: list[dict[str, Any]] = []
        self.messages: dict[str, list[dict[str, Any]]] = {}
        self._builds: dict[Hashable, tuple[Build, int]] = {}
        self._numbers: dict[str, int] = {}

    def dispatches(self, issued: IssuedCommand, usages: Mapping[Storage, BufferUsage]) -> Iterator[dict[str, Any]]:
        """The manifest's commands for the launch that begins with this dispatch."""
        launch, original, command = issued.launch, issued.build, issued.command
        assert launch and original and isinstance(command, Dispatch)
        built, number = self._build(launch)
        offsets = param_offsets(original.params)
        packed = {var: command.params[offsets[k] : offsets[k + 1]] for k, var in enumerate(original.params)}
        buffers = [usages[launch.storages[memory]].number for memory in built.buffers]
        for groups, own in built.dispatches(launch.shape):
            data = b"".join(own[var].to_bytes(4, "little") if var in own else packed[var] for var in built.params)
            words = struct.unpack(f"<{len(data) // 4}I", data)
            yield {"do": "dispatch", "shader": number, "buffers": buffers, "groups": groups, "params": words}

    def _build(self, launch: LaunchRequest) -> tuple[Build, int]:
        shapes = None if launch.kernel.cooperative else grid_class(launch.shape, _BROWSER)
        key = (launch.kernel, shapes, launch.group_size)
        if key not in self._builds:
            built = build(launch.kernel, _BROWSER, shapes, launch.group_size)
            if built.shader.source not in self._numbers:
                self._numbers[built.shader.source] = len(self.entries)
                has_dot = "dot4" in operation_names(launch.kernel.body)
                self._add(built, build(launch.kernel, _WITH_DOT, shapes, launch.group_size) if has_dot else None)
            self._builds[key] = built, self._numbers[built.shader.source]
        return self._builds[key]

    def _add(self, built: Build, with_dot: Build | None) -> None:
        shader = built.shader
        if shader.param_bytes > _MAX_UNIFORM_BYTES:
            raise UnsupportedError(
                f"{shader.name} has {shader.param_bytes:,} bytes of arguments; a browser takes {_MAX_UNIFORM_BYTES:,}"
            )
        stem = f"{len(self.entries):02}-{re.sub('[^A-Za-z0-9_]', '', shader.name)[:40]}"
        entry = {
            "name": shader.name,
            "file": f"{stem}.wgsl",
            "entry_point": ENTRY_POINT,
            "writable": shader.writable,
            "param_bytes": shader.param_bytes,
            "reports": built.reports is not None,
        }
        self.files[f"{stem}.wgsl"] = shader.source.encode()
        if with_dot and _interface(with_dot) == _interface(built):
            entry["packed_dot_file"] = f"{stem}.dot.wgsl"
            self.files[f"{stem}.dot.wgsl"] = with_dot.shader.source.encode()
        if built.reports:
            self.messages[f"{built.reports.id:x}"] = describe_messages(built.reports)
        self.entries.append(entry)


def _interface(built: Build) -> Hashable:
    return built.buffers, tuple(var.name for var in built.params), built._grid.tile, built.reports and built.reports.id
