"""Shoal's own start-up costs: `python -m shoal.bench.start_up`. Each is the least of five CPU times."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal.backends import build
from shoal.dsl.front import entry
from shoal.dsl.target import Limits, Target
from shoal.runtime.device.api import simulator
from shoal.runtime.jit import specializations

_TRIES = 5
_GPU = Target(
    "glsl", "gpu", features=frozenset({"subgroups"}), limits=Limits(max_shared_bytes=48 << 10), subgroup_size=32
)
_IMPORT = "import time, numpy; start = time.process_time(); {}; print(time.process_time() - start)"
_BLOCK = """\
    v{k} = x[i] * {k} + total
    if v{k} > n:
        total += max(v{k}, y[i]) / 2
    for j in range(n):
        total -= y[j] * v{k}
"""


def import_seconds(statement: str) -> float:
    command = [sys.executable, "-c", _IMPORT.format(statement)]
    return min(float(subprocess.check_output(command)) for _ in range(_TRIES))


def kernel_seconds(lines: int, threads: int = 1000) -> float:
    """The compile time from Python to shader text, for a kernel of loops, branches and checked loads."""
    body = "".join(_BLOCK.format(k=k) for k in range(lines // _BLOCK.count("\n")))
    times, x = [], np.zeros(4, np.float32)
    for attempt in range(_TRIES):
        text = f"@kernel\ndef k{attempt}(x, y, n):\n    i, total = global_id(), 0.0\n{body}    x[i] = total"
        made = shoal.from_source(text, {"kernel": shoal.kernel, "global_id": shoal.global_id})
        start = time.process_time()
        made[threads].source("glsl", x, x.copy(), 3)
        times.append(time.process_time() - start)
    return min(times)


def sort_seconds() -> float:
    """The compile time of a GPU's radix sort. The simulator stands in for the GPU, and its own time is left out."""
    spent = [0.0]

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **named: Any) -> Any:
            start = time.process_time()
            result = function(*args, **named)
            spent[-1] += time.process_time() - start
            return result

        return wrapper

    originals: Any = entry.compile_kernel, build.build
    entry.compile_kernel, build.build = map(timed, originals)
    try:
        for _ in range(_TRIES):
            with simulator(_GPU, sanitize=False):
                shoal.sort(np.arange(20_000, dtype=np.uint32))
            spent.append(0.0)
            specializations._kernel_cache.cache_clear()
    finally:
        entry.compile_kernel, build.build = originals
    return min(spent[:-1])


def main() -> None:
    os.environ["SHOAL_KERNEL_CACHE"] = "0"
    figures = {
        "import shoal, beyond NumPy": import_seconds("import shoal"),
        "from shoal import kernel, global_id, Array": import_seconds("from shoal import kernel, global_id, Array"),
        **{f"compiling {lines:,} lines": kernel_seconds(lines) for lines in (30, 200, 2000)},
        "compiling 30 lines for a large launch": kernel_seconds(30, 1 << 24),
        "compiling a radix sort": sort_seconds(),
    }
    for name, seconds in figures.items():
        print(f"{name}: {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
