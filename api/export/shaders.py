"""Builds each launch for browsers, with a variant for each choice of the optional features that it can use."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from shoal.backends.build import Build, build, grid_class
from shoal.backends.interface import ENTRY_POINT, Dispatch
from shoal.backends.lower.queries import operation_names
from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.ir.walk import functions, param_offsets, uses_any, walk
from shoal.dsl.scalars import F16
from shoal.dsl.target import Target
from shoal.export.buffer_usage import BufferUsage
from shoal.export.messages import describe_messages
from shoal.export.steps import Step
from shoal.export.targets import OPTIONS, PLAIN, with_options
from shoal.runtime.device.hooks import LaunchRequest
from shoal.runtime.device.memory_pool import Storage

_MAX_UNIFORM_BYTES = 65536


class Shaders:
    """Gathers the WGSL `files`, their `entries` in the manifest, and their `messages` by id."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.entries: list[dict[str, Any]] = []
        self.messages: dict[str, list[dict[str, Any]]] = {}
        self._builds: dict[Hashable, tuple[Build, int]] = {}
        self._numbers: dict[str, int] = {}

    def dispatches(self, step: Step, usages: Mapping[Storage, BufferUsage]) -> Iterator[dict[str, Any]]:
        """The manifest's commands for a launch."""
        issued = step.issued[0]
        launch, original, command = issued.launch, issued.build, issued.command
        assert launch and original and isinstance(command, Dispatch)
        built, number = self._build(launch, original, step.planned_for)
        offsets = param_offsets(original.params)
        packed = {var: command.params[offsets[k] : offsets[k + 1]] for k, var in enumerate(original.params)}
        buffers = [usages[launch.storages[memory]].number for memory in built.buffers]
        for groups, own in built.dispatches(launch.shape):
            data = b"".join(own[var].to_bytes(4, "little") if var in own else packed[var] for var in built.params)
            words = struct.unpack(f"<{len(data) // 4}I", data)
            yield {"do": "dispatch", "shader": number, "buffers": buffers, "groups": groups, "params": words}

    def uses(self, option: str) -> bool:
        return any(option in variant["needs"] for entry in self.entries for variant in entry["variants"])

    def _build(self, launch: LaunchRequest, original: Build, planned_for: Target | None) -> tuple[Build, int]:
        target = planned_for or PLAIN
        shapes = None if launch.kernel.cooperative else grid_class(launch.shape, target)
        key = (launch.kernel, shapes, launch.group_size)
        if key not in self._builds:
            built = original if planned_for else build(launch.kernel, target, shapes, launch.group_size)
            if built.shader.source not in self._numbers:
                self._numbers[built.shader.source] = len(self.entries)
                variants = {
                    names: build(launch.kernel, with_options(target, names), shapes, launch.group_size)
                    for names in _option_sets(launch.kernel)
                }
                self._add(built, variants)
            self._builds[key] = built, self._numbers[built.shader.source]
        return self._builds[key]

    def _add(self, built: Build, variants: Mapping[tuple[str, ...], Build]) -> None:
        shader = built.shader
        usable = {
            names: variant.shader
            for names, variant in variants.items()
            if _interface(variant) == _interface(built)
            and all(OPTIONS[name].marker in variant.shader.source for name in names)
        }
        param_bytes = max(each.param_bytes for each in (shader, *usable.values()))
        if param_bytes > _MAX_UNIFORM_BYTES:
            raise UnsupportedError(
                f"{shader.name} has {param_bytes:,} bytes of arguments; a browser takes {_MAX_UNIFORM_BYTES:,}"
            )
        stem = f"{len(self.entries):02}-{re.sub('[^A-Za-z0-9_]', '', shader.name)[:40]}"

        def write(names: tuple[str, ...], source: str) -> str:
            self.files[file := ".".join((stem, *names, "wgsl"))] = source.encode()
            return file

        self.entries.append(
            {
                "name": shader.name,
                "file": write((), shader.source),
                "variants": [{"needs": names, "file": write(names, each.source)} for names, each in usable.items()],
                "entry_point": ENTRY_POINT,
                "writable": shader.writable,
                "param_bytes": param_bytes,
                "reports": built.reports is not None,
            }
        )
        if built.reports:
            self.messages[f"{built.reports.id:x}"] = describe_messages(built.reports)


def _option_sets(kernel: Kernel) -> list[tuple[str, ...]]:
    """Each choice among the options that may bear on the kernel, largest first."""
    bodies = [kernel.body, *(function.body for function in functions(kernel.body))]
    has_halves = any(uses_any(statement, {F16}) for body in bodies for statement in walk(body))
    names = ["dot"] * ("dot4" in operation_names(kernel.body)) + ["f16"] * has_halves
    return [chosen for count in range(len(names), 0, -1) for chosen in itertools.combinations(names, count)]


def _interface(built: Build) -> Hashable:
    """It leaves out the last parameters, which are 0 as the padding is."""
    params = tuple(var.name for var in built.params if var not in built._zeros)
    return built.buffers, params, built._grid.tile, built.reports and built.reports.id
