"""What a compilation read from the host, kept as Python source that reads and checks it all again at each launch.

Arguments, globals, closure variables and whatever is reached from them are treated alike. Each read is a line that
binds a slot, and each fact that the compiled code relies on is a line that gives up if it no longer holds.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shoal.dsl.arguments import ArrayType
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.ir.nodes import Memory, Var
from shoal.dsl.scalars import Scalar


class Static:
    """A Python object known at compile time.

    `slot` names it in the guard, unless it can never change. Reading `value` makes the compiled code depend on exactly
    this object; `unguarded` is for questions that its type answers.

    `role` says how the numbers reached from it are compiled. Under "argument" all are run-time, and under "constant"
    none. Under "capture" each is compile-time until it is seen to change. Under "member" and "setting" typed ones are
    run-time, and Python's are as under "capture" and "constant".
    """

    __slots__ = ("_unpinned", "origin", "path", "role", "unguarded")

    def __init__(self, value: Any, slot: str = "", origin: Hashable = None, role: str = "constant") -> None:
        self.unguarded = value
        self.path = slot
        self.origin = origin  # the same wherever the same variable or attribute is read
        self.role = role
        self._unpinned: GuardSet | None = None

    @property
    def value(self) -> Any:
        if self._unpinned:
            self._unpinned.pin(self)
        return self.unguarded

    @property
    def is_guarded(self) -> bool:
        return self._unpinned is None

    def __repr__(self) -> str:
        return f"Static({self.unguarded!r})"


def same_constant(a: Any, b: Any) -> bool:
    """Whether no kernel could tell them apart."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same_constant, a, b))
    if isinstance(a, float | np.generic):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    return isinstance(a, int | str | bytes | range | frozenset | np.dtype) and bool(a == b)


@dataclass
class History:
    """The captured numbers that earlier compilations of a kernel saw, and those that have since changed."""

    values: dict[Hashable, Any] = field(default_factory=dict)
    changed: set[Hashable] = field(default_factory=set)

    def has_changed(self, origin: Hashable, value: Any) -> bool:
        if not same_constant(self.values.setdefault(origin, value), value):
            self.changed.add(origin)
        return origin in self.changed


@dataclass(eq=False)
class ArrayUse:
    """An array that the kernel reaches. `described` is the array itself, or what a NumPy array is staged as."""

    path: str
    name: str
    given: Any
    described: Any
    written: bool = False


class RestagedError(Exception):
    """A NumPy array overlaps one seen earlier, so compilation has to start again knowing both."""

    def __init__(self, arrays: list[Any]) -> None:
        self.arrays = arrays


Stage = Callable[[Sequence[Any]], Sequence[Any]]


class GuardSet:
    def __init__(self, history: History | None, stage: Stage | None, host_arrays: Sequence[Any] = ()) -> None:
        self.history = history  # None keeps every capture compile-time
        self.stage = stage  # lays out NumPy arrays together, without copying anything yet
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.known: dict[Hashable, Any] = {}  # what has been read, so that nothing is read twice
        self.arrays: list[ArrayUse] = []
        self.buffers: dict[Memory, list[ArrayUse]] = {}
        self.sources: dict[Var, tuple[str, str]] = {}  # each parameter's expression, and what to call it in errors
        self._params: dict[tuple[str, Scalar], Var] = {}
        self._host_arrays = list(host_arrays)

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def reference(self, static: Static) -> str:
        return static.path or self.constant(static.unguarded)

    def bind(self, expression: str) -> str:
        slot = f"v{len(self.lines)}"
        self.lines.append(f"{slot} = {expression}")
        return slot

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")

    def unpinned(self, static: Static) -> Static:
        """Holds the object to its type, until its `value` is read."""
        self.require(f"type({static.path}) is {self.constant(type(static.unguarded))}")
        static._unpinned = self
        return static

    def pin(self, static: Static) -> Static:
        static._unpinned = None
        expected = self.constant(static.unguarded)
        self.require(f"{static.path} is {expected} or {self.constant(same_constant)}({static.path}, {expected})")
        return static

    def derive(self, function: Callable[..., Any], *args: Static) -> Static:
        """`function` of compile-time values. If they may change, it is worked out again at each launch."""
        for arg in args:
            if arg._unpinned:
                break
        else:
            return Static(_attempt(function, args))
        call = ", ".join(arg.path if not arg.is_guarded else self.constant(arg.unguarded) for arg in args)
        result = _attempt(function, args)
        return self.unpinned(Static(result, self.bind(f"{self.constant(function)}({call})")))

    def param(self, scalar: Scalar, expression: str, name: str, label: str = "") -> Var:
        """The kernel parameter that carries the value of `expression`."""
        if (expression, scalar) not in self._params:
            var = self._params[expression, scalar] = Var(scalar, name)
            self.sources[var] = expression, label or name
        return self._params[expression, scalar]

    def array(self, slot: str, name: str, given: Any) -> tuple[ArrayUse, ArrayType, Memory]:
        """Registers an array. Those that share a buffer share its `Memory`."""
        use = ArrayUse(slot, name, given, self._staged(given) if isinstance(given, np.ndarray) else given)
        self.arrays.append(use)
        storage = use.described._storage
        shared = (memory for memory, users in self.buffers.items() if users[0].described._storage is storage)
        memory = next(shared, None) or Memory("buffer", name)
        self.buffers.setdefault(memory, []).append(use)
        return use, use.described._array_type, memory

    def _staged(self, array: Any) -> Any:
        if self.stage is None:
            raise CompileError("this function can't reach arrays")
        if not any(array is known for known in self._host_arrays):
            self._host_arrays.append(array)
        staged = dict(zip(map(id, self._host_arrays), self.stage(self._host_arrays), strict=True))
        earlier = [use for use in self.arrays if isinstance(use.given, np.ndarray)]
        if any(use.described._array_type is not staged[id(use.given)]._array_type for use in earlier):
            raise RestagedError(self._host_arrays)
        for use in earlier:
            use.described = staged[id(use.given)]
        if any(len({id(use.described._storage) for use in users}) > 1 for users in self.buffers.values()) or (
            len({id(users[0].described._storage) for users in self.buffers.values()}) < len(self.buffers)
        ):
            raise RestagedError(self._host_arrays)
        return staged[id(array)]


def _attempt(function: Callable[..., Any], args: Sequence[Static]) -> Any:
    try:
        return function(*[arg.unguarded for arg in args])
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"at compile time, this raised {type(error).__name__}: {error}") from None
