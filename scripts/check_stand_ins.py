"""Runs the selftest on stand-ins for hardware that this machine doesn't have.

    python scripts/check_stand_ins.py [NAME ...] [--whole]

A stand-in is another CPU driver, or one of the usual ones under another device's limits and traits.
"""

import argparse
import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.targets import APPLE_OPENCL, METAL

import shoal
from shoal.selftest.suite import checks_for, run_checks

SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json"


def imitating(other):
    """The other device's target, with the subgroups and the faults of the driver that really runs the code."""

    def changed(own):
        features = other.features & own.features
        quirks = own.portable().traits | {"unpinned_subgroups"} & own.traits
        width = own.subgroup_size if "subgroups" in features else 1
        traits = other.traits & own.traits | other.portable().traits | quirks
        limits = dataclasses.replace(other.limits, max_array_bytes=own.limits.max_array_bytes)
        kept = {"inline_param_bytes": own.inline_param_bytes, "stack_bytes": own.stack_bytes, "kind": own.kind}
        return dataclasses.replace(other, features=features, traits=traits, limits=limits, subgroup_size=width, **kept)

    return changed


def with_half_subgroups(own):
    """Two of Shoal's subgroups in each of the hardware's, as on 64-wide GPUs."""
    traits = own.traits | {"wider_subgroups", "unpinned_subgroups"}
    return dataclasses.replace(own, subgroup_size=own.subgroup_size // 2, traits=traits)


# For each: the backend, the environment, and what to make of the driver's own target.
STAND_INS = {
    "swiftshader": ("webgpu", dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), SWIFTSHADER), None),
    "narrow-lavapipe": ("vulkan", {"LP_NATIVE_VECTOR_WIDTH": "128"}, None),
    "wave64": ("vulkan", {}, with_half_subgroups),
    "metal": ("webgpu", {}, imitating(METAL)),
    "apple-opencl": ("opencl", {}, imitating(APPLE_OPENCL)),
}


def check_here(name, whole):
    backend, _, changed = STAND_INS[name]
    device = shoal.device(backend)
    if changed:
        device = shoal.Device(backend, name, backend, device._context, changed(device._target))
    outcomes = list(run_checks(device, checks_for(device, quick=not whole)))
    faults = [f"  {outcome.name}: {outcome.fault}" for outcome in outcomes if outcome.fault]
    seconds, width = sum(outcome.seconds for outcome in outcomes), device._target.subgroup_size
    print(
        f"{name}, with subgroups of {width}: {len(faults)} of {len(outcomes)} failed, in {seconds:.0f} s",
        *faults,
        sep="\n",
    )
    return int(bool(faults))


def check_apart(name, whole):
    if name == "swiftshader" and not Path(SWIFTSHADER).exists():
        print("swiftshader: not run, as Debian's chromium isn't installed")
        return int(os.environ.get("SHOAL_REQUIRE_BACKENDS") == "1")
    environment = os.environ | STAND_INS[name][1] | {"SHOAL_CHECK_DRIVER": "0"}
    return subprocess.run([sys.executable, __file__, "--here", name, *["--whole"] * whole], env=environment).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(STAND_INS)} (default: all)")
    parser.add_argument("--whole", action="store_true", help="run the whole selftest, rather than its quick form")
    parser.add_argument("--jobs", type=int, default=1, help="how many to run at once")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(STAND_INS):
        parser.error(f"there is no stand-in {unknown.pop()}")
    if options.here:
        return check_here(options.here, options.whole)
    with ThreadPoolExecutor(options.jobs) as pool:
        statuses = list(pool.map(lambda name: check_apart(name, options.whole), options.names or STAND_INS))
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
