"""Runs many expressions in one kernel, and judges the results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import shoal
from shoal.selftest.cases import Case
from shoal.selftest.checks import WrongResultError
from shoal.selftest.edges import BOOL, DType, Values, bits_of, name_of


def kernel_from(text: str, **options: Any) -> shoal.Kernel:
    names = {name: getattr(shoal, name) for name in (*shoal.__all__, "struct")}
    return shoal.kernel(**options)(shoal.from_source(text, {**names, "math": math, "np": np}))


def _stored(dtype: DType) -> DType:
    """Narrow integers are widened first, since a narrow store would hide a result that wasn't wrapped."""
    return np.dtype("i4") if dtype.kind in "iu" and dtype.itemsize < 4 else dtype


def evaluate(
    expressions: Sequence[str], dtypes: Sequence[DType], operands: Sequence[Values], fast_math: bool = False
) -> list[Values]:
    """Each expression, of `a`, `b` and `c`, for each element of the operands."""
    lines = ["def expressions(first, second, third, words, longs):", "i = global_id()"]
    lines.append("a, b, c = first[i], second[i], third[i]")
    count, places = len(operands[0]), []
    rows = {"words": 0, "longs": 0}
    for expression, dtype in zip(expressions, dtypes, strict=True):
        array = "longs" if dtype.itemsize == 8 else "words"
        value = f"bitcast({expression}, u{8 * dtype.itemsize})" if dtype.kind == "f" else expression
        lines.append(f"{array}[i + {rows[array] * count}] = {value}")
        places.append((array, rows[array]))
        rows[array] += 1
    out = {name: np.zeros((rows[name] + 1, count), of) for name, of in (("words", "u4"), ("longs", "u8"))}
    compiled = kernel_from("\n    ".join(lines), checked=False, fast_math=fast_math)
    compiled[count](*operands, *(array.reshape(-1) for array in out.values()))
    return [_decoded(out[array][row], dtype) for (array, row), dtype in zip(places, dtypes, strict=True)]


def _decoded(raw: Values, dtype: DType) -> Values:
    if dtype == BOOL:
        return raw
    return raw.astype("u2").view(dtype) if dtype == np.float16 else raw.view(_stored(dtype))


def _is_denormal(values: Values) -> Values:
    if values.dtype.kind != "f" or values.dtype == np.float16:
        return np.zeros(values.shape, bool)
    return np.asarray((values != 0) & (np.abs(values) < np.finfo(values.dtype).tiny))


def _is_signalling(values: Values) -> Values:
    return np.asarray(np.isnan(values) & (bits_of(values) >> np.finfo(values.dtype).nmant - 1 & 1 == 0))


def _ordinal(values: Values) -> Values:
    size = (bits_of(values) & np.iinfo(bits_of(values).dtype).max >> 1).astype(np.int64)
    return np.where(np.signbit(values), -size, size)


def _agrees(case: Case, got: Values, expected: Values) -> Values:
    if expected.dtype.kind != "f":
        return np.asarray(got == expected)
    if case.is_bitwise:
        return np.asarray(bits_of(got) == bits_of(expected))
    finite = np.isfinite(got) & np.isfinite(expected)
    close = np.where(finite, np.abs(_ordinal(got) - _ordinal(expected)) <= case.ulps, got == expected)
    if case.keeps_zero_sign:
        close &= np.signbit(got) == np.signbit(expected)
    return np.where(np.isnan(expected), np.isnan(got), close)


def fault(case: Case, got: Values, operands: Sequence[Values], flushes: bool = True) -> str | None:
    """A description of the wrong results, or None. Where denormals may be flushed, they aren't judged."""
    with np.errstate(all="ignore"):
        expected = case.expected(*operands)
        right = _agrees(case, got, expected)
        if flushes and not case.is_bitwise:
            involved = [*operands[: case.arity], expected]
            involved += [case.midway(*operands[: case.arity])] if case.midway else []
            right |= np.any([_is_denormal(values) for values in involved], axis=0)
        if case.name in ("pow", "hypot") and expected.dtype.kind == "f":
            right |= _is_signalling(operands[0]) | _is_signalling(operands[1])  # C libraries differ on these
    wrong = np.flatnonzero(~right)
    if not len(wrong):
        return None
    examples = [
        f"    {[values[k].item() for values in operands[: case.arity]]} gave {got[k]}, not {expected[k]}"
        for k in wrong[:: -(-len(wrong) // 4)]
    ]
    heading = f"{case.template.format(*'abc')} on {name_of(operands[0].dtype)}: {len(wrong)} of {len(right)} wrong"
    return "\n".join([heading, *examples])


def check(cases: Sequence[Case], operands: Sequence[Values], fast_math: bool = False) -> None:
    dtypes = [case.expected(*(values[:1] for values in operands)).dtype for case in cases]
    results = evaluate([case.template.format(*"abc") for case in cases], dtypes, operands, fast_math)
    faults = [fault(case, got, operands) for case, got in zip(cases, results, strict=True)]
    if any(faults):
        raise WrongResultError("\n".join(filter(None, faults)))
