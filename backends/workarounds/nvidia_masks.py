"""Works round a fault of NVIDIA's assembler (CUDA 13.0): it folds the unsigned `(~0 if p else 0) < 0` as if signed.

The optimiser before it folds that rightly, so the fault needs a zero that only the assembler finds: an intrinsic's
result, such as `mulhi(0, x)`, or the counter of a loop that it unrolls. Where a value that could be such a mask is
tested for being below one that could be such a zero, the mask is made `opaque`.
"""

from collections import defaultdict
from collections.abc import Sequence

from shoal.backends.workarounds.opaque_operands import Holder, Suspects, make_operands_opaque
from shoal.dsl.ir.nodes import Access, Call, Const, For, Kernel, Op, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import reachable
from shoal.dsl.scalars import BOOL, U32
from shoal.dsl.target import Target

_MASK_SIDE = {"lt": 0, "ge": 0, "gt": 1, "le": 1}  # which operand is `a`, in `a < b` and in its negation
# These reach the optimiser as intrinsics or as inline assembly, which it may leave unfolded.
_INTRINSICS = frozenset({"mulhi", "byte_permute", "dot4", "popcount", "clz", "ctz", "native_to_int"})
_INTRINSICS |= {name for name in OPERATIONS if "half" in name or name.startswith("pack_")}


def avoid_folded_masks(kernel: Kernel, target: Target) -> Kernel:
    return make_operands_opaque(kernel, _suspects) if target.has("miscompiles_masks") else kernel


def _suspects(statements: list[Statement], unknown: Sequence[Var]) -> Suspects:
    ops = [each for each in statements if type(each) is Op and each.results]
    tests = {}
    for op in ops:
        if (side := _MASK_SIDE.get(op.name)) is not None and op.args[0].type is U32:
            mask, bound = op.args[side], op.args[1 - side]
            if mask.high == U32.highest and bound.low == 0:
                tests[op] = mask, bound
    if not tests:
        return {}
    unknown = [*unknown, *(result for each in statements if type(each) is Call for result in each.results)]
    choices = [op.results[0] for op in ops if _makes_choice(op)]
    intrinsics = [op.results[0] for op in ops if op.name in _INTRINSICS]
    counters = [each.counter for each in statements if type(each) is For]
    flows = _flows(statements)
    masks, zeros = reachable([*unknown, *choices], flows), reachable([*unknown, *intrinsics, *counters], flows)
    return {op: {mask} for op, (mask, bound) in tests.items() if mask in masks and bound in zeros}


def _makes_choice(op: Op) -> bool:
    """Whether it gives an integer for a boolean, or a constant that a select or a branch may choose."""
    (result,) = op.results
    if op.name == "select" or result.mutable:
        return result.type.is_int and any(type(arg) is Const for arg in op.args)
    return result.type.is_int and any(arg.type is BOOL for arg in op.args)


def _flows(statements: list[Statement]) -> dict[Holder, list[Holder]]:
    """What is computed from each number, also through a local array."""
    flows: dict[Holder, list[Holder]] = defaultdict(list)
    for statement in statements:
        if type(statement) is Access and statement.memory.space == "local":
            flows[statement.memory] += statement.results
            for arg in statement.args:
                flows[arg].append(statement.memory)
        elif type(statement) is Op and statement.name != "opaque":
            for arg in statement.args:
                if arg.type is not BOOL:
                    flows[arg] += statement.results
    return flows
