"""Kernels from wherever people write Python."""

import doctest
import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import shoal
from shoal import f32, global_id, i32, kernel

PROGRAM = """\
import numpy as np, shoal
@shoal.kernel
def fill(x):
    x[shoal.global_id()] = (lambda v: v + 1)(6)

x = np.zeros(2, "i4"); fill[2](x); print(x)
"""


def python(*args, text=None):
    environment = {**os.environ, "SHOAL_DEVICE": "sim"}
    done = subprocess.run([sys.executable, *args], input=text, capture_output=True, text=True, env=environment)
    return done.stdout + done.stderr


def module_from(path, data):
    path.write_bytes(data)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_python_dash_c():
    assert python("-c", PROGRAM) == "[7 7]\n"


def test_piped_input_points_to_from_source():
    assert "shoal.from_source" in python("-", text=PROGRAM)


def test_ipython_cells_and_a_redefined_helper(tmp_path):
    cells = [PROGRAM.replace("(lambda v: v + 1)(6)", "helper()").rpartition("x = ")[0]]
    cells += [f"def helper(): return {k}\nx = np.zeros(2, 'i4'); fill[2](x); print(x)" for k in (1, 2)]
    shell = f"import os; os.environ['IPYTHONDIR'] = {str(tmp_path)!r}; import IPython, json, sys\n"
    shell += "for cell in json.load(sys.stdin): IPython.InteractiveShell.instance().run_cell(cell, store_history=True)"
    assert python("-c", shell, text=json.dumps(cells)) == "[1 1]\n[2 2]\n"


def test_doctests():
    text = """
    >>> @kernel
    ... def fill(x):
    ...     x[0] = 3
    >>> x = np.zeros(1, i32)
    >>> fill[1](x)
    >>> x.tolist()
    [3]
    """
    test = doctest.DocTestParser().get_doctest(text, dict(globals()), "fill", None, 0)
    with shoal.device("sim"):
        assert doctest.DocTestRunner().run(test) == (0, 4)


def test_a_file_with_a_bom_tabs_crlf_and_postponed_annotations(tmp_path):
    text = (
        "\ufefffrom __future__ import annotations\nfrom shoal import *\n"
        "class Outer:\n\t@staticmethod\n\t@kernel\n\tdef avancé(Δt: f32, x: Array[f32]):\n"
        '\t\t"""é\nunindented"""\n\t\tx[0] = Δt\n\t\tx[u8(300 - 299)] = "é" + Δt if False else 2\n'
        "@kernel\ndef wrong(x):\n\té = 'é'; x[0] = x.é\n"
    )
    module, x = module_from(tmp_path / "odd.py", text.replace("\n", "\r\n").encode()), np.zeros(2, f32)
    with shoal.device("sim"):
        module.Outer.avancé[1](3, x)
        with pytest.raises(shoal.CompileError) as caught:
            module.wrong[1](x)
    assert x.tolist() == [3, 2]
    assert "    é = 'é'; x[0] = x.é\n                    ^^^\n" in str(caught.value)


REDEFINED = """
import shoal
from shoal import f32, f64, i32, u8
x, seen = shoal.asarray([200]), []

def in_factory(of):
    @shoal.elementwise
    def twice(v: of):
        return v + v
    return twice

for R in (u8, u8, u8, i32, i32, i32, u8):
    def twice(v: R):
        return v + v

    @shoal.kernel
    def own(v: R, out):
        out[0], out[1] = v + v, twice(x[0])

    out = shoal.zeros(2, i32)
    own[1](200, out)
    seen.append({*out.tolist(), *shoal.transform(x, twice).tolist(), *in_factory(R)(x).tolist()})
"""


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_functions_that_share_their_code_keep_their_own_annotations(sim_device, tmp_path, header):
    seen = module_from(tmp_path / "redefined.py", (header + REDEFINED).encode()).seen
    assert seen == [{144}] * 3 + [{400}] * 3 + [{144}]


def test_a_postponed_annotation_that_python_has_not_kept_warns(sim_device, tmp_path):
    text = b"from __future__ import annotations\ndef make(real):\n    def f(v: real): return v\n    return f\n"
    with pytest.warns(RuntimeWarning, match="the annotation real is postponed"):
        shoal.transform([1], module_from(tmp_path / "lost.py", text).make(f32))


def test_a_file_edited_after_loading_never_gives_other_code(tmp_path):
    text = b"from shoal import *\ndef helper():\n    return 1\n@kernel\ndef own(x, f):\n    x[0] = 10 + f()\n"
    path, x = tmp_path / "edited.py", np.zeros(1, i32)
    module = module_from(path, text)
    path.write_bytes(text.replace(b"1", b"22"))
    with shoal.device("sim"):
        module.own[1](x, lambda: 0)
        assert x[0] == 10
        try:
            module.own[1](x, module.helper)
        except shoal.CompileError as error:
            assert "has changed since Python loaded it" in str(error)
        else:
            assert x[0] == 11


def test_lambdas_that_share_a_line():
    @kernel
    def apply(functions, out):
        for k, function in enumerate(functions):
            out[k] = function(3)

    functions = (lambda v: v + 1), (lambda v: v * 2), (lambda w: lambda v: v - w)(10), (lambda v: 5), (lambda v: 6)
    out = np.zeros(5, i32)
    with shoal.device("sim"):
        apply[1](functions, out)
    assert out.tolist() == [4, 6, -7, 5, 6]


def test_names_that_shaders_reserve(shoal_device):
    @kernel
    def main(storage, kernel, half, main, gl_x, __a, Δt):
        float, uint = half + main, gl_x + __a
        storage[global_id()] = kernel[0] + float + uint + Δt

    out = np.zeros(2, f32)
    main[2](out, np.ones(1, f32), 2, 3, 4, 5, 0.5)
    assert out.tolist() == [15.5, 15.5]


def test_names_of_parameters_that_arrive_in_a_struct(shoal_device):
    """With this many they are members, and GLSL has a `.length` and swizzles of its own."""
    names = ["length", "x", "xy", "rgba", "value", "params", "launch", *(f"p{k}" for k in range(70))]
    text = f"def total(out, {', '.join(names)}):\n    out[0] = {' + '.join(names)}"
    out = np.zeros(1, i32)
    kernel(shoal.from_source(text))[1](out, *range(len(names)))
    assert out[0] == sum(range(len(names)))


def test_print_and_assert_keep_text_as_text(shoal_device, capsys):
    @kernel
    def talk(x):
        i = global_id()
        if i == 1:
            print(f"{{i}} = {i:03d} */ \\", x[i], (i, shoal.vec2(1, x[i])), sep="|")
        assert x[i] < 2, f"{{{x[i]:.2f}}} is too large"

    with pytest.raises(AssertionError, match=r"(?s)\{2\.50\} is too large.*assert x\[i\] < 2"):
        talk[3](np.array([0, 1.5, 2.5], f32))
    assert capsys.readouterr().out == "{i} = 001 */ \\|1.5|(1, vec2(1.0, 1.5))\n"
    talk.options(checked=False)[1](np.array([9], f32))
