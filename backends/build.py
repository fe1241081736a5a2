"""The compiler's back end as a list of passes: from the front end's IR to a shader, and how to launch it."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TypeVarTuple

from shoal.backends.build_result import Build
from shoal.backends.interface import Shader
from shoal.backends.lower import limits
from shoal.backends.lower.atomics import lower_atomics
from shoal.backends.lower.bindings import lower_bindings
from shoal.backends.lower.dispatch import GENERAL, grid_class
from shoal.backends.lower.error_buffer import lower_reports
from shoal.backends.lower.grid import lower_grid
from shoal.backends.lower.loop_exit_on_error import end_loops_after_errors
from shoal.backends.lower.params import lower_params
from shoal.backends.lower.predication import predicate_accesses
from shoal.backends.lower.queries import accesses, writes
from shoal.backends.lower.split_accesses import split_wide_accesses
from shoal.backends.lower.subgroups import lower_subgroups
from shoal.backends.numerics.arithmetic import lower_arithmetic
from shoal.backends.numerics.int64_emulation import emulate_int64
from shoal.backends.numerics.narrow import lower_narrow
from shoal.backends.numerics.optimization_barrier import lower_opaque, new_zeros
from shoal.backends.optimize.dead_code import remove_dead
from shoal.backends.optimize.loop_rerolling import reroll
from shoal.backends.optimize.propagation import simplify_kernel
from shoal.backends.registry import BY_LANGUAGE
from shoal.backends.workarounds.detection import with_implied_quirks
from shoal.backends.workarounds.lavapipe_fences import replace_fences
from shoal.backends.workarounds.llvm_min import avoid_min_with_one
from shoal.backends.workarounds.loop_counters import avoid_miscounted_loops
from shoal.backends.workarounds.nvidia_clamp import avoid_fused_clamps
from shoal.backends.workarounds.nvidia_infinity import avoid_constant_infinities
from shoal.backends.workarounds.nvidia_loop_flags import break_boolean_cycles
from shoal.backends.workarounds.nvidia_masks import avoid_folded_masks
from shoal.backends.workarounds.nvidia_shared_bool import widen_shared_booleans
from shoal.backends.workarounds.plain_form import make_integers_opaque, plain_target
from shoal.backends.workarounds.pocl_barriers import hoist_barriers
from shoal.backends.workarounds.private_memory import check_stack, fit_group, move_locals_to_shared
from shoal.backends.workarounds.runtime_checks import add_driver_checks
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.gc_pause import gc_paused
from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.ir.verify import verify
from shoal.dsl.ir.walk import functions, param_offsets, walk
from shoal.dsl.target import Target

__all__ = ["Build", "build", "grid_class"]

_Args = TypeVarTuple("_Args")

# Each of these passes takes a kernel and the target, and gives a kernel: the same one, if it has nothing to do.
_AFTER_GRID = (move_locals_to_shared, end_loops_after_errors, avoid_miscounted_loops)
_FOR_HARDWARE = (  # The simulator goes without, unless it stands in for a portable device.
    # Types and memory accesses that the target lacks
    lower_narrow,
    widen_shared_booleans,
    lower_subgroups,
    predicate_accesses,
    split_wide_accesses,
    lower_atomics,
    lower_bindings,
    # NumPy's arithmetic, in the hardware's operations
    lower_arithmetic,
    emulate_int64,
    # Work-arounds, which come last so that they see what the driver will
    avoid_fused_clamps,
    avoid_folded_masks,
    break_boolean_cycles,
    avoid_min_with_one,
    avoid_constant_infinities,
    make_integers_opaque,
    replace_fences,
)


@gc_paused()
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
    if plain:
        target, grid_class = plain_target(target), GENERAL
    target, zeros = with_implied_quirks(target), new_zeros()

    kernel = _run([simplify_kernel], _verified(kernel, "the front end"))
    limits.check_features(kernel, target)
    limits.check_buffers(kernel, target)
    kernel = _run([reroll], kernel, target)
    limits.check_length(kernel, target)

    fitted, group_size = fit_group(kernel, target, group_size)
    kernel, grid = lower_grid(kernel, fitted, grid_class, group_size)
    kernel = _verified(replace(kernel, params=(*kernel.params, *zeros)), "lower_grid")
    kernel = _run(_AFTER_GRID, kernel, target)
    kernel = _run([add_driver_checks], kernel, target, zeros[0])

    arrays = kernel.buffers
    kernel, reports = lower_reports(kernel)
    kernel = host_view = _verified(kernel, "lower_reports")  # its parameters and buffers are what the host supplies
    if target.kind != "sim" or target.is_portable:
        kernel = _run([lower_params], kernel)
        kernel = _run(_FOR_HARDWARE, kernel, target)
        kernel = _run([lower_opaque], kernel, target, zeros)
        kernel = _run([hoist_barriers], kernel, target)

    # The host packs the parameters as they were before lowering, so only the last, the zeros, can go now.
    live = _run([remove_dead], kernel, kernel.params[: -len(zeros)])
    limits.check_group(live, target)
    check_stack(live, target)
    bound = {old for old, new in zip(host_view.buffers, kernel.buffers, strict=True) if new in live.buffers}
    return Build(
        _shader(live, target),
        tuple(param for param in host_view.params if param not in zeros or param in live.params),
        tuple(buffer for buffer in arrays if buffer in bound),
        reports if bound.difference(arrays) else None,
        grid,
        zeros,
    )


def _run(passes: Sequence[Callable[[Kernel, *_Args], Kernel]], kernel: Kernel, *args: *_Args) -> Kernel:
    for step in passes:
        lowered = step(kernel, *args)
        kernel = kernel if lowered is kernel else _verified(lowered, step.__name__)
    return kernel


def _verified(kernel: Kernel, maker: str) -> Kernel:
    if os.environ.get("SHOAL_VERIFY_IR") == "1":
        try:
            verify(kernel)
        except CompileError as error:
            error.add_note(f"after {maker}")
            raise
    return kernel


def _shader(kernel: Kernel, target: Target) -> Shader:
    backend, param_bytes = BY_LANGUAGE[target.language], max(4, param_offsets(kernel.params)[-1])
    inline = param_bytes + backend.address_bytes * len(kernel.buffers) <= target.inline_param_bytes
    source = backend.emit(kernel, target, inline)
    written = {access.memory for access in accesses(kernel.body) if writes(access)}
    writable = tuple(buffer in written for buffer in kernel.buffers)
    files = _source_files(kernel) if backend.maps_lines else ()
    return Shader(
        kernel.name, source, kernel, kernel.group_size, writable, param_bytes, inline, kernel.subgroup_size, files
    )


def _source_files(kernel: Kernel) -> tuple[str, ...]:
    bodies = [kernel.body, *(function.body for function in functions(kernel.body))]
    spans = {id(statement.span): statement.span for body in bodies for statement in walk(body)}
    return tuple(sorted({span.blamed().filename for span in spans.values()}))
