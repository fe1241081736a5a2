"""Whole ONNX models in `f32`, beside the same layers in eager torch without TF32. A job's size is its batch."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import Device
from shoal.bench.cuda import gpu_module, with_torch
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, reals, register, words
from shoal.bench.onnx_models import TOKENS, VOCABULARY, OnnxLayers, TorchLayers, minilm, resnet50


def _sentences(batch: int) -> Arrays:
    mask = np.zeros((batch, 1, 1, TOKENS), np.float32)
    mask[..., -TOKENS // 8 :] = -10_000
    return [(words(batch * TOKENS) % VOCABULARY).astype(np.int64).reshape(batch, TOKENS), mask]


def _images(batch: int) -> Arrays:
    return [reals(batch * 3 * 224 * 224).reshape(batch, 3, 224, 224) - 1.5]


def _named(inputs: Arrays) -> dict[str, Any]:
    return {f"input{k}": data for k, data in enumerate(inputs)}


def _job(network: Callable[..., Any], inputs: Callable[[int], Arrays], batch: int) -> BenchmarkJob:
    def ours(device: Device, *data: Any) -> Contender:
        from shoal.onnx import load

        model = load(OnnxLayers().model(network, **_named(data)), device=device)
        arrays = _named([shoal.asarray(each, device=device) for each in data])
        latest = model(**arrays)
        return Contender(
            lambda: latest.update(model(**arrays)), device.synchronize, lambda: [x.numpy() for x in latest.values()]
        )

    def reference(*data: Any) -> Arrays:
        from onnx.reference import ReferenceEvaluator

        return list(ReferenceEvaluator(OnnxLayers().model(network, **_named(data))).run(None, _named(data)))

    def peer(*data: Any) -> Contender:
        torch = gpu_module("torch")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        layers = TorchLayers(torch, "cuda")
        return with_torch(lambda _, *tensors: [layers.run(network, *tensors)], data)

    name = f"{network.__name__}_{batch}"
    return BenchmarkJob(name, inputs, ours, reference, peer, "torch", "onnx", size=batch, tolerance=1e-4)


if importlib.util.find_spec("onnx"):
    for _network, _inputs in (minilm, _sentences), (resnet50, _images):
        for _batch in 1, 32:
            register(_job(_network, _inputs, _batch))
