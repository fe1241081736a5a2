"""Lays a launch out on the hardware's groups, and defines each thread's ids."""

import math
from collections.abc import Hashable
from dataclasses import replace

from shoal.backends.lower import ids
from shoal.backends.lower.dispatch import LONG, PLANE, DispatchGrid
from shoal.backends.optimize.coarsening import coarsen
from shoal.backends.optimize.launch_policy import policy_for
from shoal.backends.optimize.loop_versioning import hoist_checks
from shoal.dsl.ir.nodes import TRUE, Kernel, Var
from shoal.dsl.scalars import U32
from shoal.dsl.target import Target


def lower_grid(
    kernel: Kernel, target: Target, grid_class: Hashable, group_size: tuple[int, ...] | None = None
) -> tuple[Kernel, DispatchGrid]:
    """The kernel with its ids computed from the hardware's, and how the host covers a launch with groups."""
    if kernel.cooperative:
        return _one_element_each(kernel, target, tuple(axis.group_size for axis in kernel.axes), fitted=False)
    kernel = replace(kernel, subgroup_size=1)
    is_large = grid_class in (LONG, PLANE) and kernel.axes
    if is_large and (large := coarsen(kernel, target, policy_for(target), str(grid_class), group_size)):
        return large
    if group_size is not None or not kernel.axes:
        return _one_element_each(kernel, target, group_size or (), fitted=False)
    threads = min(policy_for(target).group_size, 1 << target.limits.max_group_size.bit_length() - 1)
    rank = len(kernel.axes)
    return _one_element_each(kernel, target, (1,) * (rank - 1) + (threads,), fitted=rank > 1)


def _one_element_each(
    kernel: Kernel, target: Target, group: tuple[int, ...], fitted: bool
) -> tuple[Kernel, DispatchGrid]:
    kernel = hoist_checks(kernel, target)
    rewriter = ids.ThreadRewriter(kernel.axes, math.prod(group))
    builder = rewriter.builder
    builder.span = kernel.span
    axes = ids.new_axes(kernel.axes, group, [1] * len(group) if fitted else group)
    tile_bits = tuple(Var(U32, f"tile_bits_{position}") for position in range(len(axes) if fitted else 0))
    for bits in tile_bits:
        bits.high = builder.group_size.bit_length() - 1
    ids.define_groups(builder, axes, target)
    if fitted:
        values = ids.fitted_ids(builder, axes, tile_bits)
    else:
        values = ids.tiled_ids(builder, axes, group, ids.local_ids(builder, group))
    for old, new, value in zip(kernel.axes, axes, values, strict=True):
        builder.assign(new.thread, value)
        rewriter.values.update({old.thread: new.thread, old.group: new.group})
    with builder.when(TRUE if kernel.cooperative else ids.inside(builder, axes, values)):
        rewriter.statements(kernel.body)
    lowered = replace(kernel, params=kernel.params + tile_bits, axes=axes, body=builder.body)
    return lowered, DispatchGrid(axes, group, tile_bits, target.limits.max_dispatch)
