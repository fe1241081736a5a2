"""The upfront histogram: one read of the keys counts the bins of every digit, for all passes.

Its first word has a bit for each digit that differs among the keys. From `COUNTS`, each digit has a row of BINS counts.
"""

from __future__ import annotations

from shoal.dsl.intrinsics import assume, local_index
from shoal.dsl.language import atomic, barrier, global_id, global_size, load, shared, unroll
from shoal.dsl.types import Const, i32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.sort_common.policies import RadixPolicy
from shoal.stdlib.collectives.radix_digits import BINS, digit_count, digit_of, twiddled
from shoal.stdlib.core.hints import Readable, Writable

VARYING, COUNTS = 0, BINS


@kernel(group_size=BINS)
def count_digits(
    keys: Readable[int],
    histogram: Writable[int],
    tile_status: Writable[int] | None,
    is_float: Const[bool],
    policy: RadixPolicy,
) -> None:
    """Adds to `histogram`, which starts as zeros. It also zeroes Onesweep's `tile_status`, which saves a command.

    Each bin has several copies, and lanes start at different digits, so that their adds hit different banks.
    """
    digits, columns = digit_count(keys), policy.histogram_columns
    copies = columns // digits
    t, n = local_index(), len(keys)
    bins = shared(i32, BINS * columns)
    for i in range(t, BINS * columns, BINS):
        bins[i] = 0
    if tile_status is not None:
        for i in range(global_id(), len(tile_status), global_size()):
            tile_status[i] = 0
    barrier()

    def count_key(key: int) -> None:
        bits = twiddled(key, is_float)
        for k in unroll(digits):
            digit_index = (k + t // copies) % digits
            atomic.add(bins, digit_of(bits, 8 * digit_index) * columns + digit_index * copies + t % copies, 1)

    width, loads = 4 if digits <= 4 else 2, policy.histogram_loads
    vectors, stride = n // width, assume(global_size(), high=1 << 24)
    whole = vectors - vectors % (loads * stride)
    for i in range(global_id(), whole, loads * stride):
        for vector in [load(keys, (i + k * stride) * width, width) for k in unroll(loads)]:
            for key in vector:
                count_key(key)
    for i in range(global_id(), n - whole * width, stride):
        count_key(keys[whole * width + i])
    barrier()

    sample, varying = twiddled(keys[0], is_float), 0
    for digit_index in range(digits):
        count = 0
        for copy in range(copies):
            count += bins[t * columns + digit_index * copies + (copy + t) % copies]
        if count > 0:
            atomic.add(histogram, COUNTS + digit_index * BINS + t, count)
        varying |= i32(count > 0 and t != digit_of(sample, 8 * digit_index)) << digit_index
    # The group combines its bits in shared memory first, as global atomics on one address are serialised.
    if t == 0:
        bins[0] = 0
    barrier()
    atomic.or_(bins, 0, varying)
    barrier()
    if t == 0:
        atomic.or_(histogram, VARYING, bins[0])
