"""The `shoal` command. Each `_command` file is a subcommand, and returns a `command_result`.

`user_file` runs the file that is named, `sample_arguments` makes up arguments for its kernels, and `shader_interface`
describes a compiled one for other languages' hosts. `interception` catches a script's launches for `compare`.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import sys
from collections.abc import Sequence

from shoal.cli import cache_command, compare_command, compile_command, devices_command, onnx_command, selftest_command
from shoal.cli.command_result import FAILED, USAGE_ERROR, Result, UsageError
from shoal.dsl.diagnostics import CompileError, ShoalError

_COMMANDS = {
    "devices": devices_command,
    "selftest": selftest_command,
    "compile": compile_command,
    "compare": compare_command,
    "onnx": onnx_command,
    "cache": cache_command,
}
_INTERRUPTED = 130
_EPILOG = "Exit status: 0 for success, 1 if the work or the check fails, 2 for a wrong command line."


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, less the program's name, and returns the exit status."""
    args = list(sys.argv[1:] if argv is None else argv)
    try:
        if args[:1] == ["bench"]:
            return int(importlib.import_module("shoal.bench").main(args[1:]))
        end = args.index("--") if args[:1] == ["compare"] and "--" in args else len(args)
        options = _parser().parse_args(args[:end], argparse.Namespace(script_args=args[end + 1 :]))
        return _show(_run(options), options.json)
    except SystemExit as stop:  # argparse's, after --help or a mistake
        return stop.code if isinstance(stop.code, int) else FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # the reader left, as `head` does; this keeps Python's last flush quiet
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *details: object, **more: object) -> None:
        print("shoal", importlib.import_module("shoal").__version__)
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("shoal", description="GPU kernels in plain Python.", epilog=_EPILOG)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.SUMMARY, description=module.DESCRIPTION, epilog=_EPILOG)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")
        command.set_defaults(run=module.run)
    commands.add_parser("bench", help="measure the library on this machine's devices")
    return parser


def _run(options: argparse.Namespace) -> Result:
    try:
        result: Result = options.run(options)
    except (UsageError, ShoalError, OSError, TypeError, ValueError, OverflowError, MemoryError) as error:
        details: dict[str, object] = {"type": type(error).__name__, "message": str(error)}
        if isinstance(error, CompileError):
            details |= {"filename": error.filename, "lineno": error.lineno}
        text = "\n".join([f"shoal {options.command}: {error}", *getattr(error, "__notes__", ())])
        return Result("error", {"error": details}, "", USAGE_ERROR if isinstance(error, UsageError) else FAILED, text)
    return result


def _show(result: Result, as_json: bool) -> int:
    if as_json:
        heading = {"format": f"shoal.{result.kind}", "version": 1, "ok": not result.status}
        print(json.dumps(heading | result.data, indent=2, allow_nan=False), flush=True)
    elif result.text:
        print(result.text.rstrip("\n"), flush=True)
    if result.stderr:
        print(result.stderr, file=sys.stderr)
    return result.status
