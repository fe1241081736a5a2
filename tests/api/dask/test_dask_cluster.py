"""A real cluster of two worker processes, driven by a program whose source they can't read, as a notebook's is."""

import subprocess
import sys
from pathlib import Path

import pytest

import shoal

# Its text is kept as a notebook keeps a cell's: in the client's `linecache` only.
_AS_A_CELL = """
import linecache, sys
text = open(sys.argv[1]).read()
linecache.cache["<cell>"] = (len(text), None, text.splitlines(True), "<cell>")
exec(compile(text, "<cell>", "exec"))
"""


def test_two_workers_of_which_one_is_killed(request):
    pytest.importorskip("distributed", reason="needs the extra dask")
    try:
        shoal.device("opencl")
    except shoal.DeviceError as error:
        if not request.config.getoption("shoal_skip_missing"):
            raise
        pytest.skip(str(error))
    program = Path(__file__).with_name("cluster_program.py")
    done = subprocess.run([sys.executable, "-c", _AS_A_CELL, program], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "all agree\n"), done.stderr
