import re
from pathlib import Path

import pytest
from support.processes import run_python


@pytest.mark.parametrize("page", ["arrays", "devices", "tuning"])
def test_the_samples_run(page, tmp_path):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    samples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    quiet = "import sys\nsys.stderr = sys.stdout  # on a slow machine, tuning shows its progress\n"
    assert run_python(tmp_path, quiet + "\n".join(samples), SHOAL_DEVICE="sim")
