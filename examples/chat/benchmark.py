"""Times decoding at batch 1 and reading a prompt, beside torch, on random weights in a real model's shapes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

import shoal

from ..pretrained.commands import positive
from ..pretrained.tensors import stand_in_tensors
from ..pretrained.timing import Row, in_own_process, parse_options, print_table, rate
from .checkpoint import parse_config
from .model import Llama

SHAPES = {
    "smollm2-135m": {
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
    },
    "mistral-7b": {
        "model_type": "mistral",
        "vocab_size": 32768,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1000000.0,
        "sliding_window": None,
        "tie_word_embeddings": False,
    },
}
SHORT_PROMPT = list(range(100, 132))  # before the tokens that are decoded


def _settings(options: argparse.Namespace) -> dict[str, object]:
    return SHAPES[options.shapes] | ({"num_hidden_layers": options.layers} if options.layers else {})


def _long_prompt(options: argparse.Namespace) -> list[int]:
    return list(range(100, 100 + options.prompt))


def _decoding_rate(start: Callable[[int], Iterator[int]], options: argparse.Namespace) -> float:
    """Tokens a second after the first. `start(count)` yields that many after the short prompt."""
    tokens: Iterator[int]

    def take_first() -> None:
        nonlocal tokens
        next(tokens := start(1 + options.tokens))

    return rate(lambda: list(islice(tokens, options.tokens)), options.tokens, options.seconds, take_first)


def measure_shoal(spec: str, precision: str, options: argparse.Namespace) -> Row:
    config, prompt = parse_config(_settings(options)), _long_prompt(options)
    context = max(len(prompt), len(SHORT_PROMPT) + 1 + options.tokens)
    with shoal.device(spec):
        model = Llama(config, stand_in_tensors(config.shapes(), place=shoal.asarray), precision, context=context)

    def read_prompt() -> np.ndarray:
        model.reset()
        model.feed(prompt)
        return model.logits()

    def start(count: int) -> Iterator[int]:
        model.reset()
        model.feed(SHORT_PROMPT)
        return model.generate(count)

    model.feed(SHORT_PROMPT)
    logits = np.stack([model.logits(), read_prompt()])
    rates = _decoding_rate(start, options), rate(read_prompt, len(prompt), options.seconds)
    if options.kernels:
        for work in model.logits, read_prompt:
            with shoal.profile() as profile:
                work()
            print(profile, file=sys.stderr, flush=True)
    return Row(f"Shoal on {spec}", precision, rates, logits)


def measure_torch(options: argparse.Namespace) -> tuple[dict[str, np.ndarray], Row, Row]:
    """The logits expected in each precision, and the rows of eager `transformers` and of torch with CUDA graphs."""
    from ..pretrained.peers import PRECISION, WHERE, stand_ins
    from . import peers

    settings, prompt = _settings(options), _long_prompt(options)
    config, expected = parse_config(settings), {}
    for precision in [*(set(options.precision) - {PRECISION}), PRECISION]:
        model = None  # frees the last one first
        model = peers.causal_model(settings, stand_ins(config.shapes(), precision, options.device[0]), precision)
        expected[precision] = np.stack([peers.eager_logits(model, tokens) for tokens in (SHORT_PROMPT, prompt)])
    graphed = peers.Graphed(model, config, -(-(len(SHORT_PROMPT) + options.tokens + 1) // 64) * 64)
    next(graphed.tokens(SHORT_PROMPT, 1))
    graphed_logits = graphed.logits()[None]
    list(islice(peers.eager_tokens(model, SHORT_PROMPT), 3))
    eager_rate = _decoding_rate(lambda count: peers.eager_tokens(model, SHORT_PROMPT), options)
    prompt_rate = rate(lambda: peers.eager_logits(model, prompt), len(prompt), options.seconds)
    graphed_rate = _decoding_rate(lambda count: graphed.tokens(SHORT_PROMPT, count), options)
    return (
        expected,
        Row(f"eager transformers{WHERE}", PRECISION, (eager_rate, prompt_rate), expected[PRECISION]),
        Row(f"torch{WHERE or ' with CUDA graphs'}", PRECISION, (graphed_rate, None), graphed_logits),
    )


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m examples.chat.benchmark", description=__doc__)
    parser.add_argument("--shapes", choices=SHAPES, default="smollm2-135m", help="(default: %(default)s)")
    parser.add_argument("--layers", type=positive, help="fewer than the model's, for a device with little memory")
    parser.add_argument("--tokens", type=positive, default=128, help="decoded in each round (default: %(default)s)")
    parser.add_argument("--prompt", type=positive, default=2048, help="its tokens (default: %(default)s)")
    options = parse_options(parser, argv)
    if options.tokens > 2000 or options.prompt > 8192:
        parser.error("--tokens must be from 1 to 2000, and --prompt from 1 to 8192")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    expected, eager, graphed = in_own_process(measure_torch, options)
    rows = [in_own_process(measure_shoal, spec, p, options) for spec in options.device for p in options.precision]
    layers = _settings(options)["num_hidden_layers"]
    print(f"Random weights in the shapes of {options.shapes}, with {layers} layers, on both sides.")
    print(f"Decoding: {options.tokens} tokens after {len(SHORT_PROMPT)}. Prompt: {options.prompt} tokens.")
    print(*[f"{spec}: {shoal.device(spec).name}" for spec in options.device], sep="\n", end="\n\n")
    columns = {"Decoding, tokens a second": graphed, "Prompt, tokens a second": eager}
    return print_table([eager, graphed, *rows], columns, expected)


if __name__ == "__main__":
    sys.exit(main())
