"""The benchmark: each job on each device, checked, and timed beside a peer in the same run."""

from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `shoal bench` with these arguments, and gives its exit status."""
    from shoal.bench.command import run

    return run(argv)
