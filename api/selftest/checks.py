"""A check is a function that runs something on the default device, and raises if the result is wrong."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from shoal.dsl.diagnostics import ShoalError
from shoal.runtime.device.api import Device

Check: TypeAlias = Callable[[Device], None]


class WrongResultError(AssertionError):
    """A device computed something other than NumPy did."""


def expect(what: str, found: object, expected: object, tolerance: float = 0) -> None:
    """`tolerance` is a share of the largest expected value."""
    ours, right = np.asarray(found), np.asarray(expected)
    if ours.shape != right.shape:
        raise WrongResultError(f"{what} has the shape {ours.shape}, not {right.shape}")
    agrees = np.abs(ours - right) <= tolerance * np.abs(right).max() if tolerance else ours == right
    if len(wrong := np.flatnonzero(~agrees)):
        first = wrong[0]
        raise WrongResultError(
            f"{what} has {len(wrong):,} of {right.size:,} elements wrong: "
            f"element {first} is {ours.flat[first]}, not {right.flat[first]}"
        )


def fault_of(check: Check, device: Device) -> str | None:
    """What the check finds wrong, if anything. A lost device says nothing of its driver's results, so that raises."""
    try:
        with device:
            check(device)
            device.synchronize()
    except (WrongResultError, ShoalError) as error:
        if device._context.driver.is_lost:
            raise
        return str(error) if isinstance(error, WrongResultError) else f"{type(error).__name__}: {error}"
    return None
