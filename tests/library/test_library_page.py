import re
from pathlib import Path

from support.processes import run_python

import shoal.stdlib

PAGE = (Path(__file__).parents[2] / "docs" / "library.md").read_text(encoding="utf-8")
SAMPLES = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))


def test_the_samples_run(tmp_path):
    assert run_python(tmp_path, SAMPLES + "print('done')", SHOAL_DEVICE="sim").strip() == "done"


def test_every_function_has_a_sample():
    homes = shoal.stdlib._HOMES
    names = [f"shoal.{name}(" for name in homes if homes[name].startswith(("mapping", "reducing", "scanning"))]
    names += [f"view.{name}(" for name in shoal.view.__all__]
    assert [name for name in names if name not in SAMPLES] == []
