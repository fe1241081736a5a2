"""A kernel runs the code that Python loaded, whatever has become of its file."""

import importlib.util
import os

import numpy as np
import pytest

from shoal import CompileError, i32, kernel


def loaded(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def compile_a_call_of(helper):
    @kernel
    def caller(x):
        x[0] = helper(a=x[0], b=1)

    return caller.source("wgsl", np.zeros(1, i32))


@pytest.mark.parametrize("text", ["def f(a, b):\n    return a + b\n", "def f(b, a):\n    return b - a\n"])
def test_a_file_replaced_by_an_older_one(tmp_path, text):
    path = tmp_path / "helpers.py"
    module = loaded(path, "def f(a, b):\n    return a - b\n")
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
    with pytest.raises(CompileError, match="the source of f has changed"):
        compile_a_call_of(module.f)


def test_a_deleted_file(tmp_path):
    path = tmp_path / "helpers.py"
    module = loaded(path, "def f(a, b):\n    return a - b\n")
    path.unlink()
    with pytest.raises(CompileError, match="its file has been deleted or moved"):
        compile_a_call_of(module.f)


@pytest.mark.parametrize("target", ["wgsl", "opencl", "glsl"])
def test_a_file_gives_the_same_shader_from_any_folder(tmp_path, target):
    text = "import shoal\ndef at(x):\n    return x[x[0]]\n@shoal.kernel\ndef chase(x):\n    print(at(x))\n"
    first, second = (loaded(tmp_path / folder / "kernels.py", text).chase for folder in ("one", "two"))
    assert first.source(target, np.zeros(1, i32)) == second.source(target, np.zeros(1, i32))
