"""Writes out the speech in audio files, by a Whisper model that runs in Shoal."""

from __future__ import annotations

import argparse
import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import shoal

from ..pretrained.commands import add_model_options, report, run
from ..pretrained.files import Settings
from ..pretrained.tensors import stored_tensors
from .checkpoint import DEFAULT_MODEL, TASKS, locate, parse_special_tokens, read_config
from .model import Whisper
from .spectrogram import SAMPLE_RATE
from .transcription import opening, transcribe


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m examples.transcribe", description=__doc__)
    parser.add_argument("audio", nargs="+", type=Path, help="WAV, FLAC, MP3, Ogg, M4A and more: each gives a line")
    add_model_options(parser, DEFAULT_MODEL, "f32")
    parser.add_argument("--language", type=str.lower, help="of the speech, such as en or de (default: detect it)")
    parser.add_argument("--task", choices=TASKS, default=TASKS[0], help="translate gives English (default: transcribe)")
    return parser


def _stream(pieces: Iterator[str]) -> None:
    """Prints the text as it comes, on one line, without the space that Whisper starts with."""
    pieces = itertools.dropwhile(lambda piece: not piece.strip(), pieces)
    try:
        print(next(pieces, "").lstrip(), end="", flush=True)
        for piece in pieces:
            print(piece, end="", flush=True)
    finally:
        print(flush=True)


def _transcribe(options: argparse.Namespace) -> int:
    from ..pretrained.tokens import Tokenizer
    from .audio import AudioError, read_audio

    device = shoal.device(options.device)
    folder = locate(options.model)
    config = read_config(folder / "config.json")
    special = parse_special_tokens(Settings.read(folder / "generation_config.json"), config.vocabulary)
    tokenizer = Tokenizer(folder / "tokenizer.json", config.vocabulary)
    prompt, tensors = opening(special, options.language, options.task), stored_tensors(folder, config.shapes())
    model, status = None, 0
    for path in options.audio:
        try:
            samples = read_audio(path, SAMPLE_RATE)
        except AudioError as error:
            status = report(error)
            continue
        with device:
            model = model or Whisper(config, special, tensors, options.precision)  # not before there is work for it
        start = time.perf_counter()
        text_tokens = (token for token in transcribe(model, samples, prompt) if token < special.end)
        _stream(map(tokenizer.decoder(), text_tokens))
        times = f"{len(samples) / SAMPLE_RATE:.1f} s of audio in {time.perf_counter() - start:.1f} s"
        print(f"[{times}, {options.precision} on {device}]", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_intermixed_args(argv)
    return run(lambda: _transcribe(options), "transcribe", ["av"])


if __name__ == "__main__":
    sys.exit(main())
