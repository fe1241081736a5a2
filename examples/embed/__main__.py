"""Searches sentences by meaning, or writes a web page that does."""

from __future__ import annotations

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

import shoal

from .bert import PRECISIONS


def _parser(default_model: str) -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--model", default=default_model, help="a folder, or a name on the hub (default: %(default)s)")
    samples = Path(__file__).with_name("sentences.txt")
    common.add_argument("--sentences", type=Path, default=samples, help="a UTF-8 file with one on each line")
    parser = argparse.ArgumentParser("python -m examples.embed", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    search = commands.add_parser("search", parents=[common], help="print the sentences nearest to a query")
    search.add_argument("query")
    search.add_argument("--device", help="such as vulkan, opencl or webgpu (default: the best one)")
    search.add_argument("--precision", choices=PRECISIONS, default="f32")
    export = commands.add_parser("export", parents=[common], help="write the page")
    export.add_argument("folder", type=Path)
    export.add_argument("--device", default="webgpu", help="to record on (default: %(default)s)")
    export.add_argument("--tokens", type=int, default=32, help="where the page cuts a query off (default: %(default)s)")
    export.add_argument("--onnxruntime", type=Path, help="onnxruntime-web's dist folder, to benchmark beside")
    return parser


def read_sentences(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} isn't UTF-8: save it again in that encoding") from None
    sentences = [line.strip() for line in lines if line.strip()]
    if not sentences:
        raise ValueError(f"{path} has no sentences")
    return sentences


def main(argv: Sequence[str] | None = None) -> int:
    if not all(map(importlib.util.find_spec, ("safetensors", "tokenizers", "huggingface_hub"))):
        print("error: this example needs the chat extra: pip install '.[chat]'", file=sys.stderr)
        return 1
    from .checkpoint import DEFAULT_MODEL, Embedder, ModelError
    from .site import write_site

    options = _parser(DEFAULT_MODEL).parse_args(argv)
    try:
        sentences = read_sentences(options.sentences)
        device = shoal.device(options.device)
        if options.command == "export":
            with shoal.device(f"{str(device).partition('+')[0]}+portable"):
                write_site(options.folder, options.model, sentences, options.tokens, options.onnxruntime)
            print(f"Wrote {options.folder}. Serve that folder, for instance with python -m http.server.")
            return 0
        with device:
            vectors = Embedder(options.model, options.precision).embed([options.query, *sentences])
            scores, places = shoal.top_k(shoal.matmul(vectors[1:], vectors[0]), min(3, len(sentences)))
        for score, place in zip(scores, places, strict=True):
            print(f"{score:.3f}  {sentences[place]}")
    except (ModelError, shoal.ShoalError, MemoryError, ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
