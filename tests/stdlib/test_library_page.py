import re
from pathlib import Path

import shoal

PAGE = (Path(__file__).parents[2] / "docs/reference/library.md").read_text(encoding="utf-8")
SAMPLES = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))


def test_every_function_has_a_sample():
    homes = shoal._HOMES
    names = [f"shoal.{name}(" for name in homes if re.search(r"algorithms\.(transform|reduce|scan)\.", homes[name])]
    names += [f"view.{name}(" for name in shoal.view.__all__]
    assert [name for name in names if name not in SAMPLES] == []
