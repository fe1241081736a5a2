"""The launch path of one specialisation, built once as generated Python.

The *launcher* checks the guards and gathers the arguments. It looks up the *launch configuration* for the grid, whose
*stub*, of which each built shader has one, packs the parameters and calls the driver.
"""

from __future__ import annotations

import functools
import logging
import struct
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

from shoal.backends.build_result import Build
from shoal.backends.interface import Dispatch, Groups, Program
from shoal.backends.lower.dispatch import grid_class
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.front.access_paths import DescriptorField
from shoal.dsl.front.guards import Guard, GuardSet, Predicate
from shoal.dsl.ir.nodes import Var
from shoal.dsl.scalars import BF16, BOOL, Scalar
from shoal.dsl.types import host_scalar
from shoal.runtime.device.api import Device
from shoal.runtime.device.error_ownership import current, run_as_call
from shoal.runtime.device.hooks import IssuedCommand, LaunchRequest, active_hooks, hook_stack, issue
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.jit.background_builds import has_one_rounding, may_stand_in
from shoal.runtime.jit.build_queue import build_later, foreground_build, is_in_background
from shoal.runtime.jit.grids import COMPILE_AHEAD, LaunchGrid, threads_of
from shoal.runtime.jit.guard_codegen import GuardCode, define, listed
from shoal.runtime.jit.host_arrays import Staged, copy_back, copy_in
from shoal.runtime.jit.kernel_code import KernelCode

_log = logging.getLogger("shoal")

_MAX_CONFIGURATIONS = 512
_TRUTH = {False: 0, True: 1}
# What `struct` and `_TRUTH` raise for a value that needs converting, or an error that names the argument.
_NOT_PACKED = (struct.error, KeyError, TypeError, OverflowError, DeprecationWarning)
_FORMATS = {
    "bool_": "B3x",
    "i8": "b3x",
    "u8": "B3x",
    "i16": "h2x",
    "u16": "H2x",
    "f16": "e2x",
    "bf16": "2s2x",  # `struct` has no such type, so it always goes through `_converted`
    "i32": "i",
    "u32": "I",
    "f32": "f",
    "i64": "q",
    "u64": "Q",
    "f64": "d",
}

# Launches and returns True if the specialisation applies to the function and its arguments, or else does nothing.
Launcher: TypeAlias = Callable[[FunctionType, tuple[Any, ...], LaunchGrid], bool | None]
_Stub: TypeAlias = Callable[..., None]
_Configuration: TypeAlias = tuple[_Stub, list[tuple[Any, ...]]]  # for each dispatch: its groups, and lowering's values


def make_launcher(
    kernel: KernelCode, guards: GuardSet, device: Device, group_size: tuple[int, ...] | None, joins_shared: bool
) -> Launcher:
    code, configurations = GuardCode(guards, device, joins_shared), _Configurations(kernel, guards, device, group_size)
    code.scope.update(numbers={int, float}, hook_stack=hook_stack.get, describe=configurations.describe)
    code.scope.update(known_configuration=configurations.known.get, new_configuration=configurations.add)

    # An annotated number may be of any type but `Array`, which `struct` would take for a number by reading it back.
    any_type = {step.path for step in guards.steps if isinstance(step, Guard) and step.predicate is Predicate.IS_NOT}
    numbers = {code.expression(source.path) for source in guards.sources.values() if source.path in any_type}
    body = [f"if type({n}) not in numbers and isinstance({n}, Array): return None" for n in sorted(numbers)]
    body.append("stub, dispatches = known_configuration(grid) or new_configuration(grid)")

    buffers = list(guards.buffers.values())
    # A buffer that only NumPy arrays use has no storage until they are copied in.
    storages = [f"s{k}.storage" if all(use.is_numpy for use in uses) else f"s{k}" for k, uses in enumerate(buffers)]
    descriptors = [code.descriptor(use.path) for uses in buffers for use in uses]
    for_hooks = f"hook_stack() and describe(grid, ({listed(storages)}), ({listed(descriptors)}), function, args)"
    values = [code.expression(source.path) for source in guards.sources.values()]
    launch = f"stub({listed(['dispatches', for_hooks, *storages, *values])})"
    if any(use.is_numpy for use in guards.arrays):
        outputs = [f"s{k}" for k, uses in enumerate(buffers) if any(use.written for use in uses)]
        code.scope["with_transfers"] = _with_transfers(guards, device)
        launch = f"with_transfers(staged, ({listed(outputs)}), lambda: {launch})"
    guards.release()
    launcher = code.define("launcher(function, args, grid)", [*body, launch, "return True"])
    configurations.launcher = weakref.ref(launcher)
    return launcher


def _with_transfers(guards: GuardSet, device: Device) -> Callable[..., None]:
    """A function that copies the NumPy arrays to the device, launches, and copies back those that are written."""
    written = [use.name if use.written else None for use in guards.arrays if use.is_numpy]
    is_on_host = len(written) == len(guards.arrays)

    def run(staged: Sequence[Staged], outputs: Sequence[object], launch: Callable[[], None]) -> None:
        copy_in(device, staged, written, outputs)
        launch()
        copy_back(device, staged, written)
        if is_on_host and not any(written):  # no read-back would ever show its errors
            device.synchronize()

    return functools.partial(run_as_call, is_on_host, run)


class _Configurations:
    """The shader and the dispatches for each grid that a specialisation is launched on."""

    launcher: Callable[[], Launcher | None]  # a weak reference, as the launcher holds this object

    def __init__(self, code: KernelCode, guards: GuardSet, device: Device, group_size: tuple[int, ...] | None) -> None:
        self._code, self._kernel, self._device, self._group_size = code, code.header, device, group_size
        self._memories = list(guards.buffers)
        self._array_types = [(memory, use.array_type) for memory, uses in guards.buffers.items() for use in uses]
        self._labels = {var: source.label for var, source in guards.sources.items()}
        self._numbers = [var for var, source in guards.sources.items() if not isinstance(source.path, DescriptorField)]
        self._builds: dict[Hashable, tuple[Build, _Stub]] = {}
        self._prepared: dict[Hashable, Build] = {}  # lowered ahead of their first launch
        self._precompiling: threading.Thread | None = None
        self._requested: set[Hashable] = set()  # of the background
        self.known: dict[LaunchGrid, _Configuration] = {}

    def add(self, grid: LaunchGrid) -> _Configuration:
        shape = threads_of(grid, self._kernel)
        configuration: _Configuration = _launch_nothing, []
        if grid is COMPILE_AHEAD:
            self._compile_ahead()
        elif 0 not in shape:
            shapes = None if self._kernel.cooperative else grid_class(shape, self._device._target)
            stand_in = self._stand_in(shapes)
            built, stub = stand_in or self._build(shapes)
            own = [var for var in built.params if var not in self._labels]
            configuration = stub, [(groups, *[values[v] for v in own]) for groups, values in built.dispatches(shape)]
            if stand_in:
                return configuration  # unremembered, so that a later launch finds the better build
        if len(self.known) >= _MAX_CONFIGURATIONS:
            self.known.clear()
        self.known[grid] = configuration
        return configuration

    def describe(
        self, grid: LaunchGrid, storages: Sequence[Storage], descriptors: Sequence[tuple[int, ...]], *call: Any
    ) -> LaunchRequest:
        """The launch as command hooks see it. `call` is the kernel's function and its arguments."""
        launcher = self.launcher()
        is_wanted = any(hook.wants_relaunch for hook in active_hooks())
        relaunch = functools.partial(launcher, call[0], call[1], grid) if launcher and is_wanted else None
        arrays = [(*typed, descriptor) for typed, descriptor in zip(self._array_types, descriptors, strict=True)]
        bound = dict(zip(self._memories, storages, strict=True))
        shape = threads_of(grid, self._kernel)
        return LaunchRequest(self._code.kernel, self._group_size, shape, bound, arrays, relaunch)

    def _compile_ahead(self) -> None:
        """Lowers a cooperative kernel now, and lets a thread take it through the driver until it is launched."""
        if not self._builds:
            built = self._prepared[None] = self._code.build(None, self._group_size)
            thread = threading.Thread(target=self._device._context.precompile, args=[built.shader])
            thread.start()
            self._precompiling = thread
            if is_in_background():  # where the job isn't done until a launch would have nothing to wait for
                thread.join()

    def _stand_in(self, shapes: Hashable) -> tuple[Build, _Stub] | None:
        """A build for other shapes, if a launch may use it while the one for these is made in the background."""
        is_missing = shapes not in self._builds and shapes not in self._prepared
        if not (is_missing and self._builds and may_stand_in(self._device._target)):
            return None
        if shapes not in self._requested:
            if not has_one_rounding(self._code.kernel()):
                return None
            self._requested.add(shapes)
            build_later(functools.partial(self._build_in_background, shapes))
        return next(iter(self._builds.copy().values()))

    def _build_in_background(self, shapes: Hashable) -> None:
        """Leaves loading the program to a launch, since only its thread knows if a CUDA graph is being captured."""
        context, built = self._device._context, self._code.build(shapes, self._group_size)
        context.precompile(built.shader)
        with context.lock:
            self._prepared[shapes] = built
            context.graphs.clear()

    def _build(self, shapes: Hashable) -> tuple[Build, _Stub]:
        if shapes not in self._builds:
            with self._device._context.lock:
                if shapes not in self._builds:
                    built, program = self._compile(shapes)
                    self._builds[shapes] = built, self._stub(built, program)
        return self._builds[shapes]

    @foreground_build()
    def _compile(self, shapes: Hashable) -> tuple[Build, Program]:
        """A shader that the driver refuses is built again in a plainer form. A second refusal raises the first."""
        device = self._device
        if self._precompiling:
            self._precompiling.join()
        built = self._prepared.pop(shapes, None) or self._code.build(shapes, self._group_size)
        try:
            return built, device._context.program(built.shader)
        except DeviceError as refusal:
            built = self._code.build(shapes, self._group_size, plain=True)
            try:
                program = device._context.program(built.shader)
            except DeviceError:
                raise refusal from None
            _log.warning("%s runs in a plainer, slower form on %s, whose driver refused it", self._kernel.name, device)
            return built, program

    def _stub(self, built: Build, program: Program) -> _Stub:
        device = self._device
        names = {var: f"p{k}" for k, var in enumerate(self._labels)}
        own = {var: f"q{k}" for k, var in enumerate(built.params) if var not in names}
        storages = [f"s{self._memories.index(memory)}" for memory in built.buffers]
        fields = ["buffer_to_write" if is_written else "buffer" for is_written in built.shader.writable]
        buffers = [f"{storage}.{field}" for storage, field in zip(storages, fields, strict=False)]
        buffers += ["report_buffer"] * bool(built.reports)

        def launch_hooked(groups: Groups, buffers: tuple[Any, ...], params: bytes, launch: LaunchRequest) -> None:
            bound = tuple(launch.storages[memory] for memory in built.buffers)
            issue(device, IssuedCommand(Dispatch(program, groups, buffers, params), bound, built, launch))

        scope = {
            "context": device._context,
            "current": current,
            "error_buffer": device._error_buffer,
            "report_buffer": device._error_buffer.buffer() if built.reports else None,
            "launch": program.launch,
            "launch_hooked": launch_hooked,
        }
        # An integer that was optimised away is packed all the same, so that one out of range is always an error.
        unused = [var for var in self._numbers if var not in built.params and var.type.is_int]
        body = self._packing("unused", unused, names, 0, scope) if unused else []
        dispatch = self._packing("params", built.params, names | own, built.shader.param_bytes, scope)
        if device._error_buffer.is_simulated:
            dispatch.append(f"error_buffer.expect({bool(built.reports)})")
        elif built.reports:
            dispatch.append("if error_buffer.owner is not current.caller: error_buffer.expect(True)")
        dispatch += [
            f"if for_hooks: launch_hooked(groups, ({listed(buffers)}), params, for_hooks)",
            f"else: launch(groups, ({listed(buffers)}), params)",
        ]
        body += ["with context.lock:", f"    for groups, {listed(own.values())} in dispatches:"]
        body += [f"        {line}" for line in dispatch]
        arguments = ["dispatches", "for_hooks", *(f"s{k}" for k in range(len(self._memories))), *names.values()]
        return define(f"stub({listed(arguments)})", body, scope)

    def _packing(
        self, result: str, params: Sequence[Var], names: dict[Var, str], size: int, scope: dict[str, Any]
    ) -> list[str]:
        """Lines that pack the parameters into `result`: as they are if `struct` takes them, or else converted."""
        layout = "<" + "".join(_FORMATS[var.type.name] for var in params)
        pack = struct.Struct(f"{layout}{max(0, size - struct.calcsize(layout))}x").pack
        described = [(var.type, f"{self._kernel.name}(): {self._labels.get(var, var.name)}") for var in params]

        def convert_and_pack(*values: object) -> bytes:
            return pack(*[_converted(value, *about) for value, about in zip(values, described, strict=True)])

        scope.update(truth=_TRUTH, not_packed=_NOT_PACKED)
        scope.update({f"pack_{result}": pack, f"convert_{result}": convert_and_pack})
        as_given = listed(f"truth[{names[var]}]" if var.type is BOOL else names[var] for var in params)
        return [
            f"try: {result} = pack_{result}({as_given})",
            f"except not_packed: {result} = convert_{result}({listed(names[var] for var in params)})",
        ]


def _converted(value: object, scalar: Scalar, label: str) -> object:
    try:
        number = host_scalar(value, scalar)
        return number.tobytes() if scalar is BF16 else number.item()
    except (TypeError, OverflowError) as error:
        raise type(error)(f"{label}: {error}") from None


def _launch_nothing(*values: object) -> None:
    """The stub for a launch of no threads."""
