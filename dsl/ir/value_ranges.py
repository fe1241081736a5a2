"""Interval and known-bits analysis: an integer result's range and trailing zeros, from those of its operands."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from shoal.dsl.ir.nodes import Atom, Var

ValueRange: TypeAlias = tuple[int, int, int]  # lowest, highest, trailing zero bits; as if nothing wrapped
_UNBOUNDED = (-(1 << 200), 1 << 200)


def _product(a: Atom, b: Atom) -> ValueRange:
    corners = a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high
    return min(corners), max(corners), a.zeros + b.zeros


def _bitwise_and(a: Atom, b: Atom) -> ValueRange:
    ceilings = [side.high for side in (a, b) if side.low >= 0]
    low, high = (0, min(ceilings)) if ceilings else _UNBOUNDED
    return low, high, max(a.zeros, b.zeros)


def _bitwise_or(a: Atom, b: Atom) -> ValueRange:
    low, high = (0, (1 << max(a.high, b.high).bit_length()) - 1) if a.low >= 0 and b.low >= 0 else _UNBOUNDED
    return low, high, min(a.zeros, b.zeros)


def _shifted_left(a: Atom, count: Atom) -> ValueRange:
    if count.high >= a.type.bits:
        return *_UNBOUNDED, a.zeros
    return (
        min(a.low << count.low, a.low << count.high),
        max(a.high << count.low, a.high << count.high),
        a.zeros + count.low,
    )


def _shifted_right(a: Atom, count: Atom) -> ValueRange:
    least, most = min(count.low, 64), min(count.high, 64)
    return min(a.low >> least, a.low >> most), max(a.high >> least, a.high >> most), max(0, a.zeros - most)


def _quotient(a: Atom, b: Atom) -> ValueRange:
    if b.low > 0:
        return min(a.low // b.low, a.low // b.high), max(a.high // b.low, a.high // b.high), 0
    return (0, a.high, 0) if a.low >= 0 and b.low >= 0 else (*_UNBOUNDED, 0)


def _remainder(a: Atom, b: Atom) -> ValueRange:
    return (0, max(0, b.high - 1), min(a.zeros, b.zeros)) if b.low >= 0 else (*_UNBOUNDED, 0)


def _bit_count(a: Atom) -> ValueRange:
    return 0, a.type.bits, 0


def _converted(a: Atom) -> ValueRange:
    return (*_UNBOUNDED, 0) if a.type.is_float else (a.low, a.high, a.zeros)


def join(atoms: Sequence[Atom]) -> ValueRange:
    """The range of a value that is one of these."""
    return min(atom.low for atom in atoms), max(atom.high for atom in atoms), min(atom.zeros for atom in atoms)


RULES: dict[str, Callable[..., ValueRange]] = {
    "add": lambda a, b: (a.low + b.low, a.high + b.high, min(a.zeros, b.zeros)),
    "sub": lambda a, b: (a.low - b.high, a.high - b.low, min(a.zeros, b.zeros)),
    "neg": lambda a: (-a.high, -a.low, a.zeros),
    "min": lambda a, b: (min(a.low, b.low), min(a.high, b.high), min(a.zeros, b.zeros)),
    "max": lambda a, b: (max(a.low, b.low), max(a.high, b.high), min(a.zeros, b.zeros)),
    "select": lambda _, a, b: join((a, b)),
    **{f"half_{name}": lambda *_: (0, 0xFFFF, 0) for name in ("add", "sub", "mul", "fma")},
    "mul": _product,
    "and": _bitwise_and,
    **dict.fromkeys(("or", "xor"), _bitwise_or),
    **dict.fromkeys(("shl", "native_shl"), _shifted_left),
    **dict.fromkeys(("shr", "native_shr"), _shifted_right),
    **dict.fromkeys(("floordiv", "native_div"), _quotient),
    **dict.fromkeys(("mod", "native_rem"), _remainder),
    **dict.fromkeys(("popcount", "clz", "ctz"), _bit_count),
    **dict.fromkeys(("copy", "cast", "bitcast", "subgroup_uniform"), _converted),
}


def apply(var: Var, known: ValueRange) -> None:
    """Records the range. A range that passes the type's own means that the value may wrap, so it says nothing."""
    low, high, zeros = known
    var.zeros = min(zeros, var.type.bits)
    if var.type.lowest <= low and high <= var.type.highest:
        var.low, var.high = low, high
