"""What can be imported, and what type checkers are told can be."""

import builtins
import importlib
import runpy
import sys
from pathlib import Path

import pytest
from support.processes import run_python

import shoal

NAMESPACES = shoal._NAMESPACES


def test_namespaces_can_be_imported_first(tmp_path):
    program = f"""
        from shoal.nn import linear
        import {", ".join(f"shoal.{name}" for name in NAMESPACES)}
        print(linear is shoal.stdlib.nn.linear, shoal.view is shoal.stdlib.view)
    """
    assert run_python(tmp_path, program) == "True True\n"


@pytest.mark.parametrize("name", NAMESPACES)
def test_a_namespace_is_one_module_however_it_is_reached(name):
    assert importlib.import_module(f"shoal.{name}") is shoal.__getattr__(name)


def test_every_name_is_where_the_table_says():
    assert [name for name in dir(shoal) if not hasattr(shoal, name)] == []


def test_the_stub_for_type_checkers_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "write_public_stub.py"))
    assert script["STUB"].read_text(encoding="utf-8") == script["stub_text"](), "run scripts/write_public_stub.py"


def test_star_import_shadows_nothing_of_pythons():
    assert [name for name in shoal.__all__ if hasattr(builtins, name) or name in sys.stdlib_module_names] == []


def test_the_librarys_names_are_in_its_package_too():
    from shoal.stdlib import sort

    assert sort is shoal.sort
    assert {"sort", "view"} <= set(shoal.stdlib.__all__) <= set(shoal.__all__)
    assert not hasattr(shoal.stdlib, "kernel")
