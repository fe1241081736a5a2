"""Chats with a Llama, Mistral or Qwen2 model that runs in Shoal."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator, Sequence

import shoal

from ..pretrained.commands import add_model_options, positive, report, run
from .checkpoint import DEFAULT_MODEL, locate, read_config, read_tensors
from .model import ContextFullError, Llama


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m examples.chat", description=__doc__)
    parser.add_argument("message", nargs="?", help="answer this and stop (default: answer each line of input)")
    add_model_options(parser, DEFAULT_MODEL, "f16")
    parser.add_argument("--tokens", type=positive, default=256, help="the longest answer (default: %(default)s)")
    parser.add_argument("--context", type=positive, default=2048, help="tokens in all (default: %(default)s)")
    parser.add_argument("--batch", type=positive, help="prompt tokens at once (default: 2048 on tensor cores, or 256)")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0, help="for sampling")
    parser.add_argument("--system", help="the system prompt, or '' for none (default: the model's own)")
    return parser


def _lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def _note(text: str, end: str = "\n") -> None:
    print(f"[{text}]", end=end, file=sys.stderr, flush=True)


def _stream(pieces: Iterator[str]) -> tuple[int, float]:
    """Prints an answer as it comes. Returns its tokens, and how many came in a second."""
    count, start = 0, time.perf_counter()
    try:
        for piece in pieces:
            print(piece, end="", flush=True)
            count += 1
    finally:
        print(flush=True)
    return count, count / (time.perf_counter() - start)


def _chat(options: argparse.Namespace) -> int:
    from .conversation import ChatFormat, Conversation

    def show_progress(done: int, total: int) -> None:
        if total > model.batch:
            end = "\r" if done < total and sys.stderr.isatty() else "\n"
            _note(f"read {done} of {total} tokens of the prompt", end)

    device = shoal.device(options.device)
    folder = locate(options.model)
    config = read_config(folder / "config.json")
    form = ChatFormat(folder / "tokenizer.json", config)
    settings = {name: getattr(options, name) for name in ("context", "temperature", "seed", "batch")}
    with device:
        model = Llama(config, read_tensors(folder, config), options.precision, **settings)
    conversation, status = Conversation(model, form, options.system, show_progress), 0
    for message in _lines() if options.message is None else [options.message]:
        dropped = conversation.dropped
        try:
            count, rate = _stream(conversation.reply(message, options.tokens))
        except ContextFullError as error:  # the conversation is as it was, and can go on
            status = report(error)
            continue
        if dropped := conversation.dropped - dropped:
            _note(f"the context was full: dropped the oldest {f'{dropped} turns' if dropped > 1 else 'turn'}")
        if conversation.is_cut_short:
            _note(f"the answer was cut short, as it filled the context of {model.context}")
        _note(f"{count} tokens, {rate:.1f} a second, {options.precision} on {device}")
    return status


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    return run(lambda: _chat(options), "chat", ["jinja2"])


if __name__ == "__main__":
    sys.exit(main())
