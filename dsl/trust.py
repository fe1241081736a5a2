"""The marker for trusted code: a package whose `__init__.py` sets `__shoal_trusted__ = True`, and all modules in it.

Trusted code ships with the compiler and is tested with it, so it goes without the protection that a user's code gets:

- Its indices and its `assume`s are not checked at run time. Only the simulator's sanitizer sees a wrong index.
- Its globals never change, so no guard watches them. The numbers in its closures are run-time parameters.
- Its source file is taken to match its code object, and the scope of its annotations is not kept.
- Its lines are hidden from errors (`Span.internal`), which blame the user's line that called it.
- Its constants fold without the errors that Python would raise, and it may recurse without `@recursive`.
- Its kernels promise to read all inputs before they write, so a NumPy array that aliases an `Array` is copied.
- `shoal compare` passes over its kernels.

The marker is private. A user's kernel has the same powers through `shoal.intrinsics` and `checked=False`.
"""

import sys
from types import FunctionType


def is_trusted(function: FunctionType) -> bool:
    """Goes by the function's globals, because `__module__` is rewritten for public names and by `functools.wraps`."""
    return is_trusted_module(function.__globals__.get("__name__"))


def is_trusted_module(name: str | None) -> bool:
    """Whether the module of this name, or a package around it, has the marker."""
    while isinstance(name, str) and name:
        if getattr(sys.modules.get(name), "__dict__", {}).get("__shoal_trusted__"):
            return True
        name = name.rpartition(".")[0]
    return False
