"""Every operation, declared once: its types, its meaning in NumPy, and what it asks of other threads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.dsl.ir import numpy_semantics as ref
from shoal.dsl.scalars import BF16, BOOL, F16, F32, I32, U32

FIXED_TYPES = {"b": BOOL, "i": I32, "u": U32, "f": F32}  # by their letters in a signature


@dataclass(frozen=True, slots=True)
class Operation:
    """`signature` has a letter for each operand and, after ">", for each result.

    "T" is one type throughout, of a NumPy kind in `kinds`; "R" is any other; "b" is `bool_`, "i" `i32`, "u" `u32`,
    "f" `f32`. `reference` maps NumPy arrays to the result, under `np.errstate(all="ignore")`; it takes the result's
    dtype last if that is "R". An operation without one depends on the thread, or on others.
    """

    name: str
    signature: str
    kinds: str
    reference: Callable[..., Any] | None
    scope: str = ""  # "subgroup" or "group" if all of its threads have to arrive together


OPERATIONS: dict[str, Operation] = {}


def _declare(signature: str, kinds: str, scope: str = "", **references: Callable[..., Any] | None) -> None:
    for spelling, reference in references.items():
        name = spelling.rstrip("_")
        OPERATIONS[name] = Operation(name, signature, kinds, reference, scope)


def _same(value: Any) -> Any:
    return value


def _first(value: Any, _: Any) -> Any:
    return value


# The language's own operations. They mean the same for every input on every device.
_declare("T>T", "biuf", copy=_same, opaque=_same)  # `opaque` is an optimisation barrier
# These give their first operand. The second is for differentiation: see `dsl/builtins/derivatives.py`.
_declare("TT>T", "f", surrogate=_first, nudged=_first)
_declare("Tb>T", "f", basis_vector=_first)
DERIVATIVE_HINTS = frozenset({"surrogate", "nudged", "basis_vector"})
_declare("T>R", "biuf", cast=ref.cast)
_declare("T>R", "iuf", bitcast=ref.bitcast)
_declare("bTT>T", "biuf", select=np.where)
_declare("TT>b", "biuf", eq=np.equal, ne=np.not_equal)
_declare("TT>b", "iuf", lt=np.less, le=np.less_equal, gt=np.greater, ge=np.greater_equal)
_declare("TT>T", "iuf", add=np.add, sub=np.subtract, mul=np.multiply, min=np.minimum, max=np.maximum)
_declare("TT>T", "iuf", floordiv=np.floor_divide, mod=np.remainder, pow=ref.power)
_declare("T>T", "iuf", neg=np.negative, abs=np.abs)
_declare("TT>T", "biu", and_=np.bitwise_and, or_=np.bitwise_or, xor=np.bitwise_xor)
_declare("T>T", "biu", not_=np.invert)
_declare("Tu>T", "iu", shl=ref.shift_left, shr=ref.shift_right)
_declare("T>i", "iu", popcount=ref.popcount, clz=ref.leading_zeros, ctz=ref.trailing_zeros)
_declare("TT>T", "iu", mulhi=ref.high_product)
_declare("uuu>u", "", byte_permute=ref.byte_permute)
_declare("uui>i", "", dot4=ref.dot4)
_declare("TT>T", "f", div=np.divide, fmod=np.fmod, copysign=np.copysign)
_declare("TTT>T", "f", fma=ref.fma)
_declare("T>b", "f", isnan=np.isnan, isinf=np.isinf, isfinite=np.isfinite)
_declare("T>T", "f", floor=np.floor, ceil=np.ceil, trunc=np.trunc, rint=np.rint, sqrt=np.sqrt)

_WIDENED: dict[str, Callable[..., Any]] = {
    name: ref.widened(getattr(np, name))
    for name in (
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    )
}
_declare("T>T", "f", "", **_WIDENED)
_declare("T>T", "f", erf=ref.widened(np.vectorize(math.erf, "d")), erfc=ref.widened(np.vectorize(math.erfc, "d")))
_declare("TT>T", "f", atan2=ref.widened(np.arctan2), hypot=ref.widened(np.hypot))

# Native instructions, for lowering to build on. Outside the domain given, a result is arbitrary.
_declare("TT>T", "u", native_div=np.floor_divide, native_rem=np.remainder)  # the divisor isn't zero
_declare("Tu>T", "iu", native_shl=ref.shift_left, native_shr=ref.shift_right)  # the count is below the width
_declare("T>R", "f", native_to_int=ref.cast)  # the truncated value fits
_declare("TT>T", "f", native_min=np.minimum, native_max=np.maximum)  # neither is NaN
_declare("TT>b", "f", native_eq=np.equal, native_lt=np.less, native_le=np.less_equal)  # denormals may count as zero
_declare("T>T", "f", native_floor=np.floor, native_ceil=np.ceil, native_trunc=np.trunc, native_rint=np.rint)
_declare("T>T", "f", native_sqrt=np.sqrt, native_abs=np.abs, native_neg=np.negative)
_declare("TTT>T", "f", native_fma=ref.fma)  # may round twice
_declare("f>f", "", native_exp2=np.exp2, native_log2=np.log2, native_sin=np.sin, native_cos=np.cos)
_declare("f>f", "", native_rsqrt=lambda x: 1 / np.sqrt(x))
_declare("u>f", "", half_to_float=ref.half_to_float)  # from the low 16 bits
_declare("u>f", "", upper_half_to_float=lambda bits: ref.half_to_float(bits >> 16))  # with "exact_half_conversions"
_declare("f>u", "", float_to_half=ref.float_to_half)
# With "half_arithmetic", on the bits of f16s whose upper 16 are zero.
_declare("uu>u", "", half_add=ref.on_halves(np.add), half_sub=ref.on_halves(np.subtract))
_declare("uu>u", "", half_mul=ref.on_halves(np.multiply))
_declare("uuu>u", "", half_fma=ref.on_halves(ref.fma))
# With "ptx_80", two f32s rounded into one word, the first into its low half.
_declare("ff>u", "", pack_f16=ref.packed(F16.dtype), pack_bf16=ref.packed(BF16.dtype))

# Thread ids. Every group is one row of threads; `dispatch_id` takes a constant 0, 1 or 2 for x, y or z.
_declare(">i", "", local_index=None, hardware_lane=None, hardware_width=None)
_declare("i>i", "", dispatch_id=None)

# Cooperation. `fence` takes a constant index into `ORDERS`.
_declare(">", "", "group", barrier=None)
_declare("i>", "", fence=None)
_declare(">", "", "subgroup", subgroup_barrier=None)
# A source outside the subgroup gives an arbitrary value.
_declare("Ti>T", "biuf", "subgroup", shuffle=None, shuffle_up=None, shuffle_down=None, shuffle_xor=None)
# `ballot_equal` has a bit for each lane whose vote equals the caller's; those past the last lane are arbitrary.
_declare("b>u", "", "subgroup", ballot=None, ballot_equal=None)
_declare("u>u", "", "subgroup", subgroup_sum=None, subgroup_inclusive_sum=None)
# Gives its operand, which the caller promises is the same in every lane.
_declare("T>T", "biuf", "subgroup", subgroup_uniform=None)

# Hardware tiles, which the first operand names: see `matrices.py`. `tile_multiply` adds the product of two others.
_declare("iT>", "if", "subgroup", tile_fill=None)
_declare("iii>", "", "subgroup", tile_multiply=None)
# PTX's `mma.sync` on a total of 16 x 8, with four registers of A and two of B; and one of a lane's sums.
_declare("iuuuuuu>", "", "subgroup", mma=None, mma_bf16=None)
_declare("ii>R", "", "subgroup", mma_element=None)
_declare("iTTTT>", "if", "subgroup", mma_set=None)  # sets all four
# The first ends a batch of the thread's asynchronous copies. The second waits for all but that many of the latest.
_declare(">", "", "subgroup", async_commit=None)
_declare("i>", "", "subgroup", async_wait=None)
# With "warpgroup_mma", `tile_multiply` is asynchronous. The first of these shows it what the thread wrote to shared
# memory. The others enclose a batch of products, and the last also waits for all but that many of the latest batches.
_declare(">", "", "subgroup", async_publish=None, products_begin=None)
_declare("i>", "", "subgroup", products_wait=None)
# `wgmma` on a right tile and a left operand in four registers, as for `mma`; and the setting of one of a lane's sums.
_declare("iiuuuu>", "", "subgroup", wgmma=None)
_declare("ifi>", "", "subgroup", wgmma_set=None)
