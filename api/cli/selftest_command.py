"""`shoal selftest`: checks a device against NumPy, and writes a report that is fit for a bug report."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.metadata
import platform
import sys
import textwrap
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

from shoal.cli.command_result import FAILED, Result
from shoal.cli.devices_command import describe_device, device_lines
from shoal.runtime.device import discovery
from shoal.runtime.device.api import device

if TYPE_CHECKING:
    from shoal.selftest.suite import Outcome

SUMMARY = "check that a device gives the right results"
DESCRIPTION = (
    "Runs a sample of the conformance suite and of the library on a device, against NumPy. Progress goes to standard "
    "error, and the report to standard output."
)

_PACKAGES = ("shoal", "numpy", "wgpu", "pyopencl", "vulkan")
_MAX_FAULT_LINES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", nargs="?", metavar="SPEC", help="the device (default: the default device)")
    parser.add_argument("--quick", action="store_true", help="only the driver's checks, and a few of the library's")


def run(options: argparse.Namespace) -> Result:
    from shoal.selftest.suite import checks_for, run_checks

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        tested = device(options.spec)
    checks = checks_for(tested, options.quick)

    def show_progress(name: str) -> None:
        """Comes before the check, so that the last line names one that crashes the driver."""
        print(f"[{list(checks).index(name) + 1}/{len(checks)}] {name}", file=sys.stderr, flush=True)

    outcomes = list(run_checks(tested, checks, show_progress))
    driver = discovery.parse(str(tested))[0][0].adapter.driver
    described = describe_device(tested, is_default=options.spec is None)
    traits, notes, system = sorted(tested._target.traits), [str(each.message) for each in caught], _system()
    lines = [
        ", ".join(f"{name} {version}" for name, version in system.items()),
        *device_lines(described),
        f"    driver: {driver or 'none'}",
        f"    traits: {', '.join(traits) or 'none'}",
        *notes,
        "",
        *_outcome_lines(outcomes, len(checks)),
    ]
    data = {
        "system": system,
        "device": described | {"driver": driver, "traits": traits},
        "warnings": notes,
        "checks": [dataclasses.asdict(outcome) | {"ok": outcome.fault is None} for outcome in outcomes],
    }
    return Result("selftest", data, "\n".join(lines), FAILED if any(each.fault for each in outcomes) else 0)


def _system() -> dict[str, str]:
    versions = {"platform": platform.platform(), "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _outcome_lines(outcomes: list[Outcome], planned: int) -> list[str]:
    lines = []
    for outcome in outcomes:
        lines.append(f"{'FAILED' if outcome.fault else 'ok':<7}{outcome.name:<18}{outcome.seconds:6.1f} s")
        lines += textwrap.indent(outcome.fault or "", " " * 7).splitlines()[:_MAX_FAULT_LINES]
    passed = sum(outcome.fault is None for outcome in outcomes)
    return [*lines, "", f"{passed} of {planned} checks passed, in {sum(each.seconds for each in outcomes):.0f} s."]
