"""The state of one compilation, and the dispatch from syntax to the functions that evaluate it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from shoal.dsl.diagnostics import CompileError, Span
from shoal.dsl.front.guards import ArrayUse, GuardSet, Static
from shoal.dsl.front.source import SourceFile
from shoal.dsl.front.syntax import Scope, refusal
from shoal.dsl.front.values import Method, Value
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Atom, Axis, Op, Var
from shoal.dsl.scalars import Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import ValueType

if TYPE_CHECKING:
    from shoal.dsl.front.jumps import Label

MAX_OPERATIONS = 400_000
MAX_UNROLL = 4096
MAX_NESTING = 48
MAX_CALL_DEPTH = 40

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_HANDLERS: dict[type[ast.AST], Callable[[Context, Any], Value]] = {}


def evaluates(*kinds: type[ast.AST]) -> Callable[[_Handler], _Handler]:
    """Registers the function that evaluates these kinds of expression or statement."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


@dataclass(eq=False)
class Inference:
    """The types of a call's variables that start as Python numbers. The body is evaluated until they settle."""

    types: dict[Hashable, ValueType | None] = field(default_factory=dict)  # None for one that starts typed
    is_guessing: bool = False
    is_final: bool = False
    widened: bool = False
    forgave: bool = False


class Step(NamedTuple):
    """How a run-time Python number is computed: `function` of the operands, as `type` or as a wider one.

    `kind` is "choice" if it gives one of them, "modular" if the low bits of the result depend only on theirs, "test" if
    it gives a boolean, and otherwise "arithmetic".
    """

    type: Scalar
    operands: tuple[Value, ...]
    function: Callable[..., Atom]
    kind: str
    deciding: Sequence[Value] = ()  # what has to be weak for the result to be, if that isn't up to the operands


@dataclass(eq=False)
class WeakNumbers:
    """What `weak` records about a kernel's run-time Python numbers, for `widening`."""

    is_tracked: bool = True
    steps: dict[Op, Step] = field(default_factory=dict)
    conversions: set[Op] = field(default_factory=set)  # the casts of computed ones to 64 bits
    widened: set[tuple[Var, Scalar]] = field(default_factory=set)  # parameters that are passed in 64 bits as well
    misfits: dict[Var, CompileError] = field(default_factory=dict)  # stand-ins for those that 32 bits can't hold


@dataclass(eq=False)
class Frame:
    """One inlined call."""

    name: str
    file: SourceFile
    scope: Scope
    function: Static  # has the globals and the closure
    parent: Frame | None  # where this was defined, if that is inside the kernel
    caller: Span | None
    inference: Inference
    returns: Label
    variables: dict[str, Value] = field(default_factory=dict)
    declared: dict[str, ValueType] = field(default_factory=dict)
    loops: list[tuple[Label, Label]] = field(default_factory=list)  # where `break` and `continue` go
    depth: int = 0  # of run-time conditions and loops
    is_reachable: bool = True
    result_type: ValueType | None = None
    assignment: ast.Assign | ast.AnnAssign | None = None  # the latest, which names the arrays that it allocates


class LaunchShapeError(ValueError):
    """The launch has other axes than the kernel asks about."""


class Context:
    def __init__(self, guards: GuardSet, target: Target, group_shape: Sequence[int], checked: bool) -> None:
        self.guards = guards
        self.target = target
        self.checked = checked
        self.axes: list[Axis] = []
        self.group_size = 1
        for size in group_shape:
            self.group_size *= size
        self.subgroup_size = target.subgroup_size if self.group_size % target.subgroup_size == 0 else 1
        self.builder = Builder(self.group_size)
        self.weak = WeakNumbers()
        self.frames: list[Frame] = []
        self.is_cooperative = False
        self.uses_subgroups = False
        self.nesting = 0
        self._idle_steps = 0
        self.active: list[object] = []  # the calls under way, to find recursion
        self.loaded_through: dict[Var, ArrayUse | None] = {}
        self.type_variables: dict[object, Value] = {}  # bound by parameters annotated `Array[T]`
        self.subgroup_ids: set[Var] = set()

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
                raise refusal(node)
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

    def pass_over(self) -> None:
        """Counts a step that leaves nothing in the kernel, but takes time: calling a lambda, or skipping an item."""
        self._idle_steps += 1
        if self._idle_steps > MAX_OPERATIONS:
            self.count_operations(MAX_OPERATIONS + 1)

    def forgives(self) -> bool:
        """Whether a clash of types may come from a variable's guessed type. If so, it is checked again later."""
        guessing = [f.inference for f in self.frames if f.inference.is_guessing and not f.inference.is_final]
        for inference in guessing:
            inference.forgave = True
        return bool(guessing)

    def call(self, callee: Value, *args: Value, **named: Value) -> Value:
        from shoal.dsl.front.calls import call

        return call(self, callee, list(args), named)

    def look(self, function: Value, receiver: Value, *args: Value) -> Value:
        """Calls a property or `__getitem__`, which may not change its struct."""
        from shoal.dsl.front.methods import call_method

        return call_method(self, Method(function, receiver), list(args), {}, None)
