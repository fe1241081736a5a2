"""The state of one compilation, and the dispatch from syntax to the functions that evaluate it."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar

from shoal.dsl.diagnostics import CompileError, Span
from shoal.dsl.front.defaults import NARROW
from shoal.dsl.front.guards import ArrayUse, GuardSet, Static
from shoal.dsl.front.source import SourceFile
from shoal.dsl.front.syntax import LocalNames, unsupported_syntax
from shoal.dsl.front.values import Method, Value
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Atom, Axis, Memory, Op, Statement, Var
from shoal.dsl.scalars import Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import ValueType

if TYPE_CHECKING:
    from shoal.dsl.front.jumps import Label

MAX_OPERATIONS = 400_000
MAX_UNROLL = 4096
MAX_NESTING = 48
MAX_CALL_DEPTH = 40

# A "choice" gives one of its operands. The low bits of a "modular" result depend only on theirs. A "test" gives a bool.
StepKind: TypeAlias = Literal["choice", "modular", "test", "arithmetic"]

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_HANDLERS: dict[type[ast.AST], Callable[[Context, Any], Value]] = {}


def evaluates(*kinds: type[ast.AST]) -> Callable[[_Handler], _Handler]:
    """Registers the function that evaluates these kinds of expression or statement."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


@dataclass(eq=False)
class TypeInference:
    """Fixed-point inference for the variables of one call that start as Python numbers.

    After `total = 0`, the type `i32` is provisional. An assignment may widen it, and then the body is evaluated again.
    """

    types: dict[Hashable, ValueType | None] = field(default_factory=dict)  # None if it starts typed
    has_provisional: bool = False
    is_final: bool = False  # the fixed point is reached, so type errors are real
    widened: bool = False  # in this pass
    deferred_error: bool = False  # in this pass


class WeakStep(NamedTuple):
    """One operation on weak numbers: `function` of the operands, which can be replayed at `type` or at a wider type."""

    type: Scalar
    operands: tuple[Value, ...]
    function: Callable[..., Atom]
    kind: StepKind
    governing: Sequence[Value] = ()  # the values that must all be weak for the result to be; by default, the operands


@dataclass(eq=False)
class WeakNumbers:
    """What `weak` records about a kernel's run-time Python numbers, for `widening`."""

    is_tracked: bool = True
    steps: dict[Op, WeakStep] = field(default_factory=dict)
    conversions: set[Op] = field(default_factory=set)  # casts of computed numbers to 64 bits
    widened: set[tuple[Var, Scalar]] = field(default_factory=set)  # parameters that are passed in 64 bits as well
    overflows: dict[Var, CompileError] = field(default_factory=dict)  # placeholders for those that overflow 32 bits


@dataclass(eq=False)
class Frame:
    """The local state of one inlined call."""

    name: str
    file: SourceFile
    scope: LocalNames
    function: Static  # has the globals and the closure
    parent: Frame | None  # the enclosing frame, for a function defined inside the kernel
    caller: Span | None
    inference: TypeInference
    returns: Label
    variables: dict[str, Value] = field(default_factory=dict)
    declared: dict[str, ValueType] = field(default_factory=dict)
    loops: list[tuple[Label, Label]] = field(default_factory=list)  # where `break` and `continue` go
    depth: int = 0  # the number of run-time conditions and loops around the present statement
    is_reachable: bool = True
    result_type: ValueType | None = None
    assignment: ast.Assign | ast.AnnAssign | None = None  # the latest one, whose target names any new array


class LaunchShapeError(ValueError):
    """The kernel asks for an axis that the launch doesn't have."""


class Context:
    """One compilation: the IR so far, the guards, and the stack of inlined calls."""

    def __init__(self, guards: GuardSet, target: Target, group_shape: Sequence[int], checked: bool) -> None:
        self.guards = guards
        self.target = target
        self.checked = checked
        self.defaults = NARROW  # for the user's code
        self.axes: list[Axis] = []
        self.group_size = math.prod(group_shape)
        self.subgroup_size = target.subgroup_size if self.group_size % target.subgroup_size == 0 else 1
        self.builder = Builder(self.group_size)
        self.prologue: list[Statement] = []  # comes before all that `builder` writes
        self.weak = WeakNumbers()
        self.frames: list[Frame] = []
        self.is_cooperative = False
        self.uses_subgroups = False
        self.nesting = 0
        self._idle_steps = 0
        self.call_stack: list[object] = []  # identifies the calls under way, to detect recursion
        self.loaded_through: dict[Var, ArrayUse | None] = {}  # each load's array, for uniformity analysis
        self.type_variables: dict[object, Value] = {}  # bound by parameters annotated `Array[T]`
        self.subgroup_ids: set[Var] = set()
        self.scratch: dict[tuple[str, Scalar, int], Memory] = {}  # shared arrays that many calls use in turn

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def checks_indices(self) -> bool:
        return self.checked and not self.frames[-1].file.trusted

    def span(self, node: ast.AST) -> Span:
        frame = self.frames[-1]
        return frame.file.span(node, frame.name, frame.caller)

    def evaluate(self, node: ast.AST) -> Value:
        try:
            handler = _HANDLERS.get(type(node))
            if handler is None:
                raise unsupported_syntax(node)
            return handler(self, node)
        except CompileError as error:
            error._span = error._span or self.span(node)
            raise

    def run(self, statements: Sequence[ast.stmt]) -> None:
        frame, builder = self.frames[-1], self.builder
        for statement in statements:
            if not frame.is_reachable:
                return
            builder.span = self.span(statement)
            self.count_operations(1)
            self.evaluate(statement)

    def count_operations(self, work: int) -> None:
        self.builder.count += work
        if self.builder.count > MAX_OPERATIONS:
            raise CompileError(
                f"the kernel passes the limit of {MAX_OPERATIONS:,} operations once helpers and unroll are expanded",
                self.builder.span,
                "use range instead of unroll for the outer loops",
            )

    def count_idle_step(self) -> None:
        """Counts work that emits no IR, such as calling a lambda or skipping an item, so that compilation ends."""
        self._idle_steps += 1
        if self._idle_steps > MAX_OPERATIONS:
            self.count_operations(MAX_OPERATIONS + 1)

    def defer_type_error(self) -> bool:
        """Puts off a type error that a provisional type may have caused until the next pass. False if it is real."""
        provisional = [f.inference for f in self.frames if f.inference.has_provisional and not f.inference.is_final]
        for inference in provisional:
            inference.deferred_error = True
        return bool(provisional)

    def call(self, callee: Value, *args: Value, **named: Value) -> Value:
        from shoal.dsl.front.calls import call

        return call(self, callee, list(args), named)

    def call_accessor(self, function: Value, receiver: Value, *args: Value) -> Value:
        """Calls a struct's property or `__getitem__`, which may not change the struct."""
        from shoal.dsl.front.methods import call_method

        return call_method(self, Method(function, receiver), list(args), {}, None)
