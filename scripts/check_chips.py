"""Compiles the library for GPUs that this machine doesn't have, and reports registers and spills. Nothing runs.

    python scripts/check_chips.py [CHIP ...] [--jobs JOB ...]

The kernels are those of `shoal bench`'s jobs, which may carry sweeps as they do there. The compilers come from
`install-chip-compilers.sh`. The exit status is 1 if any kernel spills or fails to compile.
"""

import argparse
import contextlib
import dataclasses
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

CHIPS = Path(__file__).parents[1] / "build" / "chips"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
# Each chip's Vulkan driver in Mesa, the shim that stands in for the kernel, and the shim's settings.
MESA_CHIPS = {
    "rdna3": ("radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"}),
    "renoir": ("radeon", "amdgpu", {"AMDGPU_GPU_ID": "renoir"}),
    "m1": ("asahi", "asahi", {}),
}
INTEL_CHIPS = {"tiger-lake": "tgllp"}  # by ocloc's names
JOBS = ("core", "library", "ml")
ELEMENTS = 1 << 22  # enough to take the kernels for large inputs


class IdleProgram:
    def launch(self, *args):
        """Runs nothing."""


def within(root, program, *preloads):
    """The command that runs a program on an unpacked tree's libraries, its C library included."""
    libraries = [root / LIBRARIES, root / "lib/x86_64-linux-gnu"]
    loader = next(path for folder in libraries if (path := folder / "ld-linux-x86-64.so.2").exists())
    preloading = [word for name in preloads for word in ("--preload", libraries[0] / name)]
    return [loader, "--library-path", ":".join(map(str, [*libraries, f"/{LIBRARIES}"])), *preloading, program]


def mesa_statistics(log):
    """Registers and spills, from the statistics that RADV or Asahi gives for a pipeline."""
    numbers = {name.lower(): int(value) for name, value in re.findall(r"([\w -]+?): (\d+)(?:, |$)", log, re.MULTILINE)}
    return numbers.get("vgprs") or numbers["gprs"], numbers.get("spilled vgprs", numbers.get("spills"))


def intel_statistics(source, chip):
    """A thread always has 128 registers there, so only the bytes that spill are of interest."""
    root = CHIPS / "intel"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cl").write_text(source, encoding="utf-8")
        command = [*within(root, root / "usr/bin/ocloc"), "compile", "-file", "kernel.cl", "-device", chip]
        command += ["-options", "-cl-std=CL3.0"] if "sub_group" in source else []
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    spilled = re.search(r"spilled around (\d+)", done.stdout)
    return 128, int(spilled[1]) if spilled else 0


def open_mesa_chip(note):
    import shoal

    device = shoal.device("vulkan")
    driver = device._context.driver
    compile_shader = driver.compile

    def compile_and_note(shader, cache):
        with contextlib.redirect_stderr(io.StringIO()) as log:
            program = compile_shader(shader, cache)
        note(shader.name, *mesa_statistics(log.getvalue()))
        return program

    driver.compile = compile_and_note
    return device


def open_intel_chip(chip, note):
    from support.targets import TIGER_LAKE

    from shoal.runtime.device.api import simulator

    def compile_and_note(shader, cache):
        note(shader.name, *intel_statistics(shader.source, chip))
        return IdleProgram()

    device = simulator(TIGER_LAKE, sanitize=False)
    device._context.driver.compile = compile_and_note
    return device


def wide_softmax(job):
    """The benchmark's rows are short. Long ones take large groups, whose threads have fewer registers."""
    import shoal

    def ours(device):
        rows = [shoal.zeros((4, length), device=device) for length in (8_192, 16_384, 65_536)]
        return SimpleNamespace(run=lambda: [shoal.nn.softmax(x) for x in rows])

    return dataclasses.replace(job, name="wide softmax", inputs=lambda size: (), ours=ours)


def check_here(chip, requests):
    """Prints a row for each job: its kernels' most registers, and those that spill. Gives the number of faults."""
    import shoal
    from shoal.bench.command import plan_of
    from shoal.bench.measuring import size_on

    compiled, faults = [], 0

    def note(*kernel):
        compiled.append(kernel)

    device = open_intel_chip(INTEL_CHIPS[chip], note) if chip in INTEL_CHIPS else open_mesa_chip(note)
    print(f"{chip}: subgroups of {device._target.subgroup_size}")
    plan = plan_of(requests)
    plan += [(wide_softmax(job), variants) for job, variants in plan if job.name == "softmax"]
    for job, variants in plan:
        for variant in variants:
            compiled.clear()
            try:
                with variant.applied():
                    job.ours(device, *job.inputs(size_on(device, job, ELEMENTS))).run()
                    device.synchronize()
                problems = [f"{name} spills {spills}" for name, _, spills in compiled if spills]
            except (shoal.ShoalError, RuntimeError) as error:
                problems = [f"failed: {str(error)[:200]}"]
            if compiled or problems:
                most = max((registers for _, registers, _ in compiled), default=0)
                label = f"{job.name} {variant.label}"
                print(f"  {label:<24}{len(compiled):>3} kernels{most:>5} registers  {', '.join(problems)}", flush=True)
            faults += len(problems)
    return faults


def check_apart(chip, requests):
    """Runs `check_here` in a process that has only the chip's driver."""
    command, settings = [sys.executable], {"SHOAL_CHECK_DRIVER": "0", "PYTHONPATH": str(CHIPS.parents[1] / "tests")}
    if chip in MESA_CHIPS:
        (driver, shim, own), root = MESA_CHIPS[chip], CHIPS / "mesa"
        command = within(root, sys.executable, f"lib{shim}_noop_drm_shim.so")
        manifest = str(root / f"usr/share/vulkan/icd.d/{driver}_icd.json")
        settings |= own | {"VK_DRIVER_FILES": manifest, "SHOAL_BUILD_LOG": "1"}
    return subprocess.run(
        [*command, __file__, "--here", chip, "--jobs", *requests], env=os.environ | settings
    ).returncode


def main():
    every = [*MESA_CHIPS, *INTEL_CHIPS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("chips", nargs="*", metavar="CHIP", help=f"{', '.join(every)} (default: all)")
    parser.add_argument("--jobs", nargs="+", default=JOBS, help="as for `shoal bench`")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.chips) - set(every):
        parser.error(f"there is no chip {unknown.pop()}")
    if options.here:
        return int(check_here(options.here, options.jobs) > 0)
    statuses = [check_apart(chip, options.jobs) for chip in options.chips or every]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
