"""The registry of builtins: host functions, known by identity, each with the rule that compiles a call to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from shoal.dsl.diagnostics import ShoalError

_Compile = TypeVar("_Compile", bound=Callable[..., Any])
_KERNEL_CODE = ("shoal.dsl.builtins.", "shoal.stdlib.")
_HOST_ADVICE = {
    **dict.fromkeys(
        ("popcount", "clz", "ctz", "bit_reverse", "mulhi", "byte_permute", "dot4"),
        "to apply it to numbers or arrays, write shoal.elementwise(shoal.{name})(...)",
    ),
    **dict.fromkeys(
        ("group.reduce", "group.inclusive_scan", "group.exclusive_scan", "group_sort"),
        "for a whole array, call shoal.reduce, shoal.inclusive_scan, shoal.exclusive_scan or shoal.sort",
    ),
    "bitcast": "for an array, write a.view(dtype)",
    "matrix": "for the product of arrays, write a @ b",
    "random": "it gives one value for a seed and a counter. For an array of n, write "
    "shoal.transform(shoal.view.iota(n), lambda i: shoal.{name}(seed, i))",
}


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
    """The error for a call on the host. It names the library's function, if the user called one of those."""
    frame = inspect.currentframe()
    while frame and (module := frame.f_globals.get("__name__", "")).startswith(_KERNEL_CODE):
        package, _, namespace = module.rpartition(".")
        if module.startswith("shoal.stdlib."):
            name = f"{namespace}.{frame.f_code.co_name}" if package == "shoal.stdlib" else frame.f_code.co_name
        frame = frame.f_back
    advice = _HOST_ADVICE.get(name) or _HOST_ADVICE.get(name.partition(".")[0]) or "launch one with k[n](...)"
    return ShoalError(f"{name} works only inside a kernel; {advice.format(name=name)}")
