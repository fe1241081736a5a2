"""All that differs between `f32` and `f64`, so that each function is written once."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

from shoal.backends.numerics.elementary.tables import F32_TABLES, F64_TABLES
from shoal.dsl.types import f32, f64, u32, u64

Table: TypeAlias = tuple[float, ...]


@dataclass(frozen=True)
class FloatFormat:
    real: Any
    word: Any  # the unsigned integer type of the same width
    width: int
    fraction_bits: int
    bias: int
    exp_limit: float  # beyond this, exp(x) / 2 overflows and exp(-x) is zero
    short_angle: float  # below this, the count of quarter turns times each of `half_pi_pieces` but the last is exact
    erf_limit: float  # from here on, erf rounds to 1
    erfc_limit: float  # from here on, erfc rounds to 0

    # Constants as sums of floats. The first of a pair is short enough that its products are exact.
    ln2: Table
    log2_e: Table
    log10_e: Table
    log10_2: Table
    half_pi: Table  # both at full length
    half_pi_pieces: Table
    half_pi_fused: Table  # three at full length
    two_over_pi: tuple[int, ...]  # its binary digits in words, starting with the integer part

    # Polynomials P, from the constant term up. z is x².
    exp: Table  # exp(x) = 1 + x + z P(x) for |x| <= ln(2) / 2
    exp2: Table  # 2^x = 1 + x P(x) for |x| <= 1/2
    log1p: Table  # log(1 + x) = x + z P(x) for √½ <= 1 + x <= √2
    sinh: Table  # sinh(x) = x + x z P(z) for |x| <= 1
    atanh: Table  # likewise for |x| <= 0.172
    sin: Table  # likewise for |x| <= π/4
    tan: Table  # likewise for |x| <= π/4
    asin: Table  # likewise for |x| <= 1/2
    atan: Table  # likewise for |x| <= 1
    atanh_tail: Table  # atanh(x) = x + x z / 3 + x z² P(z) for |x| <= 0.172, to the extra precision that pow needs
    cos: Table  # cos(x) = 1 - z / 2 + z² P(z) for |x| <= π/4
    cbrt: Table  # cbrt(x) = P(x) for 1 <= x <= 2, to a third of the precision
    erf: Table  # erf(x) = x + x P(z) for |x| <= 1
    erf_tail: Table  # erfc(x) = 2^P(x - 1) for 1 <= x <= erf_limit, with a small absolute error
    erfc: Table  # erfc(x) = exp(-z) (1 + P(x / (x + 3) - 1/2)) / (1 + 2 x) for 0 <= x <= erfc_limit


LOG2_E = 1 / math.log(2)
SINGLE = FloatFormat(f32, u32, 32, 23, 127, 105.0, 6400.0, 4.0, 10.5, **F32_TABLES)
DOUBLE = FloatFormat(f64, u64, 64, 52, 1023, 746.0, 1.6e6, 6.0, 27.5, **F64_TABLES)
