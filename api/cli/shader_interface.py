"""All that a host in another language needs to launch a generated shader, as plain data."""

from typing import Any

from shoal.backends import error_records as reports
from shoal.backends.build import Build
from shoal.backends.interface import BUFFER_ALIGNMENT
from shoal.backends.registry import BY_LANGUAGE
from shoal.dsl.front.access_paths import Component, DescriptorField
from shoal.dsl.front.entry import Compiled
from shoal.dsl.front.guards import ArrayUse
from shoal.dsl.ir.nodes import Var
from shoal.dsl.ir.walk import param_offsets
from shoal.dsl.target import Target
from shoal.dsl.types import leaves

INTERFACE_VERSION = 1


def describe(compiled: Compiled, built: Build, target: Target, language: str) -> dict[str, Any]:
    backend, shader, axes = BY_LANGUAGE[target.language], built.shader, built._grid.axes
    buffers: list[dict[str, Any]] = [
        {"name": memory.name, "role": "arrays", "arrays": [_array(use) for use in compiled.guards.buffers[memory]]}
        for memory in built.buffers
    ]
    buffers += [{"name": "reports", "role": "reports", "size": reports.REPORT_BYTES}] if built.reports else []
    for position, (buffer, writable) in enumerate(zip(buffers, shader.writable, strict=True)):
        buffer |= {"access": "read_write" if writable else "read", **backend.buffer_binding(position)}
    start = backend.address_bytes * len(buffers)
    fields = [
        {"name": var.name, "type": var.type.name, "offset": start + offset, **_meaning(var, compiled, built)}
        for var, offset in zip(built.params, param_offsets(built.params), strict=False)
    ]
    return {
        "format": "shoal.interface",
        "version": INTERFACE_VERSION,
        "kernel": shader.name,
        "target": language,
        "entry_point": backend.entry_point(shader.name),
        "features": sorted(target.features),
        "buffer_alignment": BUFFER_ALIGNMENT,
        "buffers": buffers,
        "parameters": {**backend.params_binding(shader), "fields": fields},
        "dispatch": {
            "group_size": [shader.group_size, 1, 1],
            "subgroup_size": shader.subgroup_size,
            "whole_groups": compiled.kernel.cooperative,
            "axes": [
                {"dimension": "xyz"[len(axes) - 1 - position], "threads_per_group": threads}
                for position, threads in enumerate(built._grid.tile)
            ],
        },
        "reports": built.reports and _reports(built.reports),
    }


def _array(use: ArrayUse) -> dict[str, Any]:
    kind = use.array_type
    return {
        "name": use.name,
        "element": str(kind.element),
        "element_size": kind.element.size,
        "scalars": [{"type": scalar.name, "offset": offset} for scalar, offset in leaves(kind.element)],
        "ndim": kind.ndim,
        "layout": kind.layout,
        "written": use.written,
    }


def _meaning(var: Var, compiled: Compiled, built: Build) -> dict[str, Any]:
    for position, axis in enumerate(built._grid.axes):
        if var in (axis.size, axis.first_group):
            return {"source": "threads" if var is axis.size else "first_group", "axis": position}
    if var not in compiled.guards.sources:
        return {"source": "zero"}
    path, label = compiled.guards.sources[var]
    if not isinstance(path, DescriptorField):
        scalar = {"scalar": path.index} if isinstance(path, Component) else {}
        return {"source": "argument", "argument": label, **scalar}
    use = next(use for use in compiled.guards.arrays if use.path is path.array)
    which = {} if path.field == "offset" else {"axis": path.axis}
    unit = {} if path.field == "shape" else {"unit": use.array_type.unit}
    return {"source": path.field, "array": use.name, **which, **unit}


def _reports(known: reports.Reports) -> dict[str, Any]:
    messages = [
        {
            "number": number,
            "kind": message.site.kind,
            "template": message.site.template,
            "function": message.span.blamed().function,
            "line": message.span.blamed().lineno,
            "values": [
                {"type": value.type.name, "word": value.word}
                if isinstance(value, reports.Field)
                else {"type": value.type.name, "constant": str(value.value)}
                for value in message.values
            ],
        }
        for number, message in enumerate(known.messages, 1)
    ]
    return {
        "failed_word": reports.FAILED,
        "message_word": reports.ERROR_START + reports.RECORD_HEAD - 1,
        "values_word": reports.ERROR_START + reports.RECORD_HEAD,
        "messages": messages,
    }
