"""The order of elements, for kernels: NaN is greater than everything, and -0.0 equals 0.0."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from shoal.dsl.intrinsics import static, type_of
from shoal.dsl.language import bitcast
from shoal.dsl.scalars import Scalar, kind_of
from shoal.dsl.types import ValueType, bf16, f16, f32, is_number_type, public_type, value_type
from shoal.stdlib.core.element_ops import apply
from shoal.stdlib.core.hints import DTypeLike, Number, Readable
from shoal.stdlib.core.operator_traits import Function, Operator


def _kind(of: DTypeLike) -> str:
    return kind_of(value_type(of).dtype)


def size_of(of: DTypeLike) -> int:
    return value_type(of).size


def unsigned_type(of: DTypeLike) -> type:
    return np.dtype(f"u{size_of(of)}").type


def _infinity_bits(of: DTypeLike) -> int:
    return int(np.array(np.inf, f"f{size_of(of)}").view(unsigned_type(of)))


def require_ordered(of: DTypeLike, name: str) -> bool:
    """Raises `TypeError` unless the type is a number, or a tuple of such types."""
    public = public_type(value_type(of))
    if isinstance(public, tuple):
        return all(require_ordered(item, name) for item in public)
    if not is_number_type(value_type(of)):
        raise TypeError(
            f"{name}: values of type {value_type(of)} have no order; "
            "pass a key= that returns a number or a tuple of numbers, or a less="
        )
    return True


def twiddle_float(bits: int) -> int:
    """`twiddle` for the float that has these bits."""
    word: type[int] = type_of(bits)
    sign = 1 << 8 * static(size_of, word) - 1
    magnitude = bits & word(sign - 1)
    twiddled = word(sign) + (word(0) - magnitude if bits >= word(sign) else magnitude)
    return word(2 * sign - 1) if magnitude > word(static(_infinity_bits, word)) else twiddled


def twiddle(value: Number) -> int:
    """Key twiddling, as in CUB: an unsigned integer of the same width that orders as this scalar does."""
    of = type_of(value)
    word: type[int] = static(unsigned_type, of)
    if static(_kind, of) == "f":
        return twiddle_float(bitcast(value, word))
    if static(_kind, of) == "i":
        return word(value) ^ word(1 << 8 * static(size_of, of) - 1)
    return word(value)


def _integer_against_float(integer: int, number: Number) -> tuple[bool, bool]:
    """Whether `integer < number`, and whether `number < integer`. Both are exact, though the conversion rounds."""
    wide = f32(number) if type_of(number) in (f16, bf16) else number
    rounded, whole = type_of(wide)(integer), type_of(integer)(wide)
    bits = 8 * static(size_of, type_of(integer)) - (static(_kind, type_of(integer)) == "i")
    mine, other = twiddle(rounded), twiddle(wide)
    is_below = mine < other or (mine == other and (integer < whole or wide >= 2.0**bits))
    return is_below, other < mine or (mine == other and whole < integer)


def _complex_key(z: complex) -> tuple[int, float, float]:
    """NumPy's order for sorting: by the real part and then the imaginary, with all that have a NaN last."""
    return 2 * np.isnan(z.real) + np.isnan(z.imag), z.real, z.imag


def has_complex(element: ValueType) -> bool:
    """Whether its order needs `is_less`, because some part has no `twiddle`."""
    return not isinstance(element, Scalar) and (element.kind == "complex" or any(map(has_complex, element.items)))


def is_less(a: Any, b: Any) -> Any:
    """The natural order of two scalars, of any types, or of two tuples."""
    if isinstance(a, tuple):
        if len(a) == 1:
            return is_less(a[0], b[0])
        return is_less(a[0], b[0]) | ((not is_less(b[0], a[0])) & is_less(a[1:], b[1:]))
    if isinstance(a, complex) or isinstance(b, complex):
        return is_less(_complex_key(a), _complex_key(b))
    first, second = static(_kind, type_of(a)), static(_kind, type_of(b))
    if first == "f" and second == "f":
        wider = type_of(a + b)
        return twiddle(wider(a)) < twiddle(wider(b))
    if second == "f" and first != "b":
        return _integer_against_float(a, b)[0]
    if first == "f" and second != "b":
        return _integer_against_float(b, a)[1]
    if first == "f" or second == "f":
        return is_less(a, type_of(a)(b)) if first == "f" else is_less(type_of(b)(a), b)
    return a < b


def key_of(element: object, key: Function | None) -> object:
    return element if key is None else apply(key, element)


def is_before(a: object, b: object, less: Operator | None, descending: bool) -> bool:
    """Whether key `a` has to come before key `b`."""
    first, second = (b, a) if descending else (a, b)
    return is_less(first, second) if less is None else bool(less(first, second))


class Ordering(Protocol):
    """In kernel code: a strict weak order."""

    def precedes(self, a: Any, b: Any) -> bool: ...


@dataclass(frozen=True, slots=True)
class Order:
    """The order that a call's `key`, `less` and `descending` ask for."""

    key: Function | None = None
    less: Operator | None = None
    descending: bool = False

    def precedes(self, a: Any, b: Any) -> bool:
        return is_before(key_of(a, self.key), key_of(b, self.key), self.less, self.descending)


@dataclass(frozen=True, slots=True)
class IndirectOrder:
    """Orders indices as `order` does the keys that they point to."""

    keys: Readable[object]
    order: Order

    def precedes(self, a: Any, b: Any) -> bool:
        return self.order.precedes(self.keys[a], self.keys[b])
