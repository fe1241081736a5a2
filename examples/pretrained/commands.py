"""What the command lines have in common."""

from __future__ import annotations

import argparse
import importlib.util
import sys
from collections.abc import Callable, Sequence

import shoal

from .files import ModelError
from .weights import PRECISIONS


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {number}")
    return number


def add_model_options(parser: argparse.ArgumentParser, model: str, precision: str) -> None:
    parser.add_argument("--model", default=model, help="a folder, or a name on the hub (default: %(default)s)")
    parser.add_argument("--device", help="such as vulkan, opencl or webgpu (default: the best one)")
    parser.add_argument(
        "--precision", choices=PRECISIONS, default=precision, help="of the weights (default: %(default)s)"
    )


def report(error: Exception) -> int:
    """Prints the error, and returns the exit status."""
    print(f"error: {error}", file=sys.stderr)
    return 1


def run(command: Callable[[], int], extra: str, modules: Sequence[str]) -> int:
    """The command's exit status. It needs those modules, which that extra installs."""
    try:
        if not all(map(importlib.util.find_spec, ("safetensors", "tokenizers", "huggingface_hub", *modules))):
            raise ModelError(f"this example needs the {extra} extra: pip install '.[{extra}]'")
        return command()
    except (ModelError, shoal.ShoalError, MemoryError, ValueError) as error:
        return report(error)
    except KeyboardInterrupt:
        return 130
