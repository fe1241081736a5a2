"""Proves that the sanitizer finds things: breaks each barrier and atomic of the library and the examples in turn.

    python scripts/mutate.py [PYTEST ARGUMENTS]

The workload is the tests of the library and the examples, on simulated devices; arguments narrow it to some.
Every mutant has to be reported, or listed with its reason in tests/backends/sim/harmless_mutants.toml.
"""

import os
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
WORKLOAD = ("tests/stdlib", "tests/examples")
QUIET = ("-q", "-W", "ignore::pytest.PytestAssertRewriteWarning")


def main(selection: list[str]) -> int:
    sys.path.insert(0, str(ROOT / "tests"))
    os.environ.update(SHOAL_TEST_DEVICES="sim", SHOAL_VERIFY_IR="0")
    from support.mutants import Hunt, sites_in

    harmless = tomllib.loads((ROOT / "tests/backends/sim/harmless_mutants.toml").read_text())
    sites = sites_in([ROOT / "examples", ROOT / "stdlib"])
    with Hunt(sites).running():
        failed = pytest.main([*QUIET, *(selection or [str(ROOT / tests) for tests in WORKLOAD])])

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
