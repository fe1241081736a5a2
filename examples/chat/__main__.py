"""Chats with a small language model that runs in Shoal."""

from __future__ import annotations

import argparse
import importlib.util
import sys
import time
from collections.abc import Iterator, Sequence

import shoal

from .checkpoint import DEFAULT_MODEL, ModelError, locate, read_config, read_tensors
from .layers import PRECISIONS
from .model import ContextFullError, Llama


def _positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {number}")
    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m examples.chat", description=__doc__)
    parser.add_argument("message", nargs="?", help="answer this and stop (default: answer each line of input)")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the hub (default: %(default)s)")
    parser.add_argument("--device", help="such as vulkan, opencl or webgpu (default: the best one)")
    parser.add_argument("--precision", choices=PRECISIONS, default="f16", help="of the weights (default: f16)")
    parser.add_argument("--tokens", type=_positive, default=256, help="the longest answer (default: %(default)s)")
    parser.add_argument("--context", type=_positive, default=2048, help="tokens in all (default: %(default)s)")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0, help="for sampling")
    parser.add_argument("--system", help="the system prompt")
    return parser


def _lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def _chat(options: argparse.Namespace) -> None:
    from .conversation import DEFAULT_SYSTEM, ChatFormat, Conversation

    device = shoal.device(options.device)
    folder = locate(options.model)
    config = read_config(folder / "config.json")
    form = ChatFormat(folder / "tokenizer.json", config)
    precision = options.precision
    with device:
        tensors = read_tensors(folder / "model.safetensors", config)
        sampling = {"temperature": options.temperature, "seed": options.seed}
        model = Llama(config, tensors, precision, context=options.context, **sampling)
        del tensors
    conversation = Conversation(model, form, DEFAULT_SYSTEM if options.system is None else options.system)
    for message in _lines() if options.message is None else [options.message]:
        pieces, count = conversation.reply(message, options.tokens), 0
        device.synchronize()
        start = time.perf_counter()
        try:
            for piece in pieces:
                print(piece, end="", flush=True)
                count += 1
        finally:
            print(flush=True)
        rate = count / (time.perf_counter() - start)
        print(f"[{count} tokens, {rate:.1f} a second, {precision} on {device}]", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        if not all(map(importlib.util.find_spec, ("safetensors", "tokenizers", "huggingface_hub"))):
            raise ModelError("this example needs the chat extra: pip install '.[chat]'")
        _chat(options)
    except (ModelError, ContextFullError, shoal.ShoalError, MemoryError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
