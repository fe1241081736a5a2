"""What can be imported, and what type checkers are told can be."""

import ast
import importlib
from pathlib import Path

import pytest
from support.processes import run_python

import shoal

NAMESPACES = [*shoal.stdlib._NAMESPACES, "atomic"]


def test_namespaces_can_be_imported_first(tmp_path):
    program = f"""
        from shoal.nn import linear
        import {", ".join(f"shoal.{name}" for name in NAMESPACES)}
        print(linear is shoal.stdlib.nn.linear, shoal.view is shoal.stdlib.view)
    """
    assert run_python(tmp_path, program) == "True True\n"


@pytest.mark.parametrize("name", NAMESPACES)
def test_a_namespace_is_one_module_however_it_is_reached(name):
    assert importlib.import_module(f"shoal.{name}") is shoal._find(name)


def test_type_checkers_see_every_name_where_it_is():
    imports = [
        node for node in ast.walk(ast.parse(Path(shoal.__file__).read_text())) if isinstance(node, ast.ImportFrom)
    ]
    declared = {alias.name: node.module for node in imports for alias in node.names}
    assert sorted({*dir(shoal), *shoal.stdlib.NAMES} - declared.keys()) == [], "add these to api/__init__.py"
    assert sorted(set(shoal.stdlib.__all__) - set(shoal.__all__)) == [], "add these to shoal.__all__"
    for name in dir(shoal):
        assert getattr(importlib.import_module(declared[name]), name) is getattr(shoal, name)
