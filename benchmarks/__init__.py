"""The benchmark: each job on each device, checked, and timed beside a peer in the same run.

`command` is `shoal bench`. `jobs` defines a job, and the `*_jobs` modules register them. `cuda`, `triton_peers` and the
`.cu` files are the peers. `measuring` times, and `tables` prints. `variants` sweeps policies, under their
`former_names` too, and `tuning` keeps the best. `start_up` measures import and compile times.
"""

from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `shoal bench` with these arguments, and gives its exit status."""
    from shoal.bench.command import run

    return run(argv)
