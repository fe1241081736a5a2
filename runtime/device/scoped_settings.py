"""Settings that last as long as a `with` block, in the thread or task that runs it.

A task, or any other copy of a context, inherits the scopes that were open when it was made, and may outlive them. So a
context variable holds the scopes rather than their values, and a scope that has ended counts for nothing in any copy.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Scope(Generic[_Value]):
    """Adds a value to those of a context variable, until `end`."""

    __slots__ = ("_variable", "value")

    def __init__(self, variable: ContextVar[tuple[Scope[_Value], ...]], value: _Value) -> None:
        self._variable = variable
        self.value: _Value | None = value  # None once the scope has ended
        variable.set((*variable.get(), self))

    def end(self) -> None:
        """This may be called from any context, as it is when a suspended generator is closed."""
        self.value = None
        self._variable.set(tuple([scope for scope in self._variable.get() if scope.value is not None]))


def open_values(variable: ContextVar[tuple[Scope[_Value], ...]]) -> list[_Value]:
    """The values of the scopes that haven't ended, outermost first."""
    return [value for scope in variable.get() if (value := scope.value) is not None]
