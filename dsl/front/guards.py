"""Guards: the facts about host objects that a compilation relies on, and that each launch checks again.

A guard is an access path and a predicate, as in TorchDynamo. Arguments, globals, closure variables and whatever is
reached from them are treated alike. `runtime/jit/guard_codegen.py` turns a `GuardSet` into Python.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shoal.dsl.arguments import ArrayType, StoredArray
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.access_paths import AccessPath, Derived, Fixed
from shoal.dsl.front.reachability import is_users_module
from shoal.dsl.ir.nodes import Memory, Var
from shoal.dsl.scalars import Scalar

_COMPARED_BY_VALUE = (tuple, list, float, complex, np.generic, int, str, bytes, range, frozenset, np.dtype)


class Predicate(Enum):
    """What a guard asks of the object at its path."""

    IS = auto()
    IS_NOT = auto()
    EQUALS = auto()
    SAME_CONSTANT = auto()  # see `same_constant`
    TYPE_IS = auto()
    INSTANCE_OF = auto()
    HAS_LENGTH = auto()
    LACKS_KEY = auto()
    ASSUMED = auto()  # as `IS`, but only a process that loads the compilation from disk checks it


class Guard(NamedTuple):
    path: AccessPath
    predicate: Predicate
    operand: object


class Static:
    """A Python object known at compile time.

    `path` leads to it at each launch, and is None if it can never change. Reading `value` guards on the value, so the
    compiled code applies to exactly this object. `unguarded` is for questions that its type answers.

    `origin` is equal wherever the same variable or attribute is read, in any compilation: it is the key in `History`.

    `role` says which of the numbers reached from it are run-time parameters, and not compile-time constants:

    ============  ==================  ====================
    role          Python's numbers    typed values
    ============  ==================  ====================
    "argument"    all                 all
    "member"      once seen to vary   all
    "setting"     none                all
    "capture"     once seen to vary   once seen to vary
    "constant"    none                none
    ============  ==================  ====================
    """

    __slots__ = ("_pending", "origin", "path", "role", "unguarded")

    def __init__(
        self, value: Any, path: AccessPath | None = None, origin: Hashable = None, role: str = "constant"
    ) -> None:
        self.unguarded = value
        self.path = path
        self.origin = origin
        self.role = role
        self._pending: GuardSet | None = None  # the set that so far guards only its type

    @property
    def value(self) -> Any:
        if self._pending:
            self._pending.guard_value(self)
        return self.unguarded

    @property
    def is_guarded(self) -> bool:
        return self._pending is None

    @property
    def reference(self) -> AccessPath:
        """A path to the object, even if it can never change."""
        return self.path or Fixed(self.unguarded)

    def __repr__(self) -> str:
        return f"Static({self.unguarded!r})"


def same_constant(a: Any, b: Any) -> bool:
    """Equality as a kernel would see it: the types agree, and floats have the same bits."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same_constant, a, b))
    if isinstance(a, float | complex | np.generic):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    return isinstance(a, _COMPARED_BY_VALUE) and bool(a == b)


@dataclass
class History:
    """The captured numbers that earlier compilations of a kernel saw, and those that have since changed."""

    values: dict[Hashable, object] = field(default_factory=dict)
    changed: set[Hashable] = field(default_factory=set)

    def has_changed(self, origin: Hashable, value: object) -> bool:
        if not same_constant(self.values.setdefault(origin, value), value):
            self.changed.add(origin)
        return origin in self.changed


class ParameterSource(NamedTuple):
    path: AccessPath
    label: str  # what errors call it


@dataclass(eq=False)
class ArrayUse:
    """An array that the kernel reaches. A launch must find one of the same `array_type` at `path`."""

    path: AccessPath
    name: str
    array_type: ArrayType
    is_numpy: bool
    given: Any  # the array itself, until `GuardSet.release`
    storage: object  # stands for its buffer, until then too
    written: bool = False


class RestagedError(Exception):
    """A NumPy array overlaps one seen earlier, so compilation has to start again knowing both."""

    def __init__(self, arrays: list[NDArray[Any]]) -> None:
        self.arrays = arrays


# Lays NumPy arrays out in buffers, without copying anything yet.
Stage: TypeAlias = Callable[[Sequence[NDArray[Any]]], Sequence[StoredArray]]


class GuardSet:
    """The record of all that one compilation read from the host."""

    def __init__(self, history: History | None, stage: Stage | None, host_arrays: Sequence[NDArray[Any]] = ()) -> None:
        self.history = history  # None keeps every capture compile-time
        self.steps: list[AccessPath | Guard] = []  # reads and guards in order, as each may rely on those before it
        self.known: dict[Hashable, Any] = {}  # what has been read, so that nothing is read twice
        self.arrays: list[ArrayUse] = []
        self.buffers: dict[Memory, list[ArrayUse]] = {}  # a launch's arrays must share buffers in just this way
        self.sources: dict[Var, ParameterSource] = {}
        self._params: dict[tuple[AccessPath, Scalar], Var] = {}
        self._stage = stage
        self._host_arrays = list(host_arrays)

    def read(self, path: AccessPath) -> AccessPath:
        """Makes a launch follow the path once, at this point, and keep the object for later steps."""
        self.steps.append(path)
        return path

    def require(self, path: AccessPath, predicate: Predicate, operand: object) -> None:
        self.steps.append(Guard(path, predicate, operand))

    def assume(self, path: AccessPath, value: object) -> None:
        """Records what is taken never to change, though it may be different in another process."""
        self.require(path, Predicate.ASSUMED, value)

    def guard_type(self, static: Static) -> Static:
        """Guards on the object's type alone, until its `value` is read."""
        self.require(static.reference, Predicate.TYPE_IS, type(static.unguarded))
        static._pending = self
        return static

    def guard_value(self, static: Static) -> Static:
        static._pending = None
        by_value = isinstance(static.unguarded, _COMPARED_BY_VALUE)
        self.require(static.reference, Predicate.SAME_CONSTANT if by_value else Predicate.IS, static.unguarded)
        return static

    def derive(self, function: Callable[..., object], *args: Static) -> Static:
        """`function` of compile-time values. If they may change, it is worked out again at each launch."""
        result = evaluate(function, *[arg.unguarded for arg in args])
        if not any(arg._pending for arg in args):
            if any(is_users_object(arg.unguarded) for arg in args):
                self.assume(Derived(function, tuple(Fixed(arg.unguarded) for arg in args)), result)
            return Static(result)
        paths = tuple(Fixed(arg.unguarded) if arg.is_guarded else arg.reference for arg in args)
        return self.guard_type(Static(result, self.read(Derived(function, paths))))

    def param(self, scalar: Scalar, path: AccessPath | None, name: str) -> Var:
        """The kernel parameter that carries the number at the path."""
        assert path, "what can never change is compiled as a constant"
        if (path, scalar) not in self._params:
            var = self._params[path, scalar] = Var(scalar, name)
            self.sources[var] = ParameterSource(path, name)
        return self._params[path, scalar]

    def array(self, path: AccessPath, name: str, given: StoredArray | NDArray[Any]) -> tuple[ArrayUse, Memory]:
        """Registers an array. Those that share a buffer share its `Memory`."""
        is_numpy = isinstance(given, np.ndarray)
        self.require(path, Predicate.INSTANCE_OF, np.ndarray if is_numpy else StoredArray)
        stored = self._staged(given) if isinstance(given, np.ndarray) else given
        use = ArrayUse(path, name, stored._array_type, is_numpy, given, stored._storage)
        self.arrays.append(use)
        shared = (memory for memory, uses in self.buffers.items() if uses[0].storage is use.storage)
        memory = next(shared, None) or Memory("buffer", name)
        self.buffers.setdefault(memory, []).append(use)
        return use, memory

    def release(self) -> None:
        """Drops the host objects that were read, which a cached kernel would keep alive through its `Static`s."""
        for use in self.arrays:
            use.given = use.storage = None
        self.steps, self.known, self._host_arrays, self._stage = [], {}, [], None

    def _staged(self, array: NDArray[Any]) -> StoredArray:
        """Lays out all the NumPy arrays seen so far again, with this one, which must not disturb them."""
        if self._stage is None:
            raise CompileError("this function can't reach arrays")
        if not any(array is known for known in self._host_arrays):
            self._host_arrays.append(array)
        staged = dict(zip(map(id, self._host_arrays), self._stage(self._host_arrays), strict=True))
        for use in self.arrays:
            if use.is_numpy:
                if use.array_type is not staged[id(use.given)]._array_type:
                    raise RestagedError(self._host_arrays)
                use.storage = staged[id(use.given)]._storage
        storages = [{id(use.storage) for use in uses} for uses in self.buffers.values()]
        if any(len(shared) > 1 for shared in storages) or len(set().union(*storages)) < len(storages):
            raise RestagedError(self._host_arrays)
        return staged[id(array)]


def is_users_object(value: object) -> bool:
    """Whether a user's code defines it, or its type, or one of its items."""
    if isinstance(value, tuple | list) and any(map(is_users_object, value)):
        return True
    if isinstance(value, ModuleType):
        return is_users_module(value.__name__)
    return is_users_module((value if isinstance(value, type | FunctionType) else type(value)).__module__)


def evaluate(function: Callable[..., object], *args: object) -> Any:
    """Runs host code at compile time. Its error becomes a `CompileError`, which shows the kernel's line."""
    try:
        return function(*args)
    except CompileError:
        raise
    except Exception as error:  # it may be the user's code, which can raise anything
        is_missing = isinstance(error, AttributeError) and str(error)
        raise CompileError(is_missing or f"at compile time, this raised {type(error).__name__}: {error}") from None
