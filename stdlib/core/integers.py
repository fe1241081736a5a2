"""Arithmetic on sizes and counts."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(count: int, step: int) -> int:
    """The least multiple of `step` that is at least `count`."""
    return (count + step - 1) // step * step


def next_power_of_two(n: int) -> int:
    """Host code: the least that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def powers_of_two(width: int, first: int = 1) -> tuple[int, ...]:
    """Host code: the powers of two from `first`, which is one of them, that are below `width`."""
    return tuple(1 << k for k in range(int(first).bit_length() - 1, int(width - 1).bit_length()))
