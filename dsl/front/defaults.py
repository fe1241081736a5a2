"""The types that `float`, `int` and lone Python numbers mean in the function that is being compiled.

A kernel's options set them for all of the user's code. Trusted code means 32 bits, whoever calls it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from shoal.dsl.scalars import BOOL, F32, I32, Scalar
from shoal.dsl.types import ValueType, complex_type, find_type


class DefaultTypes(NamedTuple):
    real: Scalar = F32
    integer: Scalar = I32

    def of_number(self, number: object) -> Scalar:
        return BOOL if isinstance(number, bool) else self.integer if isinstance(number, int) else self.real

    def find_type(self, name: object) -> ValueType | None:
        """The type that a cast or an annotation names, if any."""
        return find_type(name, {bool: BOOL, int: self.integer, float: self.real, complex: complex_type(self.real)})


NARROW = DefaultTypes()
_current = ContextVar("shoal_default_types", default=NARROW)


def default_types() -> DefaultTypes:
    return _current.get()


@contextmanager
def using_defaults(defaults: DefaultTypes) -> Iterator[None]:
    token = _current.set(defaults)
    try:
        yield
    finally:
        _current.reset(token)
