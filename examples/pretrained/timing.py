"""What the benchmarks have in common: their options, timing, and a table of checked results."""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

import shoal

from .weights import PRECISIONS

# For the logits' error, as a share of their norm, against `transformers` on the same rounded weights.
_TOLERANCES = {"f32": 1e-4, "f16": 0.02, "bf16": 0.05, "int8": 0.02, "int4": 0.02}

T = TypeVar("T")


class Row(NamedTuple):
    name: str
    precision: str
    rates: tuple[float | None, ...]  # higher is better
    logits: np.ndarray  # a row for each input, or for the first few


def parse_options(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Adds the common options, and gives `device` and `precision` their defaults."""
    parser.add_argument("--device", action="append", help="repeat for several (default: the best of each backend)")
    parser.add_argument("--precision", action="append", choices=PRECISIONS, help="repeat for several (default: f16)")
    parser.add_argument("--seconds", type=float, default=1.2, help="for each figure (default: %(default)s)")
    parser.add_argument("--kernels", action="store_true", help="show each kernel's time on the device")
    options = parser.parse_args(argv)
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        parser.error("this needs torch and transformers, to check the logits and to compare with")
    specs = options.device or dict.fromkeys(device.backend for device in shoal.devices() if device.backend != "sim")
    try:
        options.device = [str(shoal.device(spec)) for spec in specs]
    except shoal.DeviceError as error:
        parser.error(str(error))
    options.precision = options.precision or ["f16"]
    return options


def in_own_process(function: Callable[..., T], *arguments: object) -> T:
    """So that each contender has the device's memory to itself."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def rate(work: Callable[[], object], amount: float, seconds: float, prepare: Callable[[], object] = tuple) -> float:
    """How much `work` does in a second, if each call does `amount`: the median of the later half of the rounds.

    `prepare` comes before each round, untimed. Both have to wait for the device.
    """
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        prepare()
        begun = time.perf_counter()
        work()
        times.append(time.perf_counter() - begun)
    return amount / statistics.median(times[len(times) // 2 :])


def print_table(rows: Sequence[Row], columns: Mapping[str, Row], expected: Mapping[str, np.ndarray]) -> int:
    """`columns` gives each rate's heading, and the peer to set it against. Returns 1 if any logits are wrong."""
    headings = [cell for heading, peer in columns.items() for cell in (heading, f"Against {peer.name}")]
    _print_cells("Runtime", "Weights", *headings, "Error in the logits")
    print("|---" * (3 + len(headings)) + "|")
    are_right = True
    for row in rows:
        wanted, cells = expected[row.precision][: len(row.logits)], []
        error = np.max(np.linalg.norm(row.logits - wanted, axis=1) / np.linalg.norm(wanted, axis=1))
        is_right = error <= _TOLERANCES[row.precision]
        for k, (own, peer) in enumerate(zip(row.rates, columns.values(), strict=True)):
            cells += ["", ""] if own is None else [f"{own:,.1f}", f"{own / peer.rates[k]:.2f}"]
        cells = cells if is_right else ["wrong"] * len(cells)
        _print_cells(row.name, row.precision, *cells, f"{error:.1e}")
        are_right &= is_right
    return int(not are_right)


def _print_cells(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")
