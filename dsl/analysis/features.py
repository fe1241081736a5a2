"""The optional features that a kernel needs."""

from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.ir.nodes import ORDERS, Access, Const, Kernel, Op, Statement
from shoal.dsl.ir.walk import defined, operands, walk
from shoal.dsl.scalars import F64
from shoal.dsl.target import Target

_WAYS_OUT = {
    "f64": "convert arrays with astype(f32) and NumPy scalars with float(...), and cast 64-bit integers before /",
    "atomic_i64": "use a 32-bit array, as from astype(i32)",
    "atomic_order": "keep a flag and its data in one relaxed word, or split the kernel in two",
    "atomic_seq_cst": 'use order="acq_rel"',
}


def _needs(statement: Statement) -> list[str]:
    needs = ["f64" for atom in (*defined(statement), *operands(statement)) if atom.type is F64]
    order = "relaxed"
    if isinstance(statement, Access) and statement.kind.startswith("atomic"):
        order = statement.order
        needs += ["atomic_i64"] * (statement.element.bits == 64)
    elif isinstance(statement, Op) and statement.name == "fence" and isinstance(statement.args[0], Const):
        order = ORDERS[statement.args[0].value]
    return needs + ["atomic_order"] * (order != "relaxed") + ["atomic_seq_cst"] * (order == "seq_cst")


def require_features(kernel: Kernel, target: Target) -> None:
    if _WAYS_OUT.keys() <= target.features:
        return
    for statement in walk(kernel.body):
        results = statement.results if type(statement) is Op else ()
        if results and results[0].type is not F64 and all(arg.type is not F64 for arg in operands(statement)[:1]):
            continue  # the common case, kept quick
        for feature in _needs(statement):
            if not target.has(feature):
                raise UnsupportedError(
                    f'{kernel.name} needs the feature "{feature}", which this device lacks: {_WAYS_OUT[feature]}\n'
                    + statement.span.blamed().show()
                )
