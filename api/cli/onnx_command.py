"""`shoal onnx`: says whether a model is supported, times it, and can export it."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from shoal.cli.command_result import Result, UsageError
from shoal.dsl.diagnostics import ShoalError

if TYPE_CHECKING:
    from shoal.onnx import Model, Port
    from shoal.onnx.tensors import Tensor

SUMMARY = "check, time or export an ONNX model"
DESCRIPTION = (
    "Loads a model, names whatever in it is unsupported, and times it on made-up inputs: random floats, integers "
    "that are 0, and masks that are 1. A size that the model leaves open is 1 unless it is given."
)

_TIMED_SECONDS, _MAX_RUNS = 1.0, 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an .onnx file")
    parser.add_argument("--device", metavar="SPEC", help="where to run it (default: the default device)")
    parser.add_argument(
        "--size", action="append", default=[], metavar="NAME=N", help="a size that the model names, such as batch=8"
    )
    parser.add_argument(
        "--input", action="append", default=[], metavar="NAME=FILE", help="an input's value, from a .npy file"
    )
    parser.add_argument("--export", type=Path, metavar="FOLDER", help="write a browser module for these shapes")


def run(options: argparse.Namespace) -> Result:
    try:
        from shoal.onnx import load
    except ModuleNotFoundError as error:
        raise ShoalError(str(error)) from None

    model = load(options.model, device=options.device)
    inputs = _inputs(model, dict(map(_pair, options.size)), dict(map(_pair, options.input)))
    try:
        outputs, first, later = _timed(model, inputs)
    except (IndexError, ValueError) as error:
        reason = " ".join([str(error), *getattr(error, "__notes__", ())])
        raise ValueError(f"the model loaded, but failed on these inputs (see --size and --input): {reason}") from None
    if options.export:
        model.export(options.export, **inputs)
    ports = {"inputs": _described(inputs), "outputs": _described(outputs)}
    lines = [f"{options.model} is supported on {model.device} ({model.device.name})."]
    for role, entries in ports.items():
        lines += [f"  {role[:-1]:<7}{each['name']!r}: {each['dtype']} {each['shape']}" for each in entries]
    lines.append(f"The first run took {first:.2f} s, and later ones {later * 1e3:.3f} ms, from host to host.")
    lines += [f"Wrote {options.export}."] if options.export else []
    data = {"device": str(model.device), **ports, "first_seconds": first, "seconds": later}
    return Result("onnx", data | {"export": options.export and str(options.export)}, "\n".join(lines))


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise UsageError(f"{text!r} needs the form NAME=VALUE")
    return name, value


def _inputs(model: Model, sizes: Mapping[str, str], files: Mapping[str, str]) -> dict[str, Tensor]:
    named = {size for port in model.inputs.values() for size in port.shape or () if isinstance(size, str)}
    for name, size in sizes.items():
        if name not in named or not size.isdecimal():
            raise UsageError(f"--size takes a whole number for one of {sorted(named)}, not {name}={size}")
    if unknown := files.keys() - model.inputs.keys():
        raise UsageError(f"the model has no input {min(unknown)!r}: its inputs are {[*model.inputs]}")
    needed = {name: port for name, port in model.inputs.items() if name in files or not port.is_optional}
    return {name: _read(files[name]) if name in files else _made_up(name, needed[name], sizes) for name in needed}


def _read(path: str) -> Tensor:
    from numpy.lib.format import read_array

    with open(path, "rb") as file:
        try:
            return read_array(file)
        except ValueError as error:
            raise ValueError(f"{path} isn't a whole .npy file: {error}") from None


def _made_up(name: str, port: Port, sizes: Mapping[str, str]) -> Tensor:
    import numpy as np

    if port.shape is None or port.dtype is None or port.is_sequence:
        raise UsageError(f"the model is supported, but doesn't give the shape of its input {name!r}: use --input")
    shape = [size if isinstance(size, int) else int(sizes.get(size or "", 1)) for size in port.shape]
    if port.dtype.kind in "biu" or "mask" in name:
        return np.full(shape, "mask" in name, port.dtype)
    return np.random.default_rng(0).random(shape, np.float32).astype(port.dtype)


def _timed(model: Model, inputs: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], float, float]:
    """The outputs, the seconds of the first run, and the median of those after the second, which records."""
    times: list[float] = []
    while len(times) < 3 or (sum(times[2:]) < _TIMED_SECONDS and len(times) < _MAX_RUNS):
        start = time.perf_counter()
        outputs = model(**inputs)
        times.append(time.perf_counter() - start)
    return outputs, times[0], statistics.median(times[2:])


def _described(tensors: Mapping[str, object]) -> list[dict[str, object]]:
    """A sequence or an empty optional has no type or shape."""
    return [
        {"name": name, "dtype": str(getattr(x, "dtype", "")), "shape": [*getattr(x, "shape", ())]}
        for name, x in tensors.items()
    ]
