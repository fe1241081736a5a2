"""Runs the Python samples of each page, top to bottom, as one program."""

import re
from pathlib import Path

import pytest
from support.processes import run_python

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))) if "```python" in page.read_text()
]
_QUIET = "import sys\nsys.stderr = sys.stdout  # on a slow machine, tuning shows its progress\n"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def without_places(text):
    return re.sub(r'File ".*", line \d+| *\^+', "", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_samples_run_and_print_what_is_quoted(page, tmp_path):
    printed = run_python(tmp_path, _QUIET + "\n".join(blocks(page, "python")), SHOAL_DEVICE="sim")
    for quoted in blocks(page, "text"):
        if "GB/s" not in quoted:  # a table of one machine's devices
            assert without_places(quoted) in without_places(printed)


def test_the_files_that_the_manual_names_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")))
    named = set(re.findall(r"`((?:api|backends|dsl|runtime|scripts|stdlib|tests)/[a-z_0-9/.-]*)`", text))
    assert len(named) > 30
    assert [path for path in sorted(named) if not (ROOT / path).exists()] == []


def test_the_links_that_the_site_does_not_check_lead_somewhere():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("*.md"))
    links = re.findall(r"\]\((docs/[^)#]*)#?([^)]*)\)", text)
    assert len(links) > 30
    for path, anchor in links:
        headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text(encoding="utf-8"), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)]
