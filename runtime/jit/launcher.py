"""The launch path of one specialisation, built once as generated Python.

A plan checks that the specialisation applies and gathers its values. A sender, one for each build of it, packs them and
calls the driver.
"""

from __future__ import annotations

import logging
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from shoal.backends.build import Build, build, grid_class
from shoal.backends.interface import Dispatch, Groups, Program
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.front.entry import Compiled
from shoal.dsl.ir.nodes import Var
from shoal.dsl.scalars import BOOL, Scalar
from shoal.dsl.types import host_scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.device.error_ownership import current, run_as_call
from shoal.runtime.device.hooks import IssuedCommand, Launch, hook_stack, issue
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.jit.grids import LaunchGrid, threads_of
from shoal.runtime.jit.guard_codegen import define, forget_arrays, guard_lines, host_uses
from shoal.runtime.jit.host_arrays import Staged, copy_back, copy_in

_log = logging.getLogger("shoal")

_MAX_ROUTES = 512
_TRUTH = {False: 0, True: 1}  # anything else is left to the careful path
_FORMATS = {
    "bool_": "B3x",
    "i8": "b3x",
    "u8": "B3x",
    "i16": "h2x",
    "u16": "H2x",
    "f16": "e2x",
    "i32": "i",
    "u32": "I",
    "f32": "f",
    "i64": "q",
    "u64": "Q",
    "f64": "d",
}

Sender: TypeAlias = Callable[..., None]
Route: TypeAlias = tuple[Sender, list[tuple[Any, ...]]]  # for each dispatch: its groups, and lowering's parameters


def make_plan(
    compiled: Compiled, device: Device, group_size: tuple[int, ...] | None, joins_shared: bool
) -> Callable[..., bool | None]:
    """A function of (function, arguments, grid) that launches and returns True, or else does nothing."""
    guards = compiled.guards
    router = _Router(compiled, device, group_size)
    hosted = host_uses(guards)
    scope: dict[str, Any] = {"Array": Array, "known_route": router.routes.get, "new_route": router.route}
    scope.update(hook_stack=hook_stack.get, describe=router.describe)
    body = guard_lines(guards, device, scope, joins_shared)
    # `struct` would take an array of one element for a number, by reading it back.
    checks = set(guards.lines)
    numbers = {text for text, _ in guards.sources.values() if f"if not ({text} is not None): return None" in checks}
    body += [f"if type({slot}) is Array: return None" for slot in sorted(numbers)]
    body.append("send, steps = known_route(grid) or new_route(grid)")
    # A buffer that only NumPy arrays use has no storage until they are copied in.
    is_staged = [all(use in hosted for use in uses) for uses in guards.buffers.values()]
    storages = [f"s{k}{'.storage' * staged}" for k, staged in enumerate(is_staged)]
    words = [f"{use.path}_descriptor" for uses in guards.buffers.values() for use in uses]
    watched = f"hook_stack() and describe(grid, ({_listed(storages)}), ({_listed(words)}))"
    send = f"send({', '.join(['steps', watched, *storages, *(guards.sources[var][0] for var in router.values)])})"
    if hosted:
        written = [use.name if use.written else None for use in hosted]
        is_on_host = len(hosted) == len(guards.arrays)

        def send_staged(staged: Sequence[Staged], outputs: tuple[Any, ...], send: Callable[[], None]) -> None:
            copy_in(device, staged, written, outputs)
            send()
            copy_back(device, staged, written)
            if is_on_host and not any(written):  # no read-back would ever show its errors
                device.synchronize()

        outputs = [f"s{k}" for k, uses in enumerate(guards.buffers.values()) if any(use.written for use in uses)]
        scope.update(run_as_call=run_as_call, send_staged=send_staged)
        body.append(f"run_as_call({is_on_host}, send_staged, staged, ({_listed(outputs)}), lambda: {send})")
    else:
        body.append(send)
    forget_arrays(guards)
    return define("plan(f, args, grid)", [*body, "return True"], scope)


class _Router:
    """Finds the build and the dispatches for each launch shape."""

    def __init__(self, compiled: Compiled, device: Device, group_size: tuple[int, ...] | None) -> None:
        self._kernel, self._device, self._group_size = compiled.kernel, device, group_size
        self._memories = list(compiled.guards.buffers)
        self._kinds = [
            (memory, use.described._array_type) for memory, uses in compiled.guards.buffers.items() for use in uses
        ]
        self._labels = {var: label for var, (_, label) in compiled.guards.sources.items()}
        self._builds: dict[Hashable, tuple[Build, Sender]] = {}
        self.values = list(self._labels)
        self._given = [var for var, (text, _) in compiled.guards.sources.items() if "_descriptor[" not in text]
        self.routes: dict[LaunchGrid, Route] = {}

    def route(self, grid: LaunchGrid) -> Route:
        shape = threads_of(grid, self._kernel)
        route: Route = _send_nothing, []
        if 0 not in shape:
            built, sender = self._build(None if self._kernel.cooperative else grid_class(shape, self._device._target))
            own = [var for var in built.params if var not in self._labels]
            route = sender, [(groups, *[values[var] for var in own]) for groups, values in built.dispatches(shape)]
        if len(self.routes) >= _MAX_ROUTES:
            self.routes.clear()
        self.routes[grid] = route
        return route

    def describe(self, grid: LaunchGrid, storages: Sequence[Storage], words: Sequence[tuple[int, ...]]) -> Launch:
        arrays = [(*kind, own) for kind, own in zip(self._kinds, words, strict=True)]
        bound = dict(zip(self._memories, storages, strict=True))
        return Launch(self._kernel, self._group_size, threads_of(grid, self._kernel), bound, arrays)

    def _build(self, shapes: Hashable) -> tuple[Build, Sender]:
        if shapes not in self._builds:
            with self._device._context.lock:
                if shapes not in self._builds:
                    built, program = self._compile(shapes)
                    self._builds[shapes] = built, self._sender(built, program)
        return self._builds[shapes]

    def _compile(self, shapes: Hashable) -> tuple[Build, Program]:
        """A shader that the driver refuses is built again in a plainer form. A second refusal raises the first."""
        device = self._device
        built = build(self._kernel, device._target, shapes, self._group_size)
        try:
            return built, device._context.program(built.shader)
        except DeviceError as refusal:
            built = build(self._kernel, device._target, shapes, self._group_size, plain=True)
            try:
                program = device._context.program(built.shader)
            except DeviceError:
                raise refusal from None
            _log.warning("%s runs in a plainer, slower form on %s, whose driver refused it", self._kernel.name, device)
            return built, program

    def _sender(self, built: Build, program: Program) -> Sender:
        device, context = self._device, self._device._context
        names = {var: f"p{k}" for k, var in enumerate(self.values)}
        own = {var: f"q{k}" for k, var in enumerate(built.params) if var not in names}
        storages = [f"s{self._memories.index(memory)}" for memory in built.buffers]
        fields = ["buffer_to_write" if is_written else "buffer" for is_written in built.shader.writable]
        buffers = [f"{storage}.{field}" for storage, field in zip(storages, fields, strict=False)]
        buffers += ["report_buffer"] * bool(built.reports)
        unused = [var for var in self._given if var not in built.params and var.type.is_int]

        def observed(groups: Groups, buffers: tuple[Any, ...], params: bytes, launch: Launch) -> None:
            bound = tuple(launch.storages[memory] for memory in built.buffers)
            issue(device, IssuedCommand(Dispatch(program, groups, buffers, params), bound, built, launch))

        scope = {
            "context": context,
            "current": current,
            "error_buffer": device._error_buffer,
            "report_buffer": device._error_buffer.buffer() if built.reports else None,
            "launch": program.launch,
            "observed": observed,
        }
        body = self._packing("_", "check", unused, names, 0, scope) if unused else []
        dispatch = self._packing("params", "pack", built.params, names | own, built.shader.param_bytes, scope)
        if device._error_buffer.is_simulated:
            dispatch.append(f"error_buffer.expect({bool(built.reports)})")
        elif built.reports:
            dispatch.append("if error_buffer.owner is not current.caller: error_buffer.expect(True)")
        dispatch += [
            f"if watched: observed(groups, ({_listed(buffers)}), params, watched)",
            f"else: launch(groups, ({_listed(buffers)}), params)",
        ]
        body += ["with context.lock:", f"    for groups, {_listed(list(own.values()))} in steps:"]
        body += [f"        {line}" for line in dispatch]
        arguments = ["steps", "watched", *(f"s{k}" for k in range(len(self._memories))), *names.values()]
        return define(f"send({', '.join(arguments)})", body, scope)

    def _packing(
        self, result: str, packer: str, params: Sequence[Var], names: dict[Var, str], size: int, scope: dict[str, Any]
    ) -> list[str]:
        layout = "<" + "".join(_FORMATS[var.type.name] for var in params)
        pack = struct.Struct(f"{layout}{max(0, size - struct.calcsize(layout))}x").pack
        described = [(var.type, self._labels.get(var, var.name)) for var in params]
        kernel_name = self._kernel.name

        def carefully(*values: Any) -> bytes:
            return pack(
                *[_converted(value, *about, kernel_name) for value, about in zip(values, described, strict=True)]
            )

        scope.update({"truth": _TRUTH, packer: pack, f"{packer}_carefully": carefully})
        values = _listed([names[var] for var in params])
        quick = _listed([f"truth[{names[var]}]" if var.type is BOOL else names[var] for var in params])
        return [f"try: {result} = {packer}({quick})", f"except Exception: {result} = {packer}_carefully({values})"]


def _converted(value: Any, scalar: Scalar, label: str, kernel_name: str) -> Any:
    try:
        return host_scalar(value, scalar).item()
    except (TypeError, OverflowError) as error:
        raise type(error)(f"{kernel_name}(): {label}: {error}") from None


def _listed(names: Sequence[str]) -> str:
    return "".join(f"{name}, " for name in names)


def _send_nothing(*values: Any) -> None:
    """The sender for a launch of no threads."""
