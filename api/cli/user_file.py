"""Running the user's file, and finding things in it."""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from shoal.cli.command_result import UsageError
from shoal.dsl.diagnostics import ShoalError
from shoal.runtime.jit.kernels import Kernel


class ScriptError(ShoalError):
    """The user's file raised an exception, or exited with a failure."""


def split_location(text: str) -> tuple[Path, str]:
    """The file and the name, if any, of "file.py:name"."""
    path, _, name = text.rpartition(":")
    if not path or Path(text).is_file() or not all(part.isidentifier() for part in name.split(".")):
        path, name = text, ""
    if not Path(path).is_file():
        raise UsageError(f"there is no file {path}")
    return Path(path), name


@contextlib.contextmanager
def loaded(path: Path, as_main: bool = False, args: Sequence[str] = ()) -> Iterator[ModuleType]:
    """Runs the file, with its folder on the import path. What it prints goes to standard error."""
    name = "__main__" if as_main else "__shoal_file__" if path.stem in sys.modules else path.stem.replace(".", "_")
    module, displaced, argv, search = ModuleType(name), sys.modules.get(name), sys.argv, list(sys.path)
    module.__file__ = str(path.resolve())
    sys.modules[name], sys.argv = module, [str(path), *args]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            _execute(path, module)
            yield module
    finally:
        sys.argv, sys.path[:] = argv, search
        del sys.modules[name]
        if displaced:
            sys.modules[name] = displaced


def _execute(path: Path, module: ModuleType) -> None:
    try:
        exec(compile(path.read_bytes(), str(module.__file__), "exec", dont_inherit=True), vars(module))
    except SystemExit as stop:
        if stop.code:
            raise ScriptError(f"{path} exited with {stop.code!r}") from None
    except Exception as error:
        own = error.__traceback__ and error.__traceback__.tb_next
        report = "".join(traceback.format_exception(type(error), error, own)).rstrip()
        raise ScriptError(f"{path} raised an error\n{report}") from None


def kernels_in(module: ModuleType) -> dict[str, Kernel]:
    return {name: value for name, value in vars(module).items() if isinstance(value, Kernel)}


def find(module: ModuleType, name: str) -> Any:
    """What has that name; with none, the file's only kernel."""
    kernels = kernels_in(module)
    known = f"its kernels are {', '.join(kernels)}" if kernels else "it has no kernel at its top level"
    filename = Path(str(module.__file__)).name
    if not name:
        if len(kernels) != 1:
            raise UsageError(f"name a kernel, as in {filename}:NAME; {known}")
        return next(iter(kernels.values()))
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"{filename} has no {name!r}; {known}") from None
