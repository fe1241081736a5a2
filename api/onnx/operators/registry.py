"""The table of operators. Each is a function with ONNX's inputs as its parameters, and its attributes as keywords:

    @operator("Squeeze", runs_on_host=True)
    def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:

An input's annotation says how it arrives. One that earlier opsets had as an attribute, as `axes` was, needs no second
version. A keyword `outputs` gets the number of the node's outputs, and `**attributes` any that aren't named. Several
results are returned as a tuple.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, TypeAlias, TypeVar

from shoal.onnx.tensors import Data, Tensor

NEWEST_OPSET = 29  # a later version of an operator may mean something else

Operand: TypeAlias = Annotated[Tensor, "as a Tensor, but a host scalar stays one, to be a kernel's parameter"]
Known: TypeAlias = Annotated[Tensor, "on the host, after a read-back if need be"]
Ints: TypeAlias = Annotated[list[int], "as a list on the host, after a read-back if need be"]
Metadata: TypeAlias = Annotated[Tensor, "wherever it is, as only its shape and type are read"]
Anywhere: TypeAlias = Annotated[Tensor, "wherever it is"]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Role(enum.Enum):
    """How an operator takes an input, by the name in its annotation."""

    TENSOR = "Tensor"  # on the device, unless the node is folded
    OPERAND = "Operand"
    KNOWN = "Known"
    INTS = "Ints"
    METADATA = "Metadata"
    ANYWHERE = "Anywhere"  # and so are sequences and optionals

    @property
    def is_data(self) -> bool:
        return self is Role.TENSOR or self is Role.OPERAND


class Subgraph(Protocol):
    def __call__(self, *inputs: Data) -> list[Data]: ...

    def empty_stack(self, output: int) -> Tensor:
        """What stacking that output over no iterations gives."""


@dataclass(frozen=True)
class Operator:
    """One version of an operator. The fields from `since` on are the options of `operator`."""

    function: Callable[..., Any]
    roles: tuple[Role, ...]  # the last serves any further inputs
    parameters: frozenset[str]
    since: int
    runs_on_host: bool
    widens: bool
    takes_narrow: bool

    def role(self, position: int) -> Role:
        return self.roles[min(position, len(self.roles) - 1)]

    def takes(self, attribute: str) -> bool:
        return attribute in self.parameters or "attributes" in self.parameters


OPERATORS: dict[str, list[Operator]] = {}


def operator(
    *op_types: str, since: int = 1, runs_on_host: bool = False, widens: bool = False, takes_narrow: bool = False
) -> Callable[[_Function], _Function]:
    """Registers an operator, for the versions from `since` on. The domain `shoal` has the fused ones.

    With `runs_on_host` it also works on NumPy's arrays, and so can be folded. With `widens` it gets 16-bit floats as
    `f32`, and its float results are rounded to the type of its first input. See `narrow_types` for `takes_narrow`.
    """

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters
        names = [p.annotation.removesuffix(" | None") for p in parameters.values() if p.kind < p.KEYWORD_ONLY]
        roles = tuple(next((role for role in Role if role.value == name), Role.ANYWHERE) for name in names)
        for op_type in op_types:
            entry = Operator(function, roles, frozenset(parameters), since, runs_on_host, widens, takes_narrow)
            OPERATORS.setdefault(op_type, []).append(entry)
        return function

    return register


def find_operator(op_type: str, version: int = NEWEST_OPSET) -> Operator | None:
    suitable = [entry for entry in OPERATORS.get(op_type, ()) if entry.since <= version <= NEWEST_OPSET]
    return max(suitable, key=lambda entry: entry.since, default=None)


def chosen(name: str, value: str, *choices: str) -> str:
    """The value of an attribute that has to be one of these."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
