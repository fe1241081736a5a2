"""The IR's nodes.

Every value is a scalar: tuples, vectors and structs end at the front end, which also inlines helpers. A statement's
operands are variables or constants, never expressions. Variables belong to the whole kernel or function and have no
declarations; the emitters work out where to put them. Passes build new statements and never change old ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.diagnostics import NOWHERE, Span
from shoal.dsl.ir.placements import Placement
from shoal.dsl.scalars import BOOL, Scalar


class Var:
    """A variable, equal only to itself.

    One statement defines it, unless it is `mutable`: then any number of `copy` operations do. For an integer, `low`
    and `high` bound the value and its lowest `zeros` bits are zero. `name` is a hint, empty for a temporary.
    `weak`, here and in a constant, is the front end's mark on a Python number, and means nothing after it.
    """

    __slots__ = ("high", "low", "mutable", "name", "type", "weak", "zeros")

    def __init__(self, type: Scalar, name: str = "", mutable: bool = False) -> None:
        self.type = type
        self.name = name
        self.mutable = mutable
        self.low = type.lowest
        self.high = type.highest
        self.zeros = 0
        self.weak: Any = None

    def __repr__(self) -> str:
        return f"%{self.name or hex(id(self))}:{self.type}"


class Const:
    """A constant: a Python bool or int, or for a float type a NumPy scalar, which keeps a NaN's bits."""

    __slots__ = ("_key", "high", "low", "type", "value", "weak", "zeros")
    mutable = False

    def __init__(self, type: Scalar, value: Any) -> None:
        self.type = type
        self.weak: Any = None
        self.value: Any
        if type.is_float:
            with np.errstate(over="ignore"):
                self.value = type.dtype.type(value)
            self.low, self.high, self.zeros = 0, 1, 0
            self._key = (type, self.value.tobytes())
        else:
            number = self.value = bool(value) if type is BOOL else type.wrap(int(value))
            self.low = self.high = int(number)
            self.zeros = (number & -number).bit_length() - 1 if number else type.bits
            self._key = (type, number)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.value}:{self.type}"


Atom: TypeAlias = Var | Const
TRUE, FALSE = Const(BOOL, True), Const(BOOL, False)


@dataclass(eq=False, slots=True)
class Memory:
    """A "buffer", which is bytes, or a "shared" or "local" array of `length` elements of one scalar type."""

    space: str
    name: str
    element: Scalar | None = None  # a buffer has one only after lowering for typed bindings
    length: int = 0
    width: int = 1  # the scalars in each vector of a typed binding, or of a shared array that moves only whole ones
    has_private_vectors: bool = False  # of a buffer: no two threads store to one vector of the widest stores
    arrays: tuple[Placement, ...] = field(default=(), repr=False)


@dataclass(eq=False, slots=True)
class Op:
    """An operation declared in `operations.py`."""

    name: str
    results: tuple[Var, ...]
    args: tuple[Atom, ...]
    span: Span = NOWHERE


@dataclass(eq=False, slots=True)
class Access:
    """A "load", a "store" or one of `ATOMICS`.

    In a buffer the address is `index * stride + offset` bytes, reckoned without overflow and aligned for the access;
    elsewhere it is element or vector `index`, an `i32` too. A load with several results, or a store with several
    arguments, is one wide access to consecutive elements of a buffer, or to one vector. Where a value is wider than
    `element`, a load extends and a store truncates. Under a false `guard` memory is left alone and results are zero.
    """

    kind: str
    results: tuple[Var, ...]
    args: tuple[Atom, ...]
    memory: Memory
    element: Scalar
    index: Atom
    stride: int = 0
    offset: int = 0
    guard: Atom = TRUE
    order: str = "relaxed"
    uniform: bool = False  # a load from shared memory, between barriers, that is the same for the whole group
    span: Span = NOWHERE
    form: str = ""  # of a load or store that serves tensor cores: see `matrices.py`


# Each gives the old value, but for "atomic_store". "atomic_cas" takes the expected value and the new one.
ATOMICS = frozenset(
    f"atomic_{name}" for name in ("load", "store", "add", "min", "max", "and", "or", "xor", "exchange", "cas")
)
ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")


@dataclass(frozen=True, slots=True)
class Site:
    """A message that a kernel can send to the host.

    `kind` is "print" or the error to raise: "bounds", "assert", "value", "device" or "unsupported". `template` is for
    `str.format`, with one automatically numbered field for each value.
    """

    kind: str
    template: str


@dataclass(eq=False, slots=True)
class Report:
    """Sends `args` to the host unless `ok`, and carries on."""

    ok: Atom
    site: Site
    args: tuple[Atom, ...]
    span: Span = NOWHERE


@dataclass(eq=False, slots=True)
class Call:
    function: Function
    results: tuple[Var, ...]
    args: tuple[Atom, ...]
    span: Span = NOWHERE


@dataclass(eq=False, slots=True)
class If:
    condition: Atom
    then: list[Statement]
    otherwise: list[Statement]
    span: Span = NOWHERE


@dataclass(eq=False, slots=True)
class Loop:
    """Repeats until a `Break`."""

    body: list[Statement]
    span: Span = NOWHERE


@dataclass(eq=False, slots=True)
class For:
    """Counts from `start` up to but excluding `stop`, in ones. The body changes none of the three."""

    counter: Var
    start: Atom
    stop: Atom
    body: list[Statement]
    span: Span = NOWHERE


@dataclass(eq=False, slots=True)
class Break:
    """Leaves the innermost `Loop` or `For`."""

    span: Span = NOWHERE


@dataclass(eq=False, slots=True)
class Breakpoint:
    """Stops the simulator. `variables` maps each Python name to a function from the values of `args` to its own."""

    args: tuple[Atom, ...]
    variables: dict[str, Any]
    span: Span = NOWHERE


Statement: TypeAlias = Op | Access | Report | Call | If | Loop | For | Break | Breakpoint


@dataclass(eq=False, slots=True)
class Function:
    """A pure function of scalars. Lowering makes these, for polyfills too long to inline."""

    name: str
    params: tuple[Var, ...]
    results: tuple[Atom, ...]
    body: list[Statement]


@dataclass(eq=False, slots=True)
class Axis:
    """One axis of a launch. All four variables are `i32`, and the last two are also among the kernel's parameters."""

    group_size: int
    thread: Var  # `global_id`
    group: Var  # `group_id`
    size: Var  # `global_size`
    first_group: Var  # where this dispatch starts, when a launch takes several


@dataclass(eq=False, slots=True)
class Kernel:
    """A whole program.

    Until `lower.grid` has run, each axis's `thread` and `group` are defined on entry; after it, by statements.
    Parameters arrive as one block of bytes: see `walk.param_offsets`.
    """

    name: str
    params: tuple[Var, ...]
    buffers: tuple[Memory, ...]
    axes: tuple[Axis, ...]
    body: list[Statement]
    cooperative: bool = False  # it needs whole groups of the size that `axes` gives
    subgroup_size: int = 1
    fast_math: bool = False
    span: Span = NOWHERE

    @property
    def group_size(self) -> int:
        return math.prod(axis.group_size for axis in self.axes)
