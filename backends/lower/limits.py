"""Refuses a kernel that needs more than its device has."""

from typing import NoReturn

from shoal.backends.lower.queries import accesses, is_atomic, operation_names
from shoal.dsl.diagnostics import Span, UnsupportedError
from shoal.dsl.ir.nodes import ORDERS, Kernel, Memory, Op
from shoal.dsl.ir.walk import param_offsets, walk
from shoal.dsl.target import Target

SHARED_GRANULE = 16  # WebGPU counts each array in these
MAX_SLOW_ACCESSES = 2048  # lavapipe takes 3 seconds over 500, and nearly four times as long over twice as many
MAX_SLOW_PARAMETER_BYTES = 24 << 10  # a third of that takes 4 seconds to compile


def refuse(problem: str, span: Span) -> NoReturn:
    blamed = span.blamed()
    raise UnsupportedError(problem if blamed.internal else f"{problem}\n{blamed.show()}")


def check_features(kernel: Kernel, target: Target) -> None:
    for access in filter(is_atomic, accesses(kernel.body)):
        _check_order(access.order, access.span, target)
        if access.element.size < 8:
            continue
        if not target.has("atomic_i64"):
            refuse('64-bit atomics need the feature "atomic_i64", which this device lacks: use 32 bits', access.span)
        if access.memory.space == "shared" and not target.has("shared_atomic_i64"):
            refuse("this device has no 64-bit atomics on shared memory: use 32 bits, or a global array", access.span)
    if "fence" in operation_names(kernel.body):
        for statement in walk(kernel.body):
            if isinstance(statement, Op) and statement.name == "fence":
                _check_order(ORDERS[statement.args[0].low], statement.span, target)


def _check_order(order: str, span: Span, target: Target) -> None:
    feature = "atomic_seq_cst" if order == "seq_cst" else "atomic_order"
    if order != "relaxed" and not target.has(feature):
        refuse(
            f'the memory order "{order}" needs the feature "{feature}", which this device lacks:'
            ' use "relaxed", with the flag and its data in one word',
            span,
        )


def check_buffers(kernel: Kernel, target: Target) -> None:
    if len(kernel.buffers) > target.limits.max_buffers:
        refuse(
            f"the kernel '{kernel.name}' uses {len(kernel.buffers)} separate arrays, and this device's"
            f" limits.max_buffers is {target.limits.max_buffers}: make some of them slices of one array, or fields of"
            " a struct",
            kernel.span,
        )


def check_length(kernel: Kernel, target: Target) -> None:
    if target.has("slow_accesses") and (count := distinct_accesses(kernel)) > MAX_SLOW_ACCESSES:
        refuse(
            f"the kernel '{kernel.name}' has {count:,} loads and stores once helpers and unroll are expanded, and this"
            f" driver's compiler is too slow for over {MAX_SLOW_ACCESSES:,}: use range instead of unroll",
            kernel.span,
        )
    if target.has("slow_parameters") and (size := param_offsets(kernel.params)[-1]) > MAX_SLOW_PARAMETER_BYTES:
        refuse(
            f"the kernel '{kernel.name}' has {size:,} bytes of arguments, and this driver's compiler is too slow for"
            f" over {MAX_SLOW_PARAMETER_BYTES:,}: pass them in an array",
            kernel.span,
        )


def distinct_accesses(kernel: Kernel) -> int:
    """Counts accesses to buffers, which are the costly ones. Repeats count once, as compilers merge most."""
    found = (each for each in accesses(kernel.body) if each.memory.space == "buffer")
    return len({(each.kind, each.memory, each.index, each.offset) for each in found})


def check_group(kernel: Kernel, target: Target) -> None:
    limits = target.limits
    if kernel.group_size > limits.max_group_size:
        refuse(
            f"the kernel '{kernel.name}' has groups of {kernel.group_size} threads, and this device's"
            f" limits.max_group_size is {limits.max_group_size}: give it a smaller group_size",
            kernel.span,
        )
    sizes = shared_bytes(kernel, target)
    if (total := sum(sizes.values())) > limits.max_shared_bytes:
        largest = max(sizes, key=sizes.__getitem__)
        refuse(
            f"the kernel '{kernel.name}' needs {total:,} bytes of shared memory ({sizes[largest]:,} for"
            f" '{largest.name}'), and this device's limits.max_shared_bytes is {limits.max_shared_bytes:,}:"
            " use smaller tiles",
            kernel.span,
        )


def array_bytes(array: Memory) -> int:
    """Of a shared or local array. Narrow elements have a word each."""
    assert array.element
    return array.length * max(4, array.element.size)


def shared_bytes(kernel: Kernel, target: Target) -> dict[Memory, int]:
    """What each shared array takes. Narrow elements have a word each."""
    granule = SHARED_GRANULE if target.has("typed_bindings") else 1
    sizes = {
        access.memory: access.memory.length * max(4, access.element.size)
        for access in accesses(kernel.body)
        if access.memory.space == "shared"
    }
    return {memory: size + -size % granule for memory, size in sizes.items()}
