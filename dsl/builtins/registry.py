"""The table of functions that the compiler knows by identity."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from shoal.dsl.diagnostics import ShoalError

_Compile = TypeVar("_Compile", bound=Callable[..., Any])


class Builtin(NamedTuple):
    host: Any
    compile: Callable[..., Any]  # takes the context, then the call's arguments as values
    takes_index: bool  # its second argument indexes its first


BUILTINS: dict[int, Builtin] = {}


def compiles(*hosts: Any, takes_index: bool = False) -> Callable[[_Compile], _Compile]:
    """Registers how calls to these host functions are compiled."""

    def register(compile: _Compile) -> _Compile:
        BUILTINS.update((id(host), Builtin(host, compile, takes_index)) for host in hosts)
        return compile

    return register


def find_builtin(host: Any) -> Builtin | None:
    return BUILTINS.get(id(host))


def outside_kernel(name: str) -> ShoalError:
    return ShoalError(f"{name} works only inside a kernel; launch one with k[n](...)")
