"""Compilations in the disk cache, which let a second process skip the front end.

A look-up has two steps. The function's code and an outline of its arguments lead to a list of guard templates. Each
template is read against this process's objects, and the fingerprint of what it finds is the key of a result.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, MethodType

import numpy as np

from shoal.dsl.arguments import LazyArray, StoredArray
from shoal.dsl.front.fingerprints import NoStableNameError, fingerprint
from shoal.dsl.front.guard_templates import TemplateReader, TemplateWriter
from shoal.dsl.front.guards import GuardSet, ParameterSource
from shoal.dsl.front.reachability import outer_variables
from shoal.dsl.front.source import defining_module
from shoal.dsl.ir.placements import Placement
from shoal.dsl.target import Target
from shoal.dsl.trust import is_trusted_module
from shoal.runtime.device.disk_cache import KERNELS
from shoal.runtime.jit import ir_codec
from shoal.runtime.jit.cache_keys import key_prefix
from shoal.runtime.jit.host_arrays import stage
from shoal.runtime.jit.kernel_code import KernelCode

_log = logging.getLogger("shoal")

_MAX_TEMPLATES = 32  # under one key
_MAX_OUTLINED = 400  # objects


class StoredCompilations:
    """The results, as text, of compiling a function for arguments like these. `options` are all else that counts."""

    def __init__(self, function: object, args: Sequence[object], target: Target, options: object) -> None:
        self._function, self._args, self._options = function, args, options
        self._key: str | None = None
        if prefix := key_prefix(target):
            try:
                self._key = f"{prefix} {fingerprint(options, _outline(function, *args))}"
            except NoStableNameError:
                return

    def find(self) -> tuple[TemplateReader, str] | None:
        """Templates are tried oldest first, so a capture is a constant for the values that it first was one for."""
        for template in self._templates():
            try:
                reader = TemplateReader(json.loads(template), self._function, self._args, self._options, stage)
            except Exception:  # its paths may lead anywhere here; compiling will report what is really wrong
                continue
            if result := KERNELS.get(self._result_key(template, reader.fingerprint)):
                return reader, result.decode()
        return None

    def add(self, guards: GuardSet, result: Callable[[TemplateWriter], str]) -> None:
        if not self._key:
            return
        try:
            writer = TemplateWriter(guards, self._options)
            template, text = json.dumps(writer.template, separators=(",", ":")), result(writer)
        except (NoStableNameError, RecursionError, ValueError):  # the last is from a closure's empty cell
            _log.debug("%r relies on an object that another process can't recognise", self._function, exc_info=True)
            return
        KERNELS.put(self._result_key(template, writer.fingerprint), text.encode())
        if template not in (known := self._templates()):
            KERNELS.put(self._key, "\n".join([*known, template][-_MAX_TEMPLATES:]).encode())

    def _templates(self) -> list[str]:
        return (KERNELS.get(self._key) or b"").decode().splitlines() if self._key else []

    def _result_key(self, template: str, found: str) -> str:
        return f"{self._key} {hashlib.sha256(template.encode()).hexdigest()} {found}"


def load_kernel(stored: StoredCompilations, target: Target) -> tuple[KernelCode, GuardSet] | None:
    if not (found := stored.find()):
        return None
    reader, text = found
    bindings, header, body = text.split("\n")
    code, guards = KernelCode.loaded(header, body, target), reader.guards
    arrays, sources, placements = json.loads(bindings)
    for use, (name, written) in zip(guards.arrays, arrays, strict=True):
        use.name, use.written = name, written
    guards.buffers = dict(zip(code.header.buffers, guards.buffers.values(), strict=True))
    for var, (path, label) in zip(code.header.params, sources, strict=False):  # the launch's sizes follow
        guards.sources[var] = ParameterSource(reader.path(path), label)
    for memory, own in zip(code.header.buffers, placements, strict=True):
        for name, element, layout in own:
            layout = ir_codec.decode(layout, code.header.params)
            memory.arrays += (Placement(name, reader.value(element), (memory,), *layout),)
    return code, guards


def store_kernel(stored: StoredCompilations, code: KernelCode, guards: GuardSet) -> None:
    def result(writer: TemplateWriter) -> str:
        arrays = [(use.name, use.written) for use in guards.arrays]
        sources = [(writer.path(path), label) for path, label in guards.sources.values()]
        placements = [
            [(name, writer.value(of), ir_codec.encode(layout, code.header.params)) for name, of, _, *layout in b.arrays]
            for b in code.header.buffers
        ]
        return "\n".join([json.dumps([arrays, sources, placements]), *(code.encoded or ())])

    if code.encoded:
        stored.add(guards, result)


def _outline(*roots: object) -> list[str]:
    """The structure of the objects without their numbers. It only narrows the search, so it needn't be complete."""
    found = list(roots)
    for value in found:
        if len(found) < _MAX_OUTLINED:
            found += _parts(value)
    return list(map(_label, found[:_MAX_OUTLINED]))


def _label(value: object) -> str:
    if isinstance(value, StoredArray):
        return repr(value._array_type.element)
    if isinstance(value, np.ndarray):
        return str(value.dtype)
    if isinstance(value, FunctionType):
        return f"{value.__code__.co_filename} {value.__code__.co_qualname} {value.__code__.co_names}"
    if isinstance(value, tuple):
        return str(len(value))
    return (value if isinstance(value, type) else type(value)).__qualname__


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, tuple):
        yield from value[:_MAX_OUTLINED]
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, FunctionType):
        yield from (variable.value for variable in outer_variables(value, ()))
    elif is_trusted_module(defining_module(type(value))) and _is_view_or_record(value):
        state = object.__getstate__(value)
        for table in state if isinstance(state, tuple) else [state]:
            yield from table.values() if isinstance(table, dict) else ()


def _is_view_or_record(value: object) -> bool:
    return isinstance(value, LazyArray) or dataclasses.is_dataclass(value)
