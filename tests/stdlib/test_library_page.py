import re
from pathlib import Path

import shoal.stdlib

PAGE = (Path(__file__).parents[2] / "docs" / "library.md").read_text(encoding="utf-8")
SAMPLES = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))


def test_every_function_has_a_sample():
    homes = shoal.stdlib._HOMES
    names = [f"shoal.{name}(" for name in homes if homes[name].split(".")[1] in ("transform", "reduce", "scan")]
    names += [f"view.{name}(" for name in shoal.view.__all__]
    assert [name for name in names if name not in SAMPLES] == []
