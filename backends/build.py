"""From the front end's IR to a shader, and what the host needs to launch it."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shoal.backends.interface import Groups, Shader
from shoal.backends.lower import limits
from shoal.backends.lower.atomics import lower_atomics
from shoal.backends.lower.bindings import lower_bindings
from shoal.backends.lower.dispatch import GENERAL, Grid, grid_class
from shoal.backends.lower.error_buffer import lower_reports
from shoal.backends.lower.grid import lower_grid
from shoal.backends.lower.loop_exit_on_error import end_loops_after_errors
from shoal.backends.lower.params import lower_params
from shoal.backends.lower.predication import lower_guards
from shoal.backends.lower.queries import accesses, writes
from shoal.backends.lower.split_accesses import lower_pieces
from shoal.backends.lower.subgroups import lower_subgroups
from shoal.backends.numerics.arithmetic import lower_arithmetic
from shoal.backends.numerics.int64_emulation import lower_pairs
from shoal.backends.numerics.narrow import lower_narrow
from shoal.backends.numerics.optimization_barrier import lower_opaque
from shoal.backends.optimize.dead_code import remove_dead
from shoal.backends.optimize.loop_rerolling import reroll
from shoal.backends.optimize.propagation import clean_up
from shoal.backends.reports import Reports
from shoal.backends.workarounds.lavapipe_fences import lower_orders
from shoal.backends.workarounds.llvm_min import hide_minimums
from shoal.backends.workarounds.mesa_loop_counter import hide_counters
from shoal.backends.workarounds.nvidia_clamp import hide_clamps
from shoal.backends.workarounds.nvidia_infinity import hide_infinities
from shoal.backends.workarounds.nvidia_shared_bool import lower_shared_booleans
from shoal.backends.workarounds.plain_form import hide_integers, plain_target
from shoal.backends.workarounds.pocl_barriers import hoist_barriers
from shoal.backends.workarounds.private_memory import check_stack, fit_group, move_locals_to_shared
from shoal.backends.workarounds.runtime_checks import add_driver_checks
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.gc_pause import collection_paused
from shoal.dsl.ir.nodes import Kernel, Memory, Var
from shoal.dsl.ir.verify import verify
from shoal.dsl.ir.walk import param_offsets
from shoal.dsl.scalars import U32
from shoal.dsl.target import Target

__all__ = ["Build", "build", "grid_class"]

_EMITTERS = {"glsl": "vulkan", "opencl": "opencl", "wgsl": "webgpu"}
_ADDRESS_BYTES = {"glsl": 8}  # that each buffer takes from the room for parameters


@dataclass(frozen=True, eq=False)
class Build:
    shader: Shader
    params: tuple[Var, ...]  # the front end's that are used, and lowering's; packed as `param_offsets` says
    buffers: tuple[Memory, ...]  # the front end's to bind, in order; the report buffer follows, if there are `reports`
    reports: Reports | None
    _grid: Grid
    _zero: Var

    def dispatches(self, shape: Sequence[int]) -> list[tuple[Groups, dict[Var, int]]]:
        """What covers a launch of `shape` threads, in order, each with the values of lowering's parameters."""
        dispatches = self._grid.dispatches(shape)
        for _, values in dispatches:
            values[self._zero] = 0
        return dispatches


@collection_paused()
def build(
    kernel: Kernel,
    target: Target,
    grid_class: Hashable,
    group_size: tuple[int, ...] | None = None,
    *,
    plain: bool = False,
) -> Build:
    """`grid_class` and `group_size` matter only if the kernel isn't cooperative. `kernel` is left as it is.

    `plain` asks for the slower form that a driver gets after it has refused the usual one.
    """
    zero = Var(U32, "zero")
    if plain:
        target, grid_class = plain_target(target), GENERAL
    kernel = _run(clean_up, _verified(kernel, "the front end"))
    limits.check_features(kernel, target)
    limits.check_buffers(kernel, target)
    kernel = _run(reroll, kernel, target)
    limits.check_length(kernel, target)
    fitted, group_size = fit_group(kernel, target, group_size)
    kernel, grid = lower_grid(kernel, fitted, grid_class, group_size)
    kernel = _verified(replace(kernel, params=(*kernel.params, zero)), "lower_grid")
    kernel = _run(move_locals_to_shared, kernel, target)
    kernel = _run(end_loops_after_errors, kernel, target)
    kernel = _run(hide_counters, kernel, target)
    kernel = _run(add_driver_checks, kernel, target, zero)
    buffers = kernel.buffers
    kernel, reports = lower_reports(kernel)
    kernel = _verified(kernel, "lower_reports")
    params, all_buffers = kernel.params, kernel.buffers
    if target.kind != "sim" or target.is_portable:
        kernel = _lower_for_hardware(kernel, target, zero)

    # The host packs the parameters as they were before lowering, so only the last can go now.
    live = _run(remove_dead, kernel, kernel.params[:-1])
    bound = {old for old, new in zip(all_buffers, kernel.buffers, strict=True) if new in live.buffers}
    limits.check_group(live, target)
    check_stack(live, target)
    return Build(
        _shader(live, target),
        params if zero in live.params else params[:-1],
        tuple(buffer for buffer in buffers if buffer in bound),
        reports if all_buffers[len(buffers) :] and all_buffers[-1] in bound else None,
        grid,
        zero,
    )


def _lower_for_hardware(kernel: Kernel, target: Target, zero: Var) -> Kernel:
    kernel = _run(lower_params, kernel)
    structural = lower_shared_booleans, lower_subgroups, lower_guards, lower_pieces, lower_atomics, lower_bindings
    work_arounds = hide_clamps, hide_minimums, hide_infinities, hide_integers, lower_orders
    for step in (lower_narrow, *structural, lower_arithmetic, lower_pairs, *work_arounds):
        kernel = _run(step, kernel, target)
    return _run(hoist_barriers, _run(lower_opaque, kernel, target, zero), target)


def _run(step: Callable[..., Kernel], kernel: Kernel, *args: Any) -> Kernel:
    lowered = step(kernel, *args)
    return lowered if lowered is kernel else _verified(lowered, step.__name__)


def _verified(kernel: Kernel, maker: str) -> Kernel:
    if os.environ.get("SHOAL_VERIFY_IR") == "1":
        try:
            verify(kernel)
        except CompileError as error:
            error.add_note(f"after {maker}")
            raise
    return kernel


def _shader(kernel: Kernel, target: Target) -> Shader:
    param_bytes = max(4, param_offsets(kernel.params)[-1])
    inline = param_bytes + _ADDRESS_BYTES.get(target.language, 0) * len(kernel.buffers) <= target.inline_param_bytes
    source = ""
    if target.language in _EMITTERS:
        source = importlib.import_module(f"shoal.backends.{_EMITTERS[target.language]}.emitter").emit(
            kernel, target, inline
        )
    written = {access.memory for access in accesses(kernel.body) if writes(access)}
    writable = tuple(buffer in written for buffer in kernel.buffers)
    return Shader(kernel.name, source, kernel, kernel.group_size, writable, param_bytes, inline, kernel.subgroup_size)
