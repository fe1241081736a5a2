"""`shoal devices`: lists the devices, and what to install for a missing backend."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import warnings
from typing import Any

from shoal.backends.registry import BACKENDS
from shoal.cli.command_result import FAILED, Result
from shoal.dsl.diagnostics import DeviceError
from shoal.runtime.device import installed_gpus
from shoal.runtime.device.api import Device, device, devices, missing_backends

SUMMARY = "list the devices, and why any backend is missing"
DESCRIPTION = "Lists the usable devices, best first, and for each missing backend the reason and what to install."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", nargs="*", metavar="SPEC", help="show only these, and fail if one is unavailable")


def run(options: argparse.Namespace) -> Result:
    found, reasons = ([], {}) if options.specs else (devices(), missing_backends())
    for spec in options.specs:
        try:
            found.append(device(spec))
        except DeviceError as error:
            reasons[spec] = str(error)
    default = None
    with contextlib.suppress(DeviceError), warnings.catch_warnings(action="ignore"):
        default = None if options.specs else device()
    usable = [describe_device(each, each is default) for each in found]
    missing = [{"backend": name, "reason": why, "install": install_line(name)} for name, why in reasons.items()]
    lines = [line for each in usable for line in device_lines(each)]
    for each in missing:
        lines += [f"{each['backend']}  missing", f"    {each['reason']}"]
        lines += [f"    On this system: {each['install']}"] if each["install"] else []
    reached = {each._target.vendor for each in found if each._target.kind == "gpu"}
    unreached = [] if options.specs else [name for name in installed_gpus.installed_vendors() if name not in reached]
    advice = [installed_gpus.advice(vendor) for vendor in unreached]
    status = FAILED if options.specs and missing else 0
    return Result(
        "devices", {"devices": usable, "missing": missing, "advice": advice}, "\n".join(lines + advice), status
    )


def install_line(backend: str) -> str | None:
    """The command that installs a driver that needs no GPU. A GPU's own comes from its vendor."""
    commands = BACKENDS[backend].install if backend in BACKENDS else {}
    return next((commands[system] for system in installed_gpus.system_names() if system in commands), None)


def describe_device(each: Device, is_default: bool) -> dict[str, Any]:
    return {
        "spec": str(each),
        "backend": each.backend,
        "name": each.name,
        "kind": each._target.kind,
        "default": is_default,
        "subgroup_size": each._target.subgroup_size,
        "features": sorted(each.features),
        "limits": dataclasses.asdict(each.limits),
    }


def device_lines(each: dict[str, Any]) -> list[str]:
    limits = each["limits"]
    return [
        f"{each['spec']}  {each['name']}  [{each['kind']}{', default' * each['default']}]",
        f"    features: {', '.join(each['features']) or 'none'}",
        f"    arrays to {limits['max_array_bytes'] >> 20:,} MiB, groups to {limits['max_group_size']:,} threads, "
        f"{limits['max_shared_bytes'] >> 10:,} KiB shared, subgroups of {each['subgroup_size']}",
    ]
