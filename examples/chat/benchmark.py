"""Times decoding at batch 1 beside torch, on random weights in the shapes of SmolLM2-135M, and checks the logits."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

import shoal

from .checkpoint import Tensors, parse_config, random_tensors
from .layers import PRECISIONS, as_held
from .model import Llama

SETTINGS = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000.0,
    "tie_word_embeddings": True,
}
CONFIG = parse_config(SETTINGS)
PROMPT = list(range(100, 132))
# For the logits' error, as a share of their norm, against `transformers` in f32 on the same rounded weights.
_TOLERANCES = {"f32": 1e-4, "f16": 0.02, "int8": 0.02, "int4": 0.02}


class Row(NamedTuple):
    name: str
    precision: str
    rate: float
    logits: Any


def _rate(start: Callable[[int], Iterator[int]], tokens: int, seconds: float) -> float:
    """Tokens a second after the prompt: the median of the later half of the rounds."""
    rates: list[float] = []
    deadline = time.perf_counter() + seconds
    while not rates or time.perf_counter() < deadline:
        stream = start(1 + tokens)
        next(stream)
        begun = time.perf_counter()
        rates.append(sum(1 for _ in islice(stream, tokens)) / (time.perf_counter() - begun))
    return statistics.median(rates[len(rates) // 2 :])


def _after_prompt(model: Llama, count: int) -> Iterator[int]:
    model.reset()
    model.feed(PROMPT)
    return model.generate(count)


def _announced(row: Row) -> Row:
    print(f"{row.name}, {row.precision}: {row.rate:.1f} tokens a second, unchecked", file=sys.stderr, flush=True)
    return row


def _loaded(device: shoal.Device, tensors: Tensors, precision: str) -> Llama:
    with device:
        return Llama(CONFIG, tensors, precision)


def _ours(model: Llama, device: shoal.Device, precision: str, options: Any) -> Row:
    model.feed(PROMPT)
    logits = model.logits()
    rate = _rate(functools.partial(_after_prompt, model), options.tokens, options.seconds)
    row = _announced(Row(f"Shoal on {device}", precision, rate, logits))
    if options.kernels:
        stream = _after_prompt(model, 2)
        next(stream)
        with shoal.profile() as profile:
            next(stream)
        print(profile, file=sys.stderr, flush=True)
    return row


@functools.cache
def _in_torch(precision: str = "f32", spec: str | None = None) -> Any:
    import torch

    from . import peers

    tensors = random_tensors(CONFIG)
    if spec:
        with shoal.device(spec):
            tensors = as_held(tensors, precision)
    return peers.in_transformers(SETTINGS, tensors, "cuda" if torch.cuda.is_available() else "cpu")


def _expected_logits(precisions: Sequence[str], spec: str) -> dict[str, Any]:
    from . import peers

    expected = dict.fromkeys(("f32", "f16"), peers.eager_logits(_in_torch(), PROMPT)[-1])
    for quantized in set(precisions) - set(expected):
        expected[quantized] = peers.eager_logits(_in_torch(quantized, spec), PROMPT)[-1]
    return expected


def _theirs(options: Any) -> list[Row]:
    from . import peers

    has_gpu = _in_torch().device.type == "cuda"
    model, precision, where = (peers.halved(_in_torch()), "f16", "") if has_gpu else (_in_torch(), "f32", " on the CPU")
    list(islice(peers.eager_tokens(model, PROMPT), 3))
    rate = _rate(lambda count: peers.eager_tokens(model, PROMPT), options.tokens, options.seconds)
    eager = _announced(Row(f"transformers, eager{where}", precision, rate, peers.eager_logits(model, PROMPT)[-1]))
    graphed = peers.Graphed(model, CONFIG, -(-(len(PROMPT) + options.tokens + 1) // 64) * 64)
    rate = _rate(functools.partial(graphed.tokens, PROMPT), options.tokens, options.seconds)
    next(graphed.tokens(PROMPT, 1))
    return [eager, _announced(Row(f"torch{where or ' with CUDA graphs'}", precision, rate, graphed.logits()))]


def _measure(devices: Sequence[shoal.Device], options: Any) -> tuple[dict[str, Any], list[Row]]:
    """The expected logits for each precision, and the rows, with eager `transformers` first."""
    precisions = options.precision or ["f16"]
    # Both sides take long to load, so they do it together, in two processes. They are timed one after the other.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as in_torch:
        loading = in_torch.submit(_expected_logits, precisions, str(devices[0]))
        tensors = random_tensors(CONFIG)
        models = [(_loaded(device, tensors, p), device, p) for device in devices for p in precisions]
        expected = loading.result()
        rows = [_ours(*entry, options) for entry in models]
        return expected, in_torch.submit(_theirs, options).result() + rows


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m examples.chat.benchmark", description=__doc__)
    parser.add_argument("--device", action="append", help="repeat for several (default: the best of each backend)")
    parser.add_argument("--precision", action="append", choices=PRECISIONS, help="repeat for several (default: f16)")
    parser.add_argument("--tokens", type=int, default=128, help="in each round (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=1.2, help="for each row (default: %(default)s)")
    parser.add_argument("--kernels", action="store_true", help="show each kernel's time on the device")
    options = parser.parse_args(argv)
    if not 1 <= options.tokens <= 2000:
        parser.error("--tokens must be from 1 to 2000")
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        parser.error("this needs torch and transformers, to check the logits and to compare with")
    backends = dict.fromkeys(device.backend for device in shoal.devices() if device.backend != "sim")
    try:
        devices = [shoal.device(spec) for spec in options.device or backends]
    except shoal.DeviceError as error:
        parser.error(str(error))
    expected, rows = _measure(devices, options)
    print(f"Random weights in SmolLM2-135M's shapes on both sides; {options.tokens} tokens after {len(PROMPT)}.")
    print(*[f"{device}: {device.name}" for device in devices], sep="\n", end="\n\n")
    print("| Decoder | Weights | Tokens a second | Against eager | Error in the logits |\n|---|---|---|---|---|")
    are_right = True
    for row in rows:
        error = float(np.linalg.norm(row.logits - expected[row.precision]) / np.linalg.norm(expected[row.precision]))
        is_right = error <= _TOLERANCES[row.precision]
        speed = f"{row.rate:.1f} | {row.rate / rows[0].rate:.2f}" if is_right else "wrong | wrong"
        print(f"| {row.name} | {row.precision} | {speed} | {error:.1e} |")
        are_right &= is_right
    return int(not are_right)


if __name__ == "__main__":
    sys.exit(main())
