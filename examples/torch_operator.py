"""A PyTorch operator written as one kernel: snake(x, a) = x + sin(a x)^2 / a. Shoal derives its backward pass.

It takes tensors on the CPU or on CUDA, in whichever float type they have.
"""

import math

import torch

import shoal
import shoal.torch
from shoal import Array, global_id, kernel


@kernel
def snake_kernel(x: Array, a: Array, y: Array) -> None:
    row, channel = global_id(0), global_id(1)
    y[row, channel] = x[row, channel] + math.sin(a[channel] * x[row, channel]) ** 2 / a[channel]


@shoal.torch.function
def snake(x: Array, a: Array) -> Array:
    """`x` has shape (rows, channels), and `a` has a frequency for each channel."""
    y = shoal.empty_like(x)
    snake_kernel[x.shape](x, a, y)
    return y


def main() -> None:
    where = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(5, 3, dtype=torch.float64, device=where, requires_grad=True)
    a = torch.tensor([0.5, 1.0, 2.0], dtype=torch.float64, device=where, requires_grad=True)
    torch.testing.assert_close(snake(x, a), x + torch.sin(a * x) ** 2 / a)
    # Threads add their shares of a gradient in any order, so two runs may differ by rounding.
    print("gradcheck passed:", torch.autograd.gradcheck(snake, (x, a), nondet_tol=1e-12))


if __name__ == "__main__":
    main()
