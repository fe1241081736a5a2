"""The layers of `shoal.nn`, beside torch."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import Device, nn
from shoal.bench.cuda import with_torch
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, register, square_side, words

_BLOCK = 32
_ROW = 4096
_HEADS, _KEY_HEADS, _FEATURES = 32, 8, 64
_DISTINCT = 1_000_003  # values, after which large inputs repeat; a prime, so that no two rows are alike


def _floats(shape: tuple[int, ...], dtype: Any, seed: int, size: float = 1.0) -> Any:
    values = (words(min(int(np.prod(shape)), _DISTINCT), seed).view(np.int32) * (size / 2**31)).astype(dtype)
    return np.resize(values, shape)


def _side(n: int) -> int:
    return max(_BLOCK, square_side(n))


@functools.lru_cache(1)
def _vector_and_weights(n: int) -> Arrays:
    """Both kinds of quantisation hold these weights exactly, so that all three jobs have the peer's result."""
    side = _side(n)
    blocks = min(side * side // _BLOCK, 30011)
    codes = (words(blocks * _BLOCK) % 15).astype(np.float32).reshape(blocks, _BLOCK) - 7
    codes[:, 5] = -8
    scales = (words(blocks, 1) % 127).astype(np.float32) * 2 - 127
    return [
        _floats((side,), np.float16, 2),
        np.resize((codes * scales[:, None] / 2**14).astype(np.float16), (side, side)),
    ]


def _layer(function: Callable[..., Any], prepare: Callable[..., Arrays] = lambda *arrays: arrays) -> Any:
    def ours(device: Device, *data: Any) -> Contender:
        arrays = prepare(*(shoal.asarray(each, device=device) for each in data))
        out = function(*arrays)
        return Contender(lambda: function(*arrays, out=out), device.synchronize, lambda: [out.numpy()])

    return ours


def _job(name: str, inputs: Callable[[int], Arrays], ours: Any, numpy: Any, torch: Any, **fields: Any) -> None:
    """Registers a job. `numpy` takes the inputs in `f32`, and `torch` takes `torch.nn.functional` first."""

    def on_host(*data: Any) -> Arrays:
        return [numpy(*(each.astype(np.float32, copy=False) for each in data))]

    def peer(*data: Any) -> Contender:
        return with_torch(lambda module, *tensors: [torch(module.nn.functional, *tensors)], data)

    register(BenchmarkJob(name, inputs, ours, on_host, peer, fields.pop("peer_name", "torch"), "ml", **fields))


def _linear_job(name: str, bits: int) -> None:
    _job(
        f"linear_{name}",
        _vector_and_weights,
        _layer(nn.linear, lambda x, w: (x, w if bits == 16 else nn.quantize(w, bits, _BLOCK))),
        lambda x, w: w @ x,
        lambda functional, x, w: functional.linear(x, w),
        peer_name="cuBLAS f16",
        traffic=bits / 8 + (0 if bits == 16 else 2 / _BLOCK),
        max_element_bytes=2,
        tolerance=2e-3,
    )


def _softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _rms_norm(x: Any, weight: Any) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight


def _row_jobs(suffix: str, dtype: Any, tolerance: float) -> None:
    def rows(vectors: int, n: int) -> Arrays:
        length = min(n, _ROW)
        return [
            _floats((n // length, length), dtype, 0, 4),
            *(_floats((length,), dtype, 1 + k) for k in range(vectors)),
        ]

    size = np.dtype(dtype).itemsize
    fields = {"traffic": 2 * size, "max_element_bytes": size, "tolerance": tolerance}
    _job(
        f"softmax{suffix}",
        functools.partial(rows, 0),
        _layer(nn.softmax),
        _softmax,
        lambda functional, x: functional.softmax(x, -1),
        **fields,
    )
    _job(
        f"rms_norm{suffix}",
        functools.partial(rows, 1),
        _layer(lambda x, weight, out=None: nn.rms_norm(x, weight.shape, weight, 1e-5, out=out)),
        _rms_norm,
        lambda functional, x, weight: functional.rms_norm(x, weight.shape, weight, 1e-5),
        **fields,
    )
    _job(
        f"layer_norm{suffix}",
        functools.partial(rows, 2),
        _layer(lambda x, weight, bias, out=None: nn.layer_norm(x, weight.shape, weight, bias, out=out)),
        lambda x, weight, bias: _rms_norm(x - x.mean(-1, keepdims=True), weight) + bias,
        lambda functional, x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        **fields,
    )


def _attention_job(
    name: str,
    lengths: Callable[[int], tuple[int, int]],
    is_causal: bool,
    features: int = _FEATURES,
    is_flash: bool = False,
) -> None:
    """`lengths` gives the numbers of queries and keys. The peer is torch's choice of kernel, or FlashAttention-2."""

    def inputs(n: int) -> Arrays:
        queries, keys = lengths(n)
        shapes = (1, _HEADS, queries, features), *[(1, _KEY_HEADS, keys, features)] * 2
        return [_floats(shape, np.float16, seed, 2) for seed, shape in enumerate(shapes)]

    def on_host(query: Any, key: Any, value: Any) -> Any:
        scores = query.reshape(_KEY_HEADS, -1, *query.shape[2:]) @ key[0, :, None].mT * features**-0.5
        scores = np.where(np.tri(query.shape[2], key.shape[2]) > 0, scores, -np.inf) if is_causal else scores
        return (_softmax(scores) @ value[0, :, None]).reshape(query.shape)

    def in_torch(functional: Any, *tensors: Any) -> Any:
        return functional.scaled_dot_product_attention(*tensors, is_causal=is_causal, enable_gqa=True)

    def by_flash_attention(functional: Any, *tensors: Any) -> Any:
        kernels = importlib.import_module("torch.nn.attention")
        with kernels.sdpa_kernel(kernels.SDPBackend.FLASH_ATTENTION):
            return in_torch(functional, *tensors)

    ours = _layer(functools.partial(nn.attention, is_causal=is_causal))
    fields: dict[str, Any] = {"peer_name": "FlashAttention-2"} if is_flash else {}
    if is_causal:
        fields["operations"] = lambda n: 2 * _HEADS * features * lengths(n)[0] ** 2
    peer = by_flash_attention if is_flash else in_torch
    _job(name, inputs, ours, on_host, peer, max_element_bytes=1, tolerance=5e-3, **fields)


def _prompt_length(n: int) -> int:
    return _side(n) // 8


for _name, _bits in ("f16", 16), ("int8", 8), ("int4", 4):
    _linear_job(_name, _bits)
_row_jobs("", np.float32, 1e-5)
_row_jobs("_f16", np.float16, 2e-3)
_attention_job("attention_decode", lambda n: (1, max(1, n >> 13)), False)
_attention_job("attention_causal", lambda n: (_prompt_length(n),) * 2, True)
_attention_job("flash_attention_64", lambda n: (_prompt_length(n),) * 2, True, is_flash=True)
_attention_job("flash_attention_128", lambda n: (2 * _prompt_length(n),) * 2, True, 128, is_flash=True)
