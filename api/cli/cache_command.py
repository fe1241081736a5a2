"""`shoal cache`: shows or clears the disk cache."""

from __future__ import annotations

import argparse

from shoal.cli.command_result import FAILED, Result
from shoal.runtime.device.disk_cache import DRIVERS, KERNELS, SHADERS, TUNING, cache_folder

SUMMARY = "show or clear the disk cache"
DESCRIPTION = "Shows or clears the kernels, shaders and tuning records on disk. SHOAL_CACHE_DIR moves their folder."

_SECTIONS = {"kernels": KERNELS, "shaders": SHADERS, "tuning": TUNING, "drivers": DRIVERS}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show", help="default: show")
    parser.add_argument("--only", choices=tuple(_SECTIONS), help="just this part of the cache")


def run(options: argparse.Namespace) -> Result:
    sections, lines, left = {}, [str(cache_folder())], 0
    for name in [options.only] if options.only else _SECTIONS:
        entries = before = _SECTIONS[name].entries()
        if options.action == "clear":
            _SECTIONS[name].clear()
            entries = _SECTIONS[name].entries()
            left += len(set(entries) & set(before))
        size, removed = sum(size for _, size, _ in entries), len(set(before) - set(entries))
        sections[name] = {"entries": len(entries), "bytes": size, "removed": removed}
        cleared = f" ({removed:,} removed)" if options.action == "clear" else ""
        lines.append(f"  {name:<8} {len(entries):,} entries, {size / 2**20:,.1f} MiB{cleared}")
    stderr = f"shoal cache: {left:,} entries can't be removed; check the folder's permissions" if left else ""
    data = {"folder": str(cache_folder()), "sections": sections}
    return Result("cache", data, "\n".join(lines), FAILED if left else 0, stderr)
