"""The math library, in the kernel language. docs/reference/accuracy.md gives its error bounds and methods.

- The functions: `exponentials`, `logarithms`, `powers`, `trigonometry`, `error_functions`.
- Other forms of some: `fused`, which is shorter where there is a reliable `fma`, and `fast` for `fast_math`.
- What they share: `floats` (bit manipulation), `angles` (range reduction), `formats` and its `tables` of coefficients.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.backends.numerics.elementary import (
    error_functions,
    exponentials,
    fast,
    fused,
    logarithms,
    powers,
    trigonometry,
)
from shoal.dsl.scalars import F32, F64, Scalar
from shoal.dsl.target import Target


def _named(module: object, *names: str) -> dict[str, Callable[..., Any]]:
    return {name: getattr(module, name) for name in names}


_PRECISE = {
    **_named(exponentials, "exp", "exp2", "expm1", "sinh", "cosh", "tanh"),
    **_named(logarithms, "log", "log2", "log10", "log1p", "asinh", "acosh", "atanh"),
    **_named(trigonometry, "sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    **_named(error_functions, "erf", "erfc"),
    **_named(powers, "cbrt", "hypot", "fmod"),
    "pow": powers.power,
}
_FUSED = _named(fused, "exp", "log", "sin", "cos", "tanh", "erfc")
_FAST = {**_named(fast, "exp", "exp2", "log", "log2", "log10", "sin", "cos", "tan", "tanh"), "pow": fast.power}


def implementation(name: str, scalar: Scalar, fast_math: bool, target: Target) -> Callable[..., Any] | None:
    """The kernel-language function for the IR operation `name` on `scalar`, if this library has one."""
    if fast_math and scalar is F32 and name in _FAST:
        return _FAST[name]
    if scalar is F32 and name in _FUSED and target.has("reliable_fma"):
        return _FUSED[name]
    return _PRECISE.get(name) if scalar in (F32, F64) else None
