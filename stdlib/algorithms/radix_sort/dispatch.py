"""The radix sort's host side: a pass for each digit, double-buffered between the outputs and one spare copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias, cast

from shoal.dsl.scalars import I32, U8, U16, U32, U64
from shoal.dsl.types import ValueType
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import only_hooks
from shoal.runtime.jit.background_builds import is_built, may_stand_in
from shoal.stdlib.algorithms.radix_sort import cpu, onesweep, upsweep_downsweep
from shoal.stdlib.algorithms.radix_sort.digit_histogram import COUNTS, count_digits
from shoal.stdlib.algorithms.sort_common.policies import (
    RADIX,
    RadixPolicy,
    compute_units,
    fit_radix,
    stand_in_for,
    with_long_tiles,
    with_short_tiles,
)
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.collectives.radix_digits import BINS, pack_bin_masks
from shoal.stdlib.core.creation import empty, zeros
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.views import Input

_WORDS = {1: U8, 2: U16, 4: U32, 8: U64}
_MAX_HISTOGRAM_ITEMS = 8192  # for each thread, which keeps within a software driver's budget for loops
_SPANS, _MAX_SPAN_TILES = 4096, 32
_MIN_CHUNK, _MAX_CHUNKS = 1 << 15, 256

Pass: TypeAlias = Callable[[tuple[Array, ...], tuple[Array, ...], int], None]  # sources, targets, pass_index


def max_columns(device: Device) -> int:
    """How many columns a pass can move: each takes two bindings, beside those of the histogram and the tile status."""
    return min(3, (device.limits.max_buffers - 2) // 2)


def radix_sort(sources: Sequence[Input], targets: Sequence[Array], key_count: int, descending: bool) -> None:
    """Sorts columns of scalars by the first `key_count`. A target is either its source or apart from all sources."""
    device, shape = targets[0].device, targets[0].shape
    elements = [target._array_type.element for target in targets]
    sizes = [element.size for element in elements]
    policy, passes = _choose_policy(device, shape[0], elements, key_count), sum(sizes[:key_count])

    # The last pass has to write the targets. A source that the first can't read goes to the copy that it doesn't write.
    current, front, back = [], [], []
    for source, target, element in zip(sources, targets, elements, strict=True):
        words = _as_words(target)
        is_readable = (
            isinstance(source, Array)
            and source._is_contiguous
            and (passes % 2 == 0 or source._storage is not target._storage)
        )
        spare = words if is_readable and passes == 1 else empty(shape, _WORDS[element.size], device=device)
        front.append(spare if passes % 2 else words)
        back.append(words if passes % 2 else spare)
        if is_readable:
            current.append(_as_words(cast(Array, source)))
        else:
            write_output(front[-1].view(element), source, device)
            current.append(front[-1])

    for key in reversed(range(key_count)):
        kind = elements[key].dtype.kind
        run_pass = _FORMS[policy.form](current[key], kind == "f", pack_bin_masks(kind == "i", descending), policy)
        for pass_index in range(sizes[key]):
            run_pass(_starting_with(current, key), _starting_with(back, key), pass_index)
            current, front, back = back, back, front


def _choose_policy(device: Device, n: int, elements: Sequence[ValueType], key_count: int) -> RadixPolicy:
    """The policy with the tiles for this many keys; or its stand-in, as long as those are being compiled."""
    policy, sizes = RADIX.pick(device._target), tuple([element.size for element in elements])
    fitted = fit_radix(policy, device, max(sizes), len(sizes) > 1)
    stand_in = stand_in_for(fitted)
    if stand_in and n < policy.stand_in_below:
        return stand_in
    is_measured = key_count == 1 and elements[0].dtype.kind in "iu" and sizes in ((4,), (4, 4), (8,))
    if policy.short_items and n < policy.short_tiles_below:
        fitted = with_short_tiles(fitted)
    elif is_measured and n >= policy.long_tiles_from:
        fitted = fit_radix(with_long_tiles(policy, device), device, max(sizes), len(sizes) > 1)
    if not stand_in or key_count > 1 or not may_stand_in(device._target):
        return fitted
    kernels = sizes, elements[0].dtype.kind == "f", fitted
    return fitted if is_built(device._context, kernels, partial(_onesweep_build, device, *kernels)) else stand_in


def _onesweep_build(device: Device, sizes: tuple[int, ...], is_float: bool, policy: RadixPolicy) -> Callable[[], None]:
    """What compiles a sort. Its sample arrays are made now, as another thread's allocation spoils a CUDA capture."""
    with only_hooks():  # or they would be a capture's, and last only as long as it does
        sources, targets = (tuple([empty(BINS, _WORDS[size], device=device) for size in sizes]) for _ in range(2))
        histogram, tile_status = (empty(BINS, I32, device=device) for _ in range(2))

    def build() -> None:
        count_digits.groups[1]._compile_ahead(sources[0], histogram, tile_status, is_float, policy)
        launch = onesweep.onesweep_pass.options(group_size=policy.threads).groups[1]
        launch._compile_ahead(sources, targets, histogram, tile_status, 0, 0, is_float, policy)

    return build


def _as_words(array: Array) -> Array:
    word = _WORDS[array._array_type.element.size]
    return array if array._array_type.element is word else array.view(word)


def _starting_with(columns: list[Array], first: int) -> tuple[Array, ...]:
    return (*columns[first:], *columns[:first]) if first else tuple(columns)


def _empty_histogram(keys: Array) -> Array:
    return zeros(COUNTS + keys._array_type.element.size * BINS, I32, device=keys.device)


def _count_digits(
    keys: Array, histogram: Array, tile_status: Array | None, is_float: bool, policy: RadixPolicy
) -> None:
    n = keys.size
    groups = min(policy.groups_per_unit * compute_units(keys.device), ceil_div(n, 32 * BINS))
    count_digits.groups[max(groups, n // (BINS * _MAX_HISTOGRAM_ITEMS))](keys, histogram, tile_status, is_float, policy)


def _plan_onesweep(keys: Array, is_float: bool, bin_masks: int, policy: RadixPolicy) -> Pass:
    tiles = ceil_div(keys.size, policy.threads * policy.items)
    histogram, tile_status = _empty_histogram(keys), empty((tiles + 1) * BINS, I32, device=keys.device)
    launch = onesweep.onesweep_pass.options(group_size=policy.threads).groups[tiles]

    def run_pass(sources: tuple[Array, ...], targets: tuple[Array, ...], pass_index: int) -> None:
        args = sources, targets, histogram, tile_status, pass_index, bin_masks, is_float, policy
        if pass_index == 0:
            launch._compile_ahead(*args)
            _count_digits(keys, histogram, tile_status, is_float, policy)
        launch(*args)

    return run_pass


def _plan_upsweep_downsweep(keys: Array, is_float: bool, bin_masks: int, policy: RadixPolicy) -> Pass:
    tile, digits = BINS * policy.items, keys._array_type.element.size
    span = tile * min(max(ceil_div(keys.size, tile * _SPANS), 2), _MAX_SPAN_TILES)
    spans = ceil_div(keys.size, span)
    histogram, table = _empty_histogram(keys), empty(spans * BINS, I32, device=keys.device)

    def run_pass(sources: tuple[Array, ...], targets: tuple[Array, ...], pass_index: int) -> None:
        downsweep = upsweep_downsweep.downsweep.groups[spans]
        args = sources, targets, histogram, table, pass_index, span, is_float, policy
        if pass_index == 0:
            downsweep._compile_ahead(*args)
            _count_digits(keys, histogram, None, is_float, policy)
        upsweep_downsweep.upsweep.groups[spans](sources[0], histogram, table, pass_index, span, is_float)
        upsweep_downsweep.scan_counts.groups[BINS](histogram, table, pass_index, bin_masks, digits)
        downsweep(*args)

    return run_pass


def _plan_cpu(keys: Array, is_float: bool, bin_masks: int, policy: RadixPolicy) -> Pass:
    wanted = min(policy.groups_per_unit * compute_units(keys.device), _MAX_CHUNKS)
    chunk = max(ceil_div(keys.size, wanted), _MIN_CHUNK)
    chunks = ceil_div(keys.size, chunk)
    table = empty(chunks * (BINS + 1), I32, device=keys.device)
    cpu.find_varying_digits.groups[chunks](keys, table, chunk, is_float)

    def run_pass(sources: tuple[Array, ...], targets: tuple[Array, ...], pass_index: int) -> None:
        cpu.count_chunks.groups[chunks](sources[0], table, pass_index, chunk, is_float)
        cpu.scatter_chunks.groups[chunks](sources, targets, table, pass_index, chunk, bin_masks, is_float)

    return run_pass


_FORMS = {"onesweep": _plan_onesweep, "spans": _plan_upsweep_downsweep, "chunks": _plan_cpu}
