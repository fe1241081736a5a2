"""Each layer imports only those below it, and the drivers load on first use."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["dsl", "backends", "runtime", "stdlib"]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield node.module


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_downward(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    imports = [(path, name) for path in (ROOT / layer).rglob("*.py") for name in imported_modules(path)]
    own = [(str(path.relative_to(ROOT)), name) for path, name in imports if name.partition(".")[0] == "shoal"]
    assert own
    assert [(path, name) for path, name in own if [*name.split("."), ""][1] not in allowed] == []


def test_importing_shoal_loads_no_driver():
    program = "import sys, shoal; print(sorted({'wgpu', 'pyopencl', 'vulkan', 'lark'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
