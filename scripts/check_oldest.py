"""Installs Shoal with the oldest version of each dependency that it states, and runs the quick selftest on that.

    python scripts/check_oldest.py [SPEC ...]

The environment is kept in build/oldest. Use the oldest Python that Shoal allows, for which those versions have wheels.
"""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENVIRONMENT = ROOT / "build" / "oldest"
SPECS = ("sim", "vulkan", "opencl", "webgpu")


def main():
    stated = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    oldest = [requirement.replace(">=", "==") for requirement in stated]
    python = ENVIRONMENT / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    venv.create(ENVIRONMENT)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*install, "--disable-pip-version-check", *oldest, ROOT], check=True)
    environment = os.environ | {"SHOAL_CACHE_DIR": str(ENVIRONMENT / "cache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    failed = 0
    for spec in sys.argv[1:] or SPECS:
        command = [python, "-m", "shoal", "selftest", spec, "--quick"]
        done = subprocess.run(command, cwd=ENVIRONMENT, env=environment, capture_output=True, text=True)
        print(f"{spec}:", done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1], flush=True)
        failed |= done.returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
