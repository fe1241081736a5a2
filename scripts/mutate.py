"""Proves that the sanitizer finds things: breaks each barrier and atomic of the library and the examples in turn.

    python scripts/mutate.py [PYTEST ARGUMENTS]

The workload is the library's tests on simulated devices, and then the examples; arguments narrow it to some tests.
Every mutant has to be reported, or listed with its reason in tests/checking/harmless_mutants.toml.
"""

import contextlib
import io
import os
import runpy
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def main(selection: list[str]) -> int:
    sys.path.insert(0, str(ROOT / "tests"))
    os.environ.update(SHOAL_TEST_DEVICES="sim", SHOAL_VERIFY_IR="0")
    from support.mutants import Hunt, find_sites

    import shoal

    harmless = tomllib.loads((ROOT / "tests/checking/harmless_mutants.toml").read_text())
    examples = sorted((ROOT / "examples").glob("*.py"))
    sites = find_sites(sorted([*(ROOT / "stdlib").rglob("*.py"), *(ROOT / "examples").rglob("*.py")]))
    with Hunt(sites).running():
        failed = pytest.main(["-q", *(selection or [str(ROOT / "tests/library")])])
        for example in [] if selection else examples:
            if any(filename == os.path.realpath(example) for filename, _, _ in sites):
                sys.argv = [str(example)]
                with shoal.device("sim"), contextlib.redirect_stdout(io.StringIO()):
                    runpy.run_path(str(example), run_name="__main__")

    tally: Counter[str] = Counter()
    for site in sites.values():
        status = "harmless" if site.status == "survived" and site.name in harmless else site.status
        status = "wrongly listed" if site.report and site.name in harmless else status
        tally[status] += 1
        detail = site.report or harmless.get(site.name, f"{site.tries} tries")
        print(f"{status:<9} {site.name} (line {site.line}): {detail}")
    for name in harmless.keys() - {site.name for site in sites.values()}:
        tally["wrongly listed"] += 1
        print(f"{name} is listed as harmless, but there is no such site")
    print(f"\n{len(sites)} mutants: {', '.join(f'{count} {status}' for status, count in tally.most_common())}")
    accepted = {"reported", "harmless", *(["unreached"] if selection else [])}
    return int(bool(failed or tally.keys() - accepted))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
