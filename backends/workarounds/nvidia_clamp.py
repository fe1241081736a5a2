"""Works round two faults of NVIDIA's assembler (CUDA 13.0, on Hopper), in how it fuses signed minimums and maximums.

- It fuses `max(min(a, b), 0)`, and then takes any test of the result for equality with `a` or `b` from that
  instruction's predicate, which means something else. A zero that it can't see prevents the fusion, for free.
- It fuses `max(max(a, -b), c)`, and drops the negation. An operand that could be one goes through `opaque`.

A compiler also makes minimums and maximums of comparisons, so those are treated alike.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Access, Atom, Call, Const, Function, Kernel, Memory, Op, Statement, Var
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import I32
from shoal.dsl.target import Target

_ZERO = Const(I32, 0)
_EXTREMES = ("min", "max")
_ORDERS = ("lt", "le", "gt", "ge")
_MOVES = ("copy", "cast", "bitcast", "select")
# These give an operand unchanged when the other turns out to be 0 or 1, as it may once a loop is unrolled.
_MAY_MOVE = (*_MOVES, "add", "sub", "mul", "or", "xor", "native_shl", "native_shr")


def avoid_fused_clamps(kernel: Kernel, target: Target) -> Kernel:
    if not target.has("miscompiles_clamps") or not (suspects := _suspects(kernel.body, ())):
        return kernel
    return _OpaqueClampOperands(suspects).kernel(kernel)


def _suspects(body: list[Statement], unknown: Sequence[Var]) -> dict[Statement, set[Atom]]:
    """The operands to make opaque in each statement. The `unknown` variables may hold anything, such as a negation."""
    statements = list(walk(body))
    ops = [statement for statement in statements if type(statement) is Op]
    choices = [op for op in ops if op.name in (*_EXTREMES, *_ORDERS) and op.args[0].type is I32]
    chosen = {result for op in ops if op.name in (*_EXTREMES, "select") for result in op.results}
    negations, selectable = _negations(statements, unknown), _selectable(ops)
    found: dict[Statement, set[Atom]] = defaultdict(set)
    for op in choices:
        is_clamp = op.name == "max" or (op.name in _ORDERS and any(arg.mutable or arg in chosen for arg in op.args))
        if is_clamp and _ZERO in op.args:
            found[op].add(_ZERO)
        for arg in op.args:
            if arg in negations and (op.name in _EXTREMES or arg in selectable):
                found[op].add(arg)
    calls = [statement for statement in statements if type(statement) is Call]
    return {**found, **{call: set() for call in calls if _protected(call.function) is not call.function}}


def _reached(starts: Iterable[Atom], edges: dict[Atom | Memory, list[Atom | Memory]]) -> set[Atom | Memory]:
    pending: list[Atom | Memory] = list(starts)
    reached = set(pending)
    while pending:
        new = set(edges.get(pending.pop(), ())) - reached
        reached |= new
        pending += new
    return reached


def _may_negate(op: Op) -> bool:
    if op.name == "mul":
        return any(arg.low < 0 or arg.high == arg.low == arg.type.wrap(-1) for arg in op.args)
    return op.name in ("neg", "not") or (op.name == "sub" and type(op.args[1]) is Var)


def _negations(statements: list[Statement], unknown: Sequence[Var]) -> set[Atom | Memory]:
    """The variables that a compiler could find to be a negation, also through a store that it forwards to a load."""
    starts: list[Atom] = [*unknown]
    flows: dict[Atom | Memory, list[Atom | Memory]] = defaultdict(list)
    for statement in statements:
        if type(statement) is Call:
            starts += statement.results
        elif type(statement) is Access:
            flows[statement.memory] += statement.results
            for arg in statement.args:
                flows[arg].append(statement.memory)
        elif type(statement) is Op and statement.name in (*_MAY_MOVE, "neg", "not"):
            (result,) = statement.results
            if result.type.is_int:
                starts += [result] * _may_negate(statement)
                for arg in statement.args:
                    flows[arg].append(result)
    return _reached(starts, flows)


def _selectable(ops: list[Op]) -> set[Atom | Memory]:
    """The values that a select or a branch may choose, and their copies."""
    copies: dict[Atom | Memory, list[Atom | Memory]] = defaultdict(list)
    starts: list[Atom] = []
    for op in ops:
        if op.name == "select" or (op.name == "copy" and op.results[0].mutable):
            starts += op.args
        if op.name in _MOVES[:3] and type(op.args[0]) is Var:
            copies[op.args[0]].append(op.results[0])
            copies[op.results[0]].append(op.args[0])
    return _reached(starts, copies)


@functools.lru_cache(512)
def _protected(function: Function) -> Function:
    suspects = _suspects(function.body, function.params)
    return _OpaqueClampOperands(suspects).function(function) if suspects else function


class _OpaqueClampOperands(Rewriter):
    def __init__(self, suspects: dict[Statement, set[Atom]]) -> None:
        super().__init__()
        self._suspects = suspects

    def op(self, op: Op) -> None:
        if op not in self._suspects:
            return super().op(op)
        opaque = {arg: self.builder.op("opaque", self.atom(arg)) for arg in op.args if arg in self._suspects[op]}
        self.rebuild(op, [opaque.get(arg) or self.atom(arg) for arg in op.args])

    def call(self, call: Call) -> None:
        super().call(replace(call, function=_protected(call.function)))
