"""A second process loads its kernels from disk, and notices whatever has changed since the first."""

import json
import os
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support.processes import run_python

import shoal
from shoal import dsl, kernel
from shoal.dsl.front.fingerprints import NoStableNameError, fingerprint
from shoal.runtime.device.disk_cache import KERNELS
from shoal.runtime.device.hooks import CommandHook, only_hooks
from shoal.runtime.device.source_stamp import source_stamp
from shoal.runtime.jit import ir_codec, specializations


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOAL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("SHOAL_KERNEL_CACHE", "1")


@pytest.fixture
def driver(plain_device):
    if plain_device.backend == "sim":
        pytest.skip("the simulator's kernels are not stored")
    return plain_device


@pytest.fixture(scope="module")
def any_driver():
    """For what doesn't depend on the backend."""
    return next((each for each in shoal.devices() if each.backend != "sim"), None) or pytest.skip("there is no driver")


WARM = """
    import sys
    import numpy as np
    import shoal

    @shoal.kernel
    def gather(x: shoal.Array[shoal.f32], at: "shoal.Array", out):
        out[shoal.global_id()] = x[at[shoal.global_id()]] * 0.5

    with shoal.device(sys.argv[1]):
        x, out = shoal.asarray(np.arange(300, dtype=np.float32)), shoal.zeros(2)
        print(float(shoal.transform(x, lambda v: v * 2).sum()))
        gather[2](x, np.array([4, 6], np.int32), out)
        print(out.tolist())
        try:
            gather[2](x, np.array([4, 300], np.int32), out)
            out.tolist()
        except shoal.BoundsError as error:
            print("x[at[shoal.global_id()]]" in str(error))
    print("shoal.dsl.front.entry" in sys.modules, "shoal.backends.build" in sys.modules)
"""


def test_a_second_process_loads_neither_the_front_end_nor_the_passes(driver, tmp_path):
    assert run_python(tmp_path, WARM, driver, PYTHONHASHSEED=1) == "89700.0\n[2.0, 3.0]\nTrue\nTrue True\n"
    assert run_python(tmp_path, WARM, driver, PYTHONHASHSEED=2) == "89700.0\n[2.0, 3.0]\nTrue\nFalse False\n"


# Nothing in this file changes between processes. Each function depends on V in one way, and gives 1 + V.
CHANGES = """
    from __future__ import annotations
    import builtins, collections, enum, json, sys, types
    import numpy as np
    import shoal
    from shoal import i32, kernel, u8
    import helpers

    V = int(sys.argv[2])
    NUMBER, TABLE, SETTINGS, CHOICES = 1 + V, [V + 1] * 20, types.SimpleNamespace(n=1 + V), {"n": 1 + V}
    Width = (u8, i32)[V]
    named = collections.namedtuple("Named", ("a b", "b a")[V])(1, 2)
    Mode = enum.Enum("Mode", ("ON", "ON OFF")[V])
    Level = enum.IntEnum("Level", {"ONLY": 1 + V})
    operation = (min, max)[V]
    builtins.abs = (abs, lambda x: 2)[V]
    if V:
        round = lambda x: 2

    @shoal.struct
    class Defaulted:
        a: i32 = 1 + V

    def make_class(n):
        class Made:
            def get(self):
                return n
        return Made

    First = make_class(1)
    first, second = First(), (First, make_class(2))[V]()

    def annotated(x: Width):
        return 2 if x + x > 255 else 1

    def with_default(n=1 + V):
        return n

    def closure(n):
        return lambda: n

    CASES = {
        "number": lambda: NUMBER,
        "table": lambda: TABLE[11],
        "attribute": lambda: SETTINGS.n,
        "item": lambda: CHOICES["n"],
        "looked up": lambda: CHOICES.get("n"),
        "annotation": lambda: annotated(u8(200)),
        "fields": lambda: named.a,
        "members": lambda: len(Mode),
        "member": lambda: Level.ONLY + 0,
        "member by name": lambda: Level["ONLY"].value,
        "function": lambda: operation(1, 2),
        "builtin": lambda: abs(-1),
        "shadowed": lambda: round(1.2),
        "field default": lambda: Defaulted().a,
        "twin classes": lambda: first.get() * second.get(),
        "default": lambda: with_default(),
        "closure": closure(1 + V),
        "helper": lambda: helpers.helper(),
        "local annotation": lambda: helpers.widened(u8(200)),
    }

    @kernel
    def evaluate(function, out):
        out[0] = function()

    found = {}
    with shoal.device(sys.argv[1]):
        out = shoal.zeros(1)
        for name, function in CASES.items():
            evaluate[1](function, out)
            found[name] = float(out[0])
    print(json.dumps([found, evaluate._cache.compilations]))
"""
HELPERS = """
    from shoal import i32, u8

    def helper():
        return {number}

    def widened(x):
        y: {kind} = x
        return 2 if y + y > 255 else 1
"""


def test_another_process_notices_every_change(any_driver, tmp_path):
    def run(version):
        helpers = HELPERS.format(number=1 + version, kind=("u8", "i32")[version])
        (tmp_path / "helpers.py").write_text(textwrap.dedent(helpers))
        found, compilations = json.loads(run_python(tmp_path, CHANGES, any_driver, version, PYTHONDONTWRITEBYTECODE=1))
        assert found == dict.fromkeys(found, 1 + version)
        return compilations

    assert run(0) > 0
    assert run(1) > 0
    assert (run(0), run(1)) == (0, 0)


def shift(x, out):
    out[shoal.global_id()] = x[shoal.global_id()] + 1


def compilations_for(*args, threads=4):
    """Launches as a new process would."""
    specializations._kernel_cache.cache_clear()
    fresh = kernel(shift)
    fresh[threads](*args)
    return fresh._cache.compilations


def test_arrays_are_told_apart_by_type_layout_and_aliasing(any_driver):
    with any_driver:
        x, out = shoal.arange(8, dtype=np.int32), shoal.zeros(4, np.int32)
        for expected in (1, 0):
            assert compilations_for(x, out) == expected and out.tolist() == [1, 2, 3, 4]
            assert compilations_for(x[::2], out) == expected and out.tolist() == [1, 3, 5, 7]
            assert compilations_for(out, out) == expected and out.tolist() == [2, 4, 6, 8]
            assert compilations_for(np.arange(4, dtype=np.int32), out) == expected and out.tolist() == [1, 2, 3, 4]


def test_a_damaged_or_missing_entry_is_a_miss(any_driver):
    with any_driver:
        x, out = shoal.asarray(np.arange(4, dtype=np.int32)), shoal.asarray(np.zeros(4, np.int32))
        compilations_for(x, x)
        entries = [path for _, _, path in KERNELS.entries()]
        assert len(entries) == 3  # the templates, the IR and a build
        for damage in (lambda path: path.write_bytes(path.read_bytes()[:-9]), Path.unlink):
            for path in entries:
                damage(path)
                compilations_for(out, out)
        assert out.tolist() == [6] * 4 and compilations_for(x, x) == 0


def copy(pairs, out):
    out[shoal.global_id()] = pairs[shoal.global_id()]


def test_a_stored_kernel_gives_hooks_the_same_ir(any_driver):
    class Watcher(CommandHook):
        def issued(self, device, issued, clock):
            own = issued.launch.kernel
            assert set(issued.build.buffers) <= set(own.buffers)
            seen.append((ir_codec.encode(own), [array.element for memory in own.buffers for array in memory.arrays]))

    with any_driver:
        seen, arrays = [], [shoal.asarray(np.ones((4, 2), np.float16), shoal.vec(2, np.float16)) for _ in range(2)]
        for compilations in (1, 0):
            specializations._kernel_cache.cache_clear()
            with only_hooks(Watcher()):
                (fresh := kernel(copy))[4](*arrays)
            assert fresh._cache.compilations == compilations
    assert seen[0] == seen[1] and len(seen[0][1]) == 2


def test_a_stored_kernel_can_be_built_for_another_size(any_driver):
    with any_driver:
        x = shoal.asarray(np.zeros(1 << 20, np.int32))
        assert (compilations_for(x, x), compilations_for(x, x, threads=len(x))) == (1, 0)
        assert x.numpy().sum() == len(x) + 4


def test_an_edit_to_shoal_changes_every_key(tmp_path, monkeypatch):
    for layer in ("dsl", "backends", "runtime", "stdlib"):
        (tmp_path / layer).mkdir()
    source = Path(shutil.copy(dsl.__file__, tmp_path / "stdlib"))
    monkeypatch.setattr(dsl, "__path__", [str(tmp_path / "dsl")])
    stamp = source_stamp.__wrapped__
    assert stamp() is None  # it is newer than what is running
    monkeypatch.setattr(dsl, "IMPORTED_NS", 1 << 63)
    before = stamp()
    os.utime(source, (1, 1))
    assert len({None, before, stamp()}) == 3


def test_fingerprints_tell_types_bits_and_identity_apart():
    twins = [type("Twin", (), {}) for _ in range(2)]
    values = [0, 0.0, -0.0, False, np.float32(0), np.int32(0), "0", (0,), [0], twins, twins[:1] * 2]
    assert len(set(map(fingerprint, values))) == len(values)
    assert fingerprint(twins[0]) == fingerprint(twins[1])
    with pytest.raises(NoStableNameError):
        fingerprint(object())
