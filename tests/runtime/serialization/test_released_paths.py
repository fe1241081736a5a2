"""The paths that pickles name: the release's still lead somewhere, and new ones are public."""

import importlib.util
import json
import pickle
import pickletools
import re
from pathlib import Path

from support.processes import run_python
from support.stored_samples import NAMESPACES, public_object

from shoal._released_paths import MOVED_MODULES, MOVED_NAMES

ROOT = Path(__file__).parents[3]
PUBLIC = json.loads((Path(__file__).with_name("version_1") / "names.json").read_bytes())


def test_the_tables_lead_to_what_exists():
    assert [new for new in MOVED_MODULES.values() if new in MOVED_MODULES] == []
    assert [new for new in MOVED_MODULES.values() if not importlib.util.find_spec(f"shoal.{new}")] == []
    for new in MOVED_NAMES.values():
        module, _, name = new.rpartition(".")
        assert name in vars(importlib.import_module(f"shoal.{module}")), new


def test_only_pickles_use_the_old_paths():
    """The finder would let a stale import pass, and a patch made through one would change nothing."""
    old, stale = {f"shoal.{module}" for module in MOVED_MODULES}, []
    for folder in ("api", "backends", "benchmarks", "dsl", "runtime", "scripts", "stdlib", "tests"):
        for path in (ROOT / folder).rglob("*.py"):
            for line in re.findall(
                r"^ *((?:from|import) shoal\S*(?: import (?:\([^)]*\)|.*))?)", path.read_text("utf-8"), re.M
            ):
                _, module, *names = re.findall(r"[\w.]+", line)
                stale += [(path.name, name) for name in old & {module, *(f"{module}.{name}" for name in names)}]
    assert stale == []


def test_a_name_can_leave_a_module_that_moved_or_one_that_stayed(tmp_path):
    program = r"""
        import pickle, shoal
        from shoal._released_paths import MOVED_NAMES
        MOVED_NAMES.update({"runtime.kernels.Gone": "nn.Quantized", "stdlib.view.Gone": "nn.Quantized"})
        for module in ("runtime.kernels", "stdlib.view"):
            print(pickle.loads(f"cshoal.{module}\nGone\n.".encode()) is shoal.nn.Quantized)
        print(hasattr(shoal.view, "iota"), hasattr(shoal.view, "Absent"))
    """
    assert run_python(tmp_path, program) == "True\nTrue\nTrue False\n"


def test_public_functions_and_classes_pickle_under_public_paths():
    allowed = {"shoal", *(f"shoal.{name}" for name in NAMESPACES)}
    for path in PUBLIC.keys() - {"Const"}:  # which is an `Annotated`, and pickles as its parts
        text = pickle.dumps(public_object(path))
        assert {word for _, word, _ in pickletools.genops(text) if str(word).startswith("shoal")} <= allowed, path
        assert pickle.loads(text) is public_object(path)


def test_an_object_names_public_paths_that_the_program_never_did(tmp_path):
    program = """
        import pickle, shoal
        print(pickle.dumps(shoal.zeros(1, device="sim").device, 0).decode().split()[:2])
    """
    assert run_python(tmp_path, program) == "['cshoal', 'device']\n"
