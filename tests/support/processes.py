"""Running a program in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap


def start_python(folder, program, *args, **environment):
    """Starts the program from a file, so that its kernels have source. A variable set to None is unset."""
    path = folder / "program.py"
    text = textwrap.dedent(program)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    merged = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
    command = [sys.executable, str(path), *map(str, args)]
    return subprocess.Popen(command, cwd=folder, env=merged, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(process, timeout=180):
    """What the process printed, provided that it ends in time, with status 0 and nothing on standard error."""
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        raise
    assert (process.returncode, err) == (0, ""), f"status {process.returncode}\n{out}\n{err}"
    return out


def run_python(folder, program, *args, **environment):
    return finish(start_python(folder, program, *args, **environment))
