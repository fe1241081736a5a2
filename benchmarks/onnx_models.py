"""MiniLM and ResNet-50 with random weights. Each is written once over `Layers`, which builds ONNX or runs torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from shoal.bench.jobs import words

VOCABULARY, TOKENS = 30522, 128
_FEATURES, _HEADS, _BLOCKS = 384, 12, 6
_DISTINCT = 1_000_003  # values, after which weights repeat


class Layers(Protocol):
    def weight(self, shape: tuple[int, ...], size: float, centre: float = 0.0) -> Any: ...
    def add(self, a: Any, b: Any) -> Any: ...
    def relu(self, x: Any) -> Any: ...
    def gelu(self, x: Any) -> Any: ...
    def embedding(self, ids: Any, table: Any) -> Any: ...
    def linear(self, x: Any, weight: Any, bias: Any) -> Any: ...
    def layer_norm(self, x: Any, scale: Any, bias: Any) -> Any: ...
    def attention(self, query: Any, key: Any, value: Any, mask: Any) -> Any: ...
    def conv(self, x: Any, weight: Any, stride: int, padding: int) -> Any: ...
    def batch_norm(self, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any: ...
    def max_pool(self, x: Any) -> Any: ...
    def global_mean(self, x: Any) -> Any: ...


def _dense(layers: Layers, x: Any, inputs: int, outputs: int) -> Any:
    return layers.linear(x, layers.weight((outputs, inputs), inputs**-0.5), layers.weight((outputs,), 0.1))


def minilm(layers: Layers, ids: Any, mask: Any) -> Any:
    """`mask` is added to the scores, and has the shape (batch, 1, 1, tokens)."""

    def add_and_norm(a: Any, b: Any) -> Any:
        return layers.layer_norm(
            layers.add(a, b), layers.weight((_FEATURES,), 0.1, 1), layers.weight((_FEATURES,), 0.1)
        )

    x = layers.embedding(ids, layers.weight((VOCABULARY, _FEATURES), 1))
    x = add_and_norm(x, layers.weight((TOKENS, _FEATURES), 1))
    for _ in range(_BLOCKS):
        query, key, value = (_dense(layers, x, _FEATURES, _FEATURES) for _ in range(3))
        x = add_and_norm(_dense(layers, layers.attention(query, key, value, mask), _FEATURES, _FEATURES), x)
        wide = layers.gelu(_dense(layers, x, _FEATURES, 4 * _FEATURES))
        x = add_and_norm(_dense(layers, wide, 4 * _FEATURES, _FEATURES), x)
    return x


def resnet50(layers: Layers, images: Any) -> Any:
    def conv(x: Any, inputs: int, outputs: int, taps: int = 1, stride: int = 1) -> Any:
        weight = layers.weight((outputs, inputs, taps, taps), 2 / (taps * math.sqrt(inputs)))
        statistics = [layers.weight((outputs,), 0.1, centre) for centre in (1, 0, 0, 1)]
        return layers.batch_norm(layers.conv(x, weight, stride, taps // 2), *statistics)

    x, channels = layers.max_pool(layers.relu(conv(images, 3, 64, 7, 2))), 64
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            shortcut = x if block else conv(x, channels, 4 * width, 1, stride)
            narrow = layers.relu(conv(layers.relu(conv(x, channels, width)), width, width, 3, stride))
            x, channels = layers.relu(layers.add(conv(narrow, width, 4 * width), shortcut)), 4 * width
    return _dense(layers, layers.global_mean(x), channels, 1000)


def _random_weight(number: int, shape: tuple[int, ...], size: float, centre: float) -> Any:
    values = np.roll(words(_DISTINCT).view(np.int32), 7919 * number)[: math.prod(shape)].astype(np.float32)
    return np.resize(values * np.float32(size / 2**31) + np.float32(centre), shape)


class OnnxLayers:
    """It spells layers as torch's exporter does for opset 17."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: dict[str, Any] = {}
        self._weights = 0

    def model(self, network: Callable[..., str], **examples: Any) -> Any:
        from onnx import TensorProto, helper, numpy_helper

        output = helper.make_tensor_value_info(network(self, *examples), TensorProto.FLOAT, None)
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(data.dtype), data.shape)
            for name, data in examples.items()
        ]
        nodes = [helper.make_node(op, names, [f"v{k}"], **named) for k, (op, names, named) in enumerate(self._nodes)]
        constants = [numpy_helper.from_array(data, name) for name, data in self._constants.items()]
        graph = helper.make_graph(nodes, network.__name__, inputs, [output], constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])

    def _constant(self, data: Any) -> str:
        self._constants[name := f"c{len(self._constants)}"] = np.asarray(data)
        return name

    def _node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        self._nodes.append((op, [x if isinstance(x, str) else self._constant(x) for x in inputs], attributes))
        return f"v{len(self._nodes) - 1}"

    def weight(self, shape: tuple[int, ...], size: float, centre: float = 0.0) -> Any:
        self._weights += 1
        return _random_weight(self._weights, shape, size, centre)

    def add(self, a: Any, b: Any) -> str:
        return self._node("Add", a, b)

    def relu(self, x: str) -> str:
        return self._node("Relu", x)

    def gelu(self, x: str) -> str:
        doubled_cdf = self.add(self._node("Erf", self._node("Div", x, np.float32(math.sqrt(2)))), np.float32(1))
        return self._node("Mul", self._node("Mul", x, doubled_cdf), np.float32(0.5))

    def embedding(self, ids: str, table: Any) -> str:
        return self._node("Gather", table, ids)

    def linear(self, x: str, weight: Any, bias: Any) -> str:
        return self.add(bias, self._node("MatMul", x, weight.T))

    def layer_norm(self, x: str, scale: Any, bias: Any) -> str:
        return self._node("LayerNormalization", x, scale, bias)

    def attention(self, query: str, key: str, value: str, mask: str) -> str:
        def by_head(x: str, *order: int) -> str:
            return self._node("Transpose", self._node("Reshape", x, [0, 0, _HEADS, -1]), perm=order)

        scores = self._node("MatMul", by_head(query, 0, 2, 1, 3), by_head(key, 0, 2, 3, 1))
        scores = self.add(self._node("Div", scores, np.float32(math.sqrt(_FEATURES / _HEADS))), mask)
        heads = self._node("MatMul", self._node("Softmax", scores), by_head(value, 0, 2, 1, 3))
        return self._node("Reshape", self._node("Transpose", heads, perm=[0, 2, 1, 3]), [0, 0, -1])

    def conv(self, x: str, weight: Any, stride: int, padding: int) -> str:
        return self._node("Conv", x, weight, strides=[stride] * 2, pads=[padding] * 4)

    def batch_norm(self, x: str, scale: Any, bias: Any, mean: Any, variance: Any) -> str:
        return self._node("BatchNormalization", x, scale, bias, mean, variance)

    def max_pool(self, x: str) -> str:
        return self._node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def global_mean(self, x: str) -> str:
        return self._node("Flatten", self._node("GlobalAveragePool", x))


class TorchLayers:
    """It calls `torch.nn.functional` directly, which has less overhead than modules have."""

    def __init__(self, torch: Any, device: str) -> None:
        self._torch, self._functional, self._device = torch, torch.nn.functional, device
        self._weights: list[Any] = []
        self._unused: Iterator[Any] = iter(())
        self.add, self.relu, self.gelu = torch.add, torch.relu, self._functional.gelu
        self.embedding, self.linear = self._functional.embedding, self._functional.linear

    def run(self, network: Callable[..., Any], *inputs: Any) -> Any:
        self._unused = iter(self._weights[:])
        with self._torch.inference_mode():
            return network(self, *inputs)

    def weight(self, shape: tuple[int, ...], size: float, centre: float = 0.0) -> Any:
        if (tensor := next(self._unused, None)) is None:
            data = _random_weight(len(self._weights) + 1, shape, size, centre)
            self._weights.append(tensor := self._torch.tensor(data, device=self._device))
        return tensor

    def layer_norm(self, x: Any, scale: Any, bias: Any) -> Any:
        return self._functional.layer_norm(x, scale.shape, scale, bias)

    def attention(self, query: Any, key: Any, value: Any, mask: Any) -> Any:
        heads = [x.unflatten(-1, (_HEADS, -1)).transpose(1, 2) for x in (query, key, value)]
        return self._functional.scaled_dot_product_attention(*heads, mask).transpose(1, 2).flatten(2)

    def conv(self, x: Any, weight: Any, stride: int, padding: int) -> Any:
        return self._functional.conv2d(x, weight, None, stride, padding)

    def batch_norm(self, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any:
        return self._functional.batch_norm(x, mean, variance, scale, bias)

    def max_pool(self, x: Any) -> Any:
        return self._functional.max_pool2d(x, 3, 2, 1)

    def global_mean(self, x: Any) -> Any:
        return x.mean((2, 3))
