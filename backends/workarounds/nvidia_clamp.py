"""Works round two faults of NVIDIA's assembler (CUDA 13.0, on Hopper), in how it fuses signed minimums and maximums.

- It fuses `max(min(a, b), 0)`, and then takes any test of the result for equality with `a` or `b` from that
  instruction's predicate, which means something else. A zero that it can't see prevents the fusion, for free.
- It fuses `max(max(a, -b), c)`, and drops the negation. An operand that could be one goes through `opaque`.

A compiler also makes minimums and maximums of comparisons, so those are treated alike.
"""

from collections import defaultdict
from collections.abc import Sequence

from shoal.backends.workarounds.opaque_operands import Holder, Suspects, make_operands_opaque
from shoal.dsl.ir.nodes import Access, Atom, Call, Const, Kernel, Op, Statement, Var
from shoal.dsl.ir.walk import reachable
from shoal.dsl.scalars import I32
from shoal.dsl.target import Target

_ZERO = Const(I32, 0)
_EXTREMES = ("min", "max")
_ORDERS = ("lt", "le", "gt", "ge")
_MOVES = ("copy", "cast", "bitcast", "select")
# These give an operand unchanged when the other turns out to be 0 or 1, as it may once a loop is unrolled.
_MAY_MOVE = (*_MOVES, "add", "sub", "mul", "or", "xor", "native_shl", "native_shr")


def avoid_fused_clamps(kernel: Kernel, target: Target) -> Kernel:
    return make_operands_opaque(kernel, _suspects) if target.has("miscompiles_clamps") else kernel


def _suspects(statements: list[Statement], unknown: Sequence[Var]) -> Suspects:
    ops = [statement for statement in statements if type(statement) is Op]
    choices = [op for op in ops if op.name in (*_EXTREMES, *_ORDERS) and op.args[0].type is I32]
    chosen = {result for op in ops if op.name in (*_EXTREMES, "select") for result in op.results}
    negations, selectable = _negations(statements, unknown), _selectable(ops)
    found: dict[Op, set[Atom]] = defaultdict(set)
    for op in choices:
        is_clamp = op.name == "max" or (op.name in _ORDERS and any(arg.mutable or arg in chosen for arg in op.args))
        if is_clamp and _ZERO in op.args:
            found[op].add(_ZERO)
        for arg in op.args:
            if arg in negations and (op.name in _EXTREMES or arg in selectable):
                found[op].add(arg)
    return found


def _may_negate(op: Op) -> bool:
    if op.name == "mul":
        return any(arg.low < 0 or arg.high == arg.low == arg.type.wrap(-1) for arg in op.args)
    return op.name in ("neg", "not") or (op.name == "sub" and type(op.args[1]) is Var)


def _negations(statements: list[Statement], unknown: Sequence[Var]) -> set[Holder]:
    """The variables that a compiler could find to be a negation, also through a store that it forwards to a load."""
    starts: list[Atom] = [*unknown]
    flows: dict[Holder, list[Holder]] = defaultdict(list)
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
    return reachable(starts, flows)


def _selectable(ops: list[Op]) -> set[Holder]:
    """The values that a select or a branch may choose, and their copies."""
    copies: dict[Holder, list[Holder]] = defaultdict(list)
    starts: list[Atom] = []
    for op in ops:
        if op.name == "select" or (op.name == "copy" and op.results[0].mutable):
            starts += op.args
        if op.name in _MOVES[:3] and type(op.args[0]) is Var:
            copies[op.args[0]].append(op.results[0])
            copies[op.results[0]].append(op.args[0])
    return reachable(starts, copies)
