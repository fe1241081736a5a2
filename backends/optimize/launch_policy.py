"""The tunable sizes for launches of a non-cooperative kernel: one with no shared memory, barriers or group ids."""

from dataclasses import dataclass

from shoal.dsl.target import Target


@dataclass(frozen=True)
class Policy:
    """Sizes are powers of two. The fields' names are public, as `shoal bench` takes them."""

    group_size: int = 256  # for a small launch, and along a long last axis
    large_launch: int = 1 << 20  # threads from which a launch gets an unchecked path and several elements a thread
    long_axis: int = 1 << 10  # the least last axis that is shared out by itself
    elements: int = 4  # for each thread, along a long axis
    run_bytes: int = 16  # or, where every array is contiguous and aligned, runs of this size
    runs: int = 1  # and this many of them
    plane: tuple[int, int] = (2, 128)  # a group's rows and columns, where the last two axes are both large
    plane_elements: int = 4  # for each thread, down a column, so that a stencil loads its neighbours once
    plane_axes: tuple[int, int] = (32, 256)  # the least rows and columns for that
    single_plane: tuple[int, int] = (8, 32)  # in place of `plane`, where a thread has one element
    max_statements: int = 1200  # in all the elements of one thread
    max_accesses: int = 128
    max_versioned: int = 400  # statements in the loops that get a second copy, without bounds checks
    builds_in_background: bool = False  # a launch at a new size may meanwhile use the build for another
    chunk: int = 0  # on a CPU, a group is one thread that loops over this many elements
    block: int = 64  # and tests for the unchecked path once in this many


POLICIES = {
    "gpu": Policy(builds_in_background=True),
    "software": Policy(max_versioned=0),
    "cpu": Policy(large_launch=1 << 16, long_axis=64, plane_axes=(64, 1), chunk=1024),
    "sim": Policy(large_launch=1 << 31, max_versioned=0),
}


def policy_for(target: Target) -> Policy:
    return POLICIES[target.kind]
