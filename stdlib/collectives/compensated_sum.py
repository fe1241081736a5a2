"""Kernel code for long float sums that keep what each addition rounds away (compensated summation)."""

from __future__ import annotations

import numpy as np

from shoal.dsl.intrinsics import type_of
from shoal.dsl.language import atomic, opaque
from shoal.stdlib.core.hints import (
    Index,
    Number,
    Writable,
)


def two_sum(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded sum and its exact error, by Knuth's TwoSum. A sum that isn't finite has no error."""
    total = opaque(a + b)
    from_b = opaque(total - a)
    error = opaque(a - opaque(total - from_b)) + opaque(b - from_b)
    return total, error if np.isfinite(error) else type_of(total)(0)


def add_atomically(sums: Writable[Number], errors: Writable[Number] | None, index: Index, amount: Number) -> None:
    """Adds to `sums`, and what that rounds away to `errors`, which is None for integers."""
    before = atomic.add(sums, index, amount)
    if errors is not None:
        error = two_sum(before, amount)[1]
        if error != 0:
            atomic.add(errors, index, error)
