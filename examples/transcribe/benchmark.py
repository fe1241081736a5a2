"""Times 30 s of audio and its tokens beside `transformers`, on random weights in a Whisper model's shapes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import numpy as np

import shoal

from ..pretrained.commands import positive
from ..pretrained.files import Settings
from ..pretrained.tensors import stand_in_tensors
from ..pretrained.timing import Row, in_own_process, parse_options, print_table, rate
from .checkpoint import parse_config, parse_special_tokens
from .model import Whisper
from .spectrogram import SAMPLE_RATE, Spectrogram

SHAPES = {"whisper-tiny": (384, 4), "whisper-base": (512, 6), "whisper-small": (768, 12)}  # width and layers
_VOCABULARY, _END, _SECONDS = 51865, 50257, 30
PROMPT = [50258, 50259, 50359, 50363]  # start, English, transcribe, no timestamps
GENERATION = {
    "decoder_start_token_id": PROMPT[0],
    "eos_token_id": _END,
    "pad_token_id": _END,
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": PROMPT[1]},
    "task_to_id": {"transcribe": PROMPT[2]},
    "no_timestamps_token_id": PROMPT[3],
    "suppress_tokens": list(range(_END, _VOCABULARY)),  # all but text, so that both sides make as many tokens as asked
}


def _settings(options: argparse.Namespace) -> dict[str, object]:
    width, layers = SHAPES[options.shapes]
    stack = {"layers": layers, "attention_heads": width // 64, "ffn_dim": 4 * width}
    stacks = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in stack.items()}
    positions = {"max_source_positions": 1500, "max_target_positions": 448}
    return {"model_type": "whisper", "vocab_size": _VOCABULARY, "d_model": width} | stacks | positions


def _noise() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(_SECONDS * SAMPLE_RATE, np.float32) / 10


def _require_count(tokens: Sequence[int], count: int) -> None:
    if len(tokens) != count:
        raise RuntimeError(f"{len(tokens)} tokens were made, and not {count}")


def measure_shoal(spec: str, precision: str, options: argparse.Namespace) -> Row:
    config, samples = parse_config(Settings(_settings(options))), _noise()
    special = parse_special_tokens(Settings(GENERATION), config.vocabulary)

    def transcribe(count: int) -> None:
        model.listen(Spectrogram(samples, config.mel_bins, config.frames).window(0))
        _require_count(list(model.generate(PROMPT, count))[len(PROMPT) :], count)

    with shoal.device(spec):
        model = Whisper(config, special, stand_in_tensors(config.shapes()), precision)
        transcribe(1)
        logits = model.logits()[None]
        speed = rate(lambda: transcribe(options.tokens), _SECONDS, options.seconds)
        if options.kernels:
            with shoal.profile() as profile:
                transcribe(options.tokens)
            print(profile, file=sys.stderr, flush=True)
    return Row(f"Shoal on {spec}", precision, (speed,), logits)


def measure_torch(options: argparse.Namespace) -> tuple[dict[str, np.ndarray], Row]:
    """The logits expected in each precision, and the row of `transformers`."""
    from ..pretrained.peers import PRECISION, WHERE, stand_ins
    from .peers import PeerWhisper

    settings, samples, expected = _settings(options), _noise(), {}
    shapes = parse_config(Settings(settings)).shapes()
    for precision in [*(set(options.precision) - {PRECISION}), PRECISION]:
        peer = PeerWhisper(settings, GENERATION, stand_ins(shapes, precision, options.device[0]), precision)
        expected[precision] = peer.logits(samples, PROMPT)[None]

    def transcribe(count: int) -> None:
        _require_count(peer.tokens(samples, language="en", task="transcribe", max_new_tokens=count), count)

    transcribe(3)
    speed = rate(lambda: transcribe(options.tokens), _SECONDS, options.seconds)
    return expected, Row(f"transformers{WHERE}", PRECISION, (speed,), expected[PRECISION])


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m examples.transcribe.benchmark", description=__doc__)
    parser.add_argument("--shapes", choices=SHAPES, default="whisper-small", help="(default: %(default)s)")
    parser.add_argument("--tokens", type=positive, default=100, help="in each round (default: %(default)s)")
    options = parse_options(parser, argv)
    if options.tokens > 444:
        parser.error("--tokens must be from 1 to 444")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    expected, peer = in_own_process(measure_torch, options)
    rows = [in_own_process(measure_shoal, spec, p, options) for spec in options.device for p in options.precision]
    print(f"Random weights in the shapes of {options.shapes} on both sides.")
    print(f"From {_SECONDS} s of samples on the host to {options.tokens} tokens on the host.")
    print(*[f"{spec}: {shoal.device(spec).name}" for spec in options.device], sep="\n", end="\n\n")
    return print_table([peer, *rows], {"Seconds of audio a second": peer}, expected)


if __name__ == "__main__":
    sys.exit(main())
