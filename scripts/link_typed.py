"""Mirrors the installed package's layout with links, since mypy and editors can't follow setuptools' folder map."""

import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def link_package(mirror: Path) -> None:
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    wanted = {entry.name: entry for entry in (ROOT / folders.pop("shoal")).iterdir() if entry.name != "__pycache__"}
    wanted |= {package.removeprefix("shoal."): ROOT / folder for package, folder in folders.items()}
    mirror.mkdir(parents=True, exist_ok=True)
    for link in mirror.iterdir():
        if link.is_symlink() and link.readlink() != wanted.get(link.name):
            link.unlink()
    for name, source in wanted.items():
        if not (mirror / name).is_symlink():
            (mirror / name).symlink_to(source)


if __name__ == "__main__":
    link_package(Path(sys.argv[1]))
