"""The shape of the source: imports point downward, form no cycle, and are written as imports."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["dsl", "backends", "runtime", "stdlib"]
ACYCLIC_LAYERS = ["runtime", "stdlib"]
PATHS = {
    ".".join(("shoal", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*.py")
}
TREES = {module: ast.parse(path.read_text(encoding="utf-8")) for module, path in PATHS.items()}


def modules_in(layer):
    return [module for module in PATHS if module.split(".")[1] == layer]


def imports_of(node, with_types=True):
    """The modules of Shoal that are imported anywhere under the node, inside functions too."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, f"a relative import of {node.module}"
        names = [name if (name := f"{node.module}.{alias.name}") in PATHS else node.module for alias in node.names]
    else:
        is_skipped = not with_types and isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        children = node.orelse if is_skipped else ast.iter_child_nodes(node)
        names = [name for child in children for name in imports_of(child, with_types)]
    return {name for name in names if name.partition(".")[0] == "shoal"}


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def module_strings(tree):
    """Strings that spell a module's path, and whatever is written out as the argument of a dynamic import."""
    path = re.compile(rf"(shoal\.)?({'|'.join(LAYERS)})\.[\w.]*")
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and path.fullmatch(node.value):
            yield node.value
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from (ast.unparse(arg) for arg in node.args if not isinstance(arg, ast.Name))


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_downward(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    imports = [(module, name) for module in modules_in(layer) for name in imports_of(TREES[module])]
    assert imports
    assert [(module, name) for module, name in imports if [*name.split("."), ""][1] not in allowed] == []
    assert [module for module, name in imports if name == "shoal.stdlib"] == [], "its lazy names would hide imports"


@pytest.mark.parametrize("layer", ACYCLIC_LAYERS)
def test_modules_form_no_cycle(layer):
    """An import for annotations alone never runs, and may point back within its own folder."""
    assert cycle_in({module: imports_of(TREES[module], with_types=False) for module in modules_in(layer)}) is None


@pytest.mark.parametrize(("layer", "depth"), [("runtime", 1), ("stdlib", 1), ("stdlib", 2)])
def test_folders_form_no_cycle(layer, depth):
    def folder(module):
        return ".".join(module.split(".")[: 2 + depth])

    graph = {folder(module): set() for module in modules_in(layer)}
    for module in modules_in(layer):
        graph[folder(module)] |= set(map(folder, imports_of(TREES[module]))) - {folder(module)}
    assert cycle_in(graph) is None


@pytest.mark.parametrize("layer", ACYCLIC_LAYERS)
def test_no_module_is_named_in_a_string(layer):
    assert [(module, text) for module in modules_in(layer) for text in module_strings(TREES[module])] == []


def test_the_checks_see_what_they_look_for():
    tree = ast.parse(
        "def f():\n from shoal.stdlib import view\n load('runtime.ufuncs'), import_module(f'shoal.{x}')\n"
        "if TYPE_CHECKING:\n import shoal.stdlib.group"
    )
    assert imports_of(tree) == {"shoal.stdlib.view", "shoal.stdlib.group"}
    assert imports_of(tree, with_types=False) == {"shoal.stdlib.view"}
    assert set(module_strings(tree)) == {"runtime.ufuncs", "f'shoal.{x}'"}
    assert cycle_in({"a": {"b"}, "b": {"a"}}) == "a imports b imports a"


def test_importing_shoal_loads_no_driver_array_or_algorithm():
    heavy = {"wgpu", "pyopencl", "vulkan", "lark", "shoal.runtime.array.arrays", "shoal.stdlib.core"}
    program = f"import sys, shoal; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
