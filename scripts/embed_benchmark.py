"""Presses the Benchmark button of a page that `python -m examples.embed export` wrote, and prints its table.

Usage: python scripts/embed_benchmark.py FOLDER [ROUNDS]. It uses headless Chromium's software GPU, as the tests do.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.pages import chromium, serving

_READY = "!document.getElementById('controls').disabled"


def main(folder: str, rounds: str = "9") -> None:
    with serving(folder) as url, chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(0)
        page.goto(f"{url}/index.html?rounds={int(rounds)}")
        page.wait_for_function(_READY, polling=500)
        page.click("#benchmark")
        page.wait_for_function(_READY, polling=500)
        print(f"Chromium {browser.version}. {page.inner_text('#status')}\n{page.inner_text('#results')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
