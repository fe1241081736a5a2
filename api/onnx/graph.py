"""A model's dataflow graph, in SSA form."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shoal.onnx.operators.registry import Operator
from shoal.onnx.tensors import Data, DType, Tensor


class Port(NamedTuple):
    """What a model declares of an input or output. A size is a number, a name, or None; so is an unknown shape."""

    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = False
    is_optional: bool = False


@dataclass(eq=False)
class Value:
    """An edge of the graph: an input, a constant, or a node's output."""

    name: str
    constant: Tensor | None = None
    producer: Node | None = field(default=None, repr=False)
    is_static: bool = False  # it follows from constants and shapes alone

    @classmethod
    def of(cls, constant: Tensor, name: str = "") -> Value:
        return cls(name, constant, is_static=True)


@dataclass(eq=False)
class Node:
    """One call of an operator. An input or output that is left out is None.

    `fallback` gives the graph to run, for these operands, if there is no operator or that returns `NotImplemented`.
    """

    op_type: str
    name: str
    operator: Operator | None
    inputs: list[Value | None]
    outputs: list[Value | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    fallback: Callable[[Sequence[Data]], Graph] | None = None

    def __post_init__(self) -> None:
        for output in filter(None, self.outputs):
            output.producer = self

    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def reads(self) -> Iterator[Value]:
        """Its inputs, and what its subgraphs capture."""
        yield from filter(None, self.inputs)
        for subgraph in self.subgraphs():
            yield from subgraph.captures


class Graph:
    """Nodes in the order in which they run. It leaves out those that no output needs."""

    def __init__(self, inputs: Sequence[Value | None], nodes: Sequence[Node], outputs: Sequence[Value | None]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.output_ports: list[Port] = []
        # Liveness analysis, backwards.
        live = dict.fromkeys(filter(None, outputs))
        self.steps: list[tuple[Node, list[Value]]] = []  # each with the values that nothing after it reads
        for node in reversed(nodes):
            if any(output in live for output in node.outputs):
                unread = [output for output in node.outputs if output and output not in live]
                last_read = [value for value in dict.fromkeys(node.reads()) if value not in live]
                self.steps.append((node, unread + last_read))
                live |= dict.fromkeys(last_read)
        self.steps.reverse()
        defined = {*inputs, *(output for node in self.nodes for output in node.outputs)}
        self.captures = [value for value in live if value not in defined and value.constant is None]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return [node for node, _ in self.steps]

    def with_nodes(self, nodes: Sequence[Node]) -> Graph:
        graph = Graph(self.inputs, nodes, self.outputs)
        graph.output_ports = self.output_ports
        return graph
