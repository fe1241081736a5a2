"""Turns a model's protobuf into a `Graph`: it checks each node, inlines functions, and folds constants."""

from __future__ import annotations

import functools
import graphlib
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper
from onnx.defs import OpSchema

from shoal.dsl.diagnostics import UnsupportedError
from shoal.onnx.files import read_sparse_tensor, read_tensor
from shoal.onnx.fusion import fuse
from shoal.onnx.graph import Graph, Node, Port, Value
from shoal.onnx.interpreter import apply_operator
from shoal.onnx.narrow_types import is_narrow
from shoal.onnx.operators import find_operator
from shoal.onnx.operators.registry import Role
from shoal.onnx.tensors import DTYPES, Data, Tensor

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_CONTRIB_DOMAIN = "com.microsoft"  # onnxruntime's, for which the onnx package has no schemas
_RANDOM_FUNCTIONS = ("Bernoulli",)  # whose bodies need operators that aren't here
_EXPANSIONS_KEPT = 16  # of one node's function, each for other types and shapes


@dataclass(frozen=True)
class _Scope:
    """What names mean in one graph, or in one call of a function."""

    opsets: Mapping[str, int]
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # the call's
    callers: tuple[str, ...] = ()

    def value(self, name: str, reader: str) -> Value | None:
        if name and name not in self.values:
            raise ValueError(f"the model is damaged: nothing makes the value {name!r}, which {reader} needs")
        return self.values.get(name)


def import_model(model: ModelProto, path: Path | None, overridden: Collection[str] = ()) -> Graph:
    """The graph's inputs are those without an initializer, and those whose initializers are `overridden`."""
    importer = _Importer(model.functions, path)
    graph = importer.graph(model.graph, _Scope(_opsets(model)), overridden)
    importer.require_supported()
    return graph


def port_of(declared: TypeProto) -> Port:
    if declared.HasField("optional_type"):
        return port_of(declared.optional_type.elem_type)._replace(is_optional=True)
    if declared.HasField("sequence_type"):
        return port_of(declared.sequence_type.elem_type)._replace(is_sequence=True)
    tensor = declared.tensor_type
    sizes = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in tensor.shape.dim
    )
    return Port(DTYPES.get(tensor.elem_type), tuple(sizes) if tensor.HasField("shape") else None)


class _Importer:
    """Builds graphs from protobufs. It notes what is unsupported and goes on, so that one error can name it all."""

    def __init__(self, functions: Sequence[FunctionProto] = (), path: Path | None = None) -> None:
        self._functions = {(function.domain, function.name, function.overload): function for function in functions}
        self._path = path
        self._unsupported: set[str] = set()

    def require_supported(self) -> None:
        if self._unsupported:
            raise UnsupportedError(f"the model has what Shoal doesn't support: {', '.join(sorted(self._unsupported))}")

    def graph(self, proto: GraphProto, outer: _Scope, overridden: Collection[str] = ()) -> Graph:
        scope = replace(outer, values=outer.values.new_child())
        constants = {t.name: read_tensor(t, self._path) for t in proto.initializer if t.name not in overridden}
        constants |= {t.values.name: read_sparse_tensor(t, self._path) for t in proto.sparse_initializer}
        inputs = [Value(given.name) for given in proto.input if given.name not in constants]
        scope.values.update({value.name: value for value in inputs})
        scope.values.update({name: Value.of(tensor, name) for name, tensor in constants.items()})
        for port in (*proto.input, *proto.output):
            self._check_type(port.type)
        nodes = self._nodes(proto.node, scope)
        graph = Graph(inputs, nodes, [scope.value(output.name, "an output") for output in proto.output])
        graph.output_ports = [port_of(output.type) for output in proto.output]
        return graph if self._unsupported else fuse(graph)

    def function(self, proto: FunctionProto, call: NodeProto, opsets: Mapping[str, int]) -> Graph:
        inputs = [Value(name) if name else None for name in call.input]
        nodes, outputs = self._inline(proto, call, inputs, _Scope(opsets))
        self.require_supported()
        return fuse(Graph(inputs, nodes, [value if name else None for name, value in zip(call.output, outputs)]))  # noqa: B905

    def _inline(
        self, proto: FunctionProto, call: NodeProto, inputs: Sequence[Value | None], caller: _Scope
    ) -> tuple[list[Node], list[Value | None]]:
        name = f"{proto.domain}.{proto.name}:{proto.overload}"
        if name in caller.callers:
            raise ValueError(f"the model is damaged: its function {proto.name!r} calls itself")
        values = dict.fromkeys(proto.input) | dict(zip(proto.input, inputs, strict=False))
        attributes = {attribute.name: attribute for attribute in (*proto.attribute_proto, *call.attribute)}
        scope = _Scope({**caller.opsets, **_opsets(proto)}, ChainMap(values), attributes, (*caller.callers, name))
        return self._nodes(proto.node, scope), [scope.values.get(output) for output in proto.output]

    def _nodes(self, protos: Sequence[NodeProto], scope: _Scope) -> list[Node]:
        nodes: list[Node] = []
        for proto in _in_order(protos):
            call = _with_references_bound(proto, scope.attributes)
            inputs = [scope.value(name, f"a {call.op_type} node") for name in call.input]
            if function := self._functions.get((call.domain, call.op_type, call.overload)):
                body, outputs = self._inline(function, call, inputs, scope)
                nodes += body
            else:
                nodes.append(node := self._node(call, inputs, scope))
                outputs = node.inputs if node.op_type == "Identity" else _folded(node)
            scope.values.update({name: value for name, value in zip(call.output, outputs, strict=False) if name})
        return nodes

    def _node(self, call: NodeProto, inputs: list[Value | None], scope: _Scope) -> Node:
        domain = _domain(call.domain)
        op_type = f"{domain}.{call.op_type}" if domain else call.op_type
        schema = _schema(call.op_type, domain, scope.opsets)
        if schema:
            _check_signature(call, schema)
        attributes = {attribute.name: self._attribute(attribute, scope) for attribute in call.attribute}
        version = schema.since_version if schema else scope.opsets.get(domain, 0)
        operator = find_operator(op_type, version) if schema or domain == _CONTRIB_DOMAIN else None
        node = Node(op_type, call.name, operator, inputs, [Value(n) if n else None for n in call.output], attributes)
        if schema and _function_opsets(schema) and op_type not in _RANDOM_FUNCTIONS:
            node.fallback = _SchemaFunction(schema, call, scope.opsets)
        if operator and (unknown := [name for name in attributes if not operator.takes(name)]):
            node.operator = None
            op_type += f" with {min(unknown)}"
        elif schema and not operator and find_operator(op_type):
            op_type += f" of opset {scope.opsets[domain]}"
        if not (node.operator or node.fallback):
            self._unsupported.add(str(op_type))  # protobuf gives bytes for what isn't UTF-8
        for constant in [value.constant for value in filter(None, node.inputs) if value.constant is not None]:
            if constant.dtype not in DTYPES.values():
                self._check_element_type(helper.np_dtype_to_tensor_dtype(constant.dtype))
            elif operator and not operator.takes_narrow and is_narrow(constant.dtype):
                self._unsupported.add(f"{op_type} on tensors of {constant.dtype}")
        return node

    def _attribute(self, proto: AttributeProto, scope: _Scope) -> object:
        value: Any = helper.get_attribute_value(proto)
        match proto.type:
            case AttributeProto.GRAPH:
                return self.graph(value, scope)
            case AttributeProto.TENSOR:
                return read_tensor(value, self._path)
            case AttributeProto.SPARSE_TENSOR:
                return read_sparse_tensor(value, self._path)
            case AttributeProto.STRING:
                return value.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [item.decode(errors="replace") for item in value]
            case AttributeProto.INT if proto.name == "to" and value == TensorProto.UNDEFINED:
                raise ValueError("the model is damaged: it has a cast to no type")
            case AttributeProto.INT if proto.name in _TYPE_ATTRIBUTES:
                self._check_element_type(value)
        return value

    def _check_type(self, declared: TypeProto) -> None:
        match kind := declared.WhichOneof("value"):
            case "tensor_type":
                self._check_element_type(declared.tensor_type.elem_type)
            case "sequence_type" | "optional_type":
                self._check_type(getattr(declared, kind).elem_type)
            case str():
                self._unsupported.add(f"values of {kind}")

    def _check_element_type(self, code: int) -> None:
        if code and code not in DTYPES:
            is_named = code in TensorProto.DataType.values()
            self._unsupported.add(f"tensors of {TensorProto.DataType.Name(code) if is_named else f'type {code}'}")


class _SchemaFunction:
    """The body that ONNX defines an operator by. It can depend on the operands' types, so it is made when it runs."""

    def __init__(self, schema: OpSchema, call: NodeProto, opsets: Mapping[str, int]) -> None:
        self._schema, self._opsets = schema, opsets
        self._call = NodeProto.FromString(call.SerializeToString())  # a copy, which keeps no model alive
        self._body = functools.lru_cache(_EXPANSIONS_KEPT)(self._expand)

    def __call__(self, operands: Sequence[Data]) -> Graph:
        return self._body(tuple(_type_of(operand).SerializeToString() for operand in operands))

    def _expand(self, types: tuple[bytes, ...]) -> Graph:
        schema: Any = self._schema  # its stubs leave these methods out
        versions = _function_opsets(schema)
        version = max((v for v in versions if v <= self._opsets[schema.domain]), default=min(versions))
        if version in schema.function_opset_versions:
            body = schema.get_function_with_opset_version(version)
        else:
            body = schema.get_context_dependent_function_with_opset_version(
                version, self._call.SerializeToString(), types
            )
        if not body:
            raise UnsupportedError(f"{schema.name} isn't supported with these attributes, types and shapes")
        function = FunctionProto.FromString(body)
        function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.type)
        return _Importer().function(function, self._call, self._opsets)


def _function_opsets(schema: Any) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def _type_of(data: Data) -> TypeProto:
    if isinstance(data, list):
        return helper.make_sequence_type_proto(_type_of(data[0] if data else None))
    if data is None:
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(data.dtype), data.shape)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(opset.domain): opset.version for opset in proto.opset_import}


def _schema(op_type: str, domain: str, opsets: Mapping[str, int]) -> OpSchema | None:
    if not domain and opsets.get(domain, 0) > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(f"the model has opset {opsets[domain]}, and the onnx package here knows up to {newest}")
    with suppress(onnx.defs.SchemaError, TypeError):  # the second if a name isn't text, or a version is absurd
        return onnx.defs.get_schema(op_type, opsets.get(domain, 0), domain)
    return None


def _check_signature(call: NodeProto, schema: OpSchema) -> None:
    subject = f"the model is damaged: its {call.op_type} node {call.name!r}"
    if not schema.min_input <= len(call.input) <= schema.max_input:
        raise ValueError(f"{subject} has {len(call.input)} inputs")
    if not schema.min_output <= len(call.output) <= schema.max_output:
        raise ValueError(f"{subject} has {len(call.output)} outputs")
    for name, formal in zip(call.input, schema.inputs, strict=False):
        if not name and formal.option == OpSchema.FormalParameterOption.Single:
            raise ValueError(f"{subject} lacks its input {formal.name}")
    given = {attribute.name: attribute.type for attribute in call.attribute}
    for name, declared in schema.attributes.items():
        kind: Any = declared.type  # an enumeration, which its stub doesn't say
        if given[name] != int(kind) if name in given else declared.required:
            raise ValueError(f"{subject} needs an attribute {name} of type {kind.name}")


def _with_references_bound(proto: NodeProto, given: Mapping[str, AttributeProto]) -> NodeProto:
    """A node of a function, with the call's attributes in place of references to them."""
    if not any(attribute.ref_attr_name for attribute in proto.attribute):
        return proto
    bound = NodeProto.FromString(proto.SerializeToString())
    del bound.attribute[:]
    for attribute in proto.attribute:
        if source := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(source)
            bound.attribute[-1].name = attribute.name
    return bound


def _names_read(proto: NodeProto) -> Iterator[str]:
    yield from proto.input
    for graph in [attribute.g for attribute in proto.attribute if attribute.HasField("g")]:
        own = {*(value.name for value in graph.input), *(tensor.name for tensor in graph.initializer)}
        own.update(name for node in graph.node for name in node.output)
        yield from {*(output.name for output in graph.output), *(n for p in graph.node for n in _names_read(p))} - own


def _in_order(protos: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """A topological order. ONNX asks for one, but converters often append the nodes that they insert."""
    makers = {name: k for k, proto in enumerate(protos) for name in proto.output if name}
    needs = {k: [makers[name] for name in _names_read(proto) if name in makers] for k, proto in enumerate(protos)}
    if all(earlier < k for k in needs for earlier in needs[k]):
        return protos
    try:
        return [protos[k] for k in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise ValueError("the model is damaged: its nodes form a cycle") from None


def _folded(node: Node) -> list[Value | None]:
    """The node's outputs, as constants if they can be computed now."""
    operator = node.operator
    if not (operator and operator.runs_on_host):
        return node.outputs
    given = [(value, operator.role(k)) for k, value in enumerate(node.inputs) if value]
    for output in filter(None, node.outputs):
        output.is_static = all(value.is_static or role is Role.METADATA for value, role in given)
    if all(value.constant is not None for value, _ in given):
        # A node in error may be in a branch that never runs. If it does run, it raises the error then.
        with suppress(ValueError, IndexError, TypeError, UnsupportedError):
            results: list[Tensor] = apply_operator(node, [value and value.constant for value in node.inputs], True)
            return [value and Value.of(result, value.name) for value, result in zip(node.outputs, results, strict=True)]
    return node.outputs
