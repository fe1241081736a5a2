"""The pages on debugging and testing run, and the messages that they quote are real."""

import re
from pathlib import Path

import pytest
from support.processes import run_python


@pytest.mark.parametrize("page", ["debugging", "testing"])
def test_the_samples_run_and_print_what_is_quoted(page, tmp_path):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    printed = run_python(tmp_path, "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), SHOAL_DEVICE="sim")
    for quoted in re.findall(r"```text\n(.*?)```", text, re.DOTALL):
        if "GB/s" not in quoted:  # a table of one machine's devices
            assert _without_places(quoted) in _without_places(printed)


def _without_places(text):
    return re.sub(r'File ".*", line \d+| *\^+', "", text)
