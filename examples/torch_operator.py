"""A PyTorch operator whose forward and backward passes are kernels: snake(x, a) = x + sin(a x)^2 / a.

The kernels take the tensors as they are, on the CPU or on CUDA, and in whichever float type they have.
"""

import math
from typing import Any

import torch

from shoal import Array, global_id, kernel


@kernel
def snake_forward(x: Array, a: Array, y: Array) -> None:
    row, channel = global_id(0), global_id(1)
    y[row, channel] = x[row, channel] + math.sin(a[channel] * x[row, channel]) ** 2 / a[channel]


@kernel
def snake_backward(x: Array, a: Array, dy: Array, dx: Array, da: Array) -> None:
    """One thread for each channel, as all of a channel's rows add to its `da`."""
    channel = global_id()
    rate, total = a[channel], da.dtype(0)
    for row in range(len(x)):
        angle = rate * x[row, channel]
        dx[row, channel] = dy[row, channel] * (1 + math.sin(2 * angle))
        total += dy[row, channel] * (angle * math.sin(2 * angle) - math.sin(angle) ** 2) / rate**2
    da[channel] = total


@torch.library.custom_op("shoal_examples::snake", mutates_args=())
def snake(x: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
    """`x` has shape (rows, channels), and `a` has a frequency for each channel."""
    y = torch.empty_like(x)
    snake_forward[x.shape](x.detach(), a.detach(), y)
    return y


@torch.library.custom_op("shoal_examples::snake_gradients", mutates_args=())
def snake_gradients(x: torch.Tensor, a: torch.Tensor, dy: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    dx, da = torch.empty_like(x), torch.empty_like(a)
    snake_backward[len(a)](x.detach(), a.detach(), dy.detach(), dx, da)
    return dx, da


def save_inputs(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


snake.register_autograd(lambda ctx, dy: snake_gradients(*ctx.saved_tensors, dy), setup_context=save_inputs)
# torch.compile traces with tensors that have no memory, and so needs the results' shapes.
snake.register_fake(lambda x, a: torch.empty_like(x))
snake_gradients.register_fake(lambda x, a, dy: (torch.empty_like(x), torch.empty_like(a)))


def main() -> None:
    where = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(5, 3, dtype=torch.float64, device=where, requires_grad=True)
    a = torch.tensor([0.5, 1.0, 2.0], dtype=torch.float64, device=where, requires_grad=True)
    torch.testing.assert_close(snake(x, a), x + torch.sin(a * x) ** 2 / a)
    print("gradcheck passed:", torch.autograd.gradcheck(snake, (x, a)))


if __name__ == "__main__":
    main()
