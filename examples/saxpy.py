"""One kernel on the best device, a reduction of its result, its generated code, and every backend compared."""

import numpy as np

import shoal
from shoal import Array, add, f32, global_id, kernel, reduce


@kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]) -> None:
    i = global_id()
    y[i] = a * x[i] + y[i]


def main() -> None:
    x = shoal.asarray(np.random.default_rng(0).random(1_000_000), f32)
    y = shoal.zeros_like(x)
    saxpy[len(x)](2.0, x, y)
    print(f"On {x.device}, the sum is {reduce(y, add)}.\n")
    print(saxpy.source("wgsl", 2.0, x, y))
    report = shoal.compare(saxpy[len(x)], 2.0, x, y)
    print(report)
    report.check()


if __name__ == "__main__":
    main()
