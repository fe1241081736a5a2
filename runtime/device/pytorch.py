"""What PyTorch needs to be told beyond DLPack. It is never imported here: a program that uses it has done that."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

DYNAMO = "torch._dynamo"  # the module behind `torch.compile`, which `import torch` doesn't load

_untraced: dict[Callable[..., Any], Callable[..., Any]] = {}


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as a graph break, which `torch.compile` runs as plain Python with all that it calls."""
    if function not in _untraced:
        if not hasattr(sys.modules.get(DYNAMO), "disable"):  # another thread is still importing it
            return function
        _untraced[function] = sys.modules["torch"].compiler.disable(function)
    return _untraced[function]


def graph_break(function: _Function) -> _Function:
    """Makes a function `untraced` from the time that a program starts to use `torch.compile`."""

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        return (untraced(function) if DYNAMO in sys.modules else function)(*args, **named)

    return cast(_Function, call)


def is_torch_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def mark_modified(tensor: Any) -> None:
    """Moves the tensor's version, as an in-place operation does, so that autograd won't trust a saved copy."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)
