"""Finds room for a thread's own memory, on drivers where that is scarce.

A CPU driver runs a group on one host thread, with the local arrays and live values of all its threads on one stack.
Under WebGPU every local array starts with a store to each element, and lavapipe's compile time is worse than quadratic
in those, so long ones go in shared memory, a row for each thread. So do those that NVIDIA's shader compiler refuses.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.lower.limits import SHARED_GRANULE, array_bytes, refuse, shared_bytes
from shoal.backends.lower.queries import accesses
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Access, Atom, For, Kernel, Loop, Memory, Op, Statement, Var
from shoal.dsl.ir.walk import defined, operands, walk
from shoal.dsl.target import Target

_STACK_RESERVE = 128 << 10  # for the driver's own frames, and for spills
_STACK_SHARE = 4  # where Shoal chooses the group, it plans for this fraction of the stack
_MAX_QUICK_LENGTH = 256  # elements; lavapipe compiles one in a second
_MAX_BEARABLE_LENGTH = 1024
_SMALL_LOCAL_MEMORY = 12 << 10  # bytes; the most that a driver with that quirk has been seen to accept


def fit_group(
    kernel: Kernel, target: Target, group_size: tuple[int, ...] | None
) -> tuple[Target, tuple[int, ...] | None]:
    """The target and group size to lay a launch out for. A non-cooperative kernel can't tell if its groups shrink."""
    max_size = target.limits.max_group_size
    if kernel.cooperative or math.prod(group_size or ()) > max_size:
        return target, group_size
    if target.stack_bytes:
        # PoCL runs the threads of a non-cooperative kernel's loop in step, as if each trip had a barrier.
        needed = _local_bytes(kernel.body) + _live_across_barriers(kernel.body, waits_at_loops=True)
        max_size = min(max_size, target.stack_bytes // _STACK_SHARE // max(1, needed))
    if long := _long_arrays(kernel, target):
        max_size = min(max_size, target.limits.max_shared_bytes // sum(map(_row_bytes, long)))
    if max_size == target.limits.max_group_size or (group_size and math.prod(group_size) <= max_size):
        return target, group_size
    return replace(target, limits=replace(target.limits, max_group_size=1 << max(1, max_size).bit_length() - 1)), None


def check_stack(kernel: Kernel, target: Target) -> None:
    if not target.stack_bytes:
        return
    arrays, values = _local_bytes(kernel.body), _live_across_barriers(kernel.body, waits_at_loops=False)
    room = target.stack_bytes - _STACK_RESERVE
    if (arrays + values) * kernel.group_size > room:
        fitting = room // (arrays + values)
        refuse(
            f"the kernel '{kernel.name}' keeps {arrays:,} bytes of local arrays and {values:,} bytes of values across"
            f" barriers for each thread, in groups of {kernel.group_size}, and this device has {room:,} bytes of stack"
            f" for a group: {f'give it a group_size of at most {fitting}, or ' if fitting else ''}"
            "pass an array with a row for each thread",
            kernel.span,
        )


def move_locals_to_shared(kernel: Kernel, target: Target) -> Kernel:
    long = _long_arrays(kernel, target)
    if not long:
        return kernel
    room = target.limits.max_shared_bytes - sum(shared_bytes(kernel, target).values())
    moved: dict[Memory, Memory] = {}
    for array in long:
        rows = Memory("shared", array.name, array.element, array.length * kernel.group_size)
        if (size := _row_bytes(rows)) <= room:
            moved[array], room = rows, room - size
        elif cause := _why_it_must_move(array, target):
            refuse(
                f"the local array '{array.name}' of the kernel '{kernel.name}' has {array.length:,} elements. This"
                f" driver's compiler {cause} unless it goes in shared memory, where groups of {kernel.group_size} need"
                f" {size:,} bytes and {max(0, room):,} are free: pass an array with a row for each thread, or use"
                " another backend",
                kernel.span,
            )
    return _AsRows(moved).kernel(kernel) if moved else kernel


class _AsRows(Rewriter):
    def __init__(self, moved: dict[Memory, Memory]) -> None:
        super().__init__()
        self._moved = moved

    def access(self, access: Access) -> None:
        if access.memory not in self._moved:
            return super().access(access)
        builder, new = self.builder, self.translated(access)
        row = builder.with_number("mul", builder.op("local_index"), access.memory.length)
        builder.body.append(replace(new, memory=self._moved[access.memory], index=builder.op("add", row, new.index)))


def _local_arrays(body: Sequence[Statement]) -> list[Memory]:
    return list({access.memory: None for access in accesses(body) if access.memory.space == "local"})


def _long_arrays(kernel: Kernel, target: Target) -> list[Memory]:
    """The local arrays that this driver should get in shared memory, from the largest down."""
    if not (target.has("slow_local_arrays") or target.has("small_local_memory")):
        return []
    arrays = sorted(_local_arrays(kernel.body), key=array_bytes, reverse=True)
    if target.has("slow_local_arrays"):
        return [array for array in arrays if array.length > _MAX_QUICK_LENGTH]
    return [array for k, array in enumerate(arrays) if sum(map(array_bytes, arrays[k:])) > _SMALL_LOCAL_MEMORY]


def _why_it_must_move(array: Memory, target: Target) -> str | None:
    if target.has("slow_local_arrays"):
        return f"is too slow for one of over {_MAX_BEARABLE_LENGTH:,}" if array.length > _MAX_BEARABLE_LENGTH else None
    return f"fails on one of over {_SMALL_LOCAL_MEMORY:,} bytes" if array_bytes(array) > _SMALL_LOCAL_MEMORY else None


def _row_bytes(array: Memory) -> int:
    size = array_bytes(array)
    return size + -size % SHARED_GRANULE


def _local_bytes(body: Sequence[Statement]) -> int:
    return sum(map(array_bytes, _local_arrays(body)))


def _live_across_barriers(body: Sequence[Statement], waits_at_loops: bool) -> int:
    """The size of the values that are live across a barrier. Each has its own place for the whole kernel."""
    first_seen: dict[Atom, int] = {}
    kept: set[Atom] = set()
    waits = 0
    for statement in walk(body):
        for atom in operands(statement):
            if type(atom) is Var and first_seen.get(atom, waits) != waits:
                kept.add(atom)
        for var in defined(statement):
            first_seen.setdefault(var, waits)
        if type(statement) is Op:
            waits += statement.name == "barrier"
        elif waits_at_loops and isinstance(statement, Loop | For):
            waits += 1
    return sum(atom.type.size for atom in kept)
