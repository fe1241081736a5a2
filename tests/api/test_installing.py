"""Installs from an sdist, a wheel and a git URL, each into a new environment, and runs the opening example there.

Nothing is downloaded: the environments get links to the declared dependencies, and to nothing else, from this one.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"]


def run(*command, cwd, **changes):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=environment | changes, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link_requirements(requirements, site, seen):
    for requirement in map(Requirement, requirements):
        if requirement.name not in seen and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            seen.add(requirement.name)
            found = metadata.distribution(requirement.name)
            for entry in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (site / entry).exists():
                    (site / entry).symlink_to(found.locate_file(entry))
            link_requirements(found.requires or (), site, seen)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the files that make the package, as they are now."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in FOLDERS.values():
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    run("git", *identity, "commit", "--quiet", "--no-verify", "--message=Test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def built(checkout, tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=checkout)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}


def package_files(checkout):
    return {
        Path(*package.split("."), file.relative_to(checkout / name)).as_posix()
        for package, name in FOLDERS.items()
        for file in (checkout / name).rglob("*")
        if file.is_file()
    }


def test_each_way_of_installing_gives_every_file_and_runs_the_example(checkout, built, tmp_path):
    wanted = package_files(checkout)
    assert {name for name in zipfile.ZipFile(built["wheel"]).namelist() if name.startswith("shoal/")} == wanted
    for form, source in (built | {"git": f"git+{checkout.as_uri()}"}).items():
        home = tmp_path / form
        venv.create(home, symlinks=True)
        paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
        site, scripts = Path(paths["purelib"]), Path(paths["scripts"])
        link_requirements(PROJECT["project"]["dependencies"], site, set())
        tools = tmp_path / f"{form}-tools"  # seen only while building
        tools.mkdir()
        link_requirements([*PROJECT["build-system"]["requires"], "pip"], tools, set())
        options = (
            "--no-index",
            "--no-build-isolation",
            "--no-compile",
            "--no-cache-dir",
            "--disable-pip-version-check",
        )
        run(scripts / "python", "-m", "pip", "install", *options, source, cwd=home, PYTHONPATH=str(tools))
        assert {file.relative_to(site).as_posix() for file in (site / "shoal").rglob("*") if file.is_file()} == wanted
        shutil.copy(ROOT / "examples" / "saxpy.py", home)
        printed = run(scripts / "python", "saxpy.py", cwd=home)
        assert "the sum is 1000" in printed
        assert "@compute" in printed
    assert "sim" in run(scripts / "shoal", "devices", cwd=home)
