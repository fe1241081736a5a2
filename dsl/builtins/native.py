"""Direct access to the IR's operations, chiefly the hardware's own fast and approximate ones."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins.metaprogramming import type_argument
from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import common_type, convert_number
from shoal.dsl.front.values import NONE, Value, compile_time, is_none
from shoal.dsl.ir.operations import FIXED_TYPES, OPERATIONS
from shoal.dsl.scalars import Scalar

_NATIVE = sorted(name for name in OPERATIONS if name.startswith("native_"))


def operation(name: str, *args: object, to: object = None) -> Any:
    """One hardware instruction, such as "native_exp2", without the language's guarantees of accuracy and edge cases.

    `to` is the result type of "native_to_int". Trusted code may name any pure operation of the IR.
    """
    raise outside_kernel("operation")


@compiles(operation)
def _operation(context: Context, name: Value, *args: Value, to: Value = NONE) -> Value:
    label, is_trusted = compile_time(name, "the operation"), context.frame.file.trusted
    if not is_trusted and label not in _NATIVE:
        raise CompileError(f"{label!r} isn't a native operation", hint=f"they are {', '.join(_NATIVE)}")
    declared = OPERATIONS[label]
    letters, _, result = declared.signature.partition(">")
    if len(args) != len(letters):
        raise CompileError(f"{label} takes {len(letters)} operand{'s' * (len(letters) > 1)}, not {len(args)}")
    result_type = None if is_none(to) else type_argument(to)
    types = dict(FIXED_TYPES)
    if "T" in letters:
        of = types["T"] = common_type(context, [a for a, letter in zip(args, letters, strict=True) if letter == "T"])
        if not is_trusted and (of.kind not in declared.kinds or of.bits < 32):
            kinds = {"f": "floats", "u": "unsigned integers"}.get(declared.kinds, "integers")
            raise CompileError(f"{label} takes {kinds} of 32 or 64 bits, not {of}")
    is_wide_integer = isinstance(result_type, Scalar) and result_type.is_int and result_type.bits >= 32
    if not is_trusted and (not is_wide_integer if result == "R" else result_type):
        raise CompileError("to= is for native_to_int alone, which needs it: an integer type of 32 or 64 bits")
    assert result_type is None or isinstance(result_type, Scalar)
    atoms = [convert_number(context, arg, types[letter]) for arg, letter in zip(args, letters, strict=True)]
    return context.builder.op(label, *atoms, to=result_type)
