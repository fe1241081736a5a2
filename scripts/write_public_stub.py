"""Writes `api/__init__.pyi`, which shows type checkers and editors the names that `api/__init__.py` imports lazily."""

import textwrap
from pathlib import Path

import shoal

STUB = Path(__file__).resolve().parent.parent / "api" / "__init__.pyi"
HEADER = "# Written by scripts/write_public_stub.py, from the tables in __init__.py.\n# ruff: noqa\n# fmt: off\n"


def statement(start: str, items: list[str], brackets: str) -> str:
    body = textwrap.fill(", ".join(items).replace(" as ", "~as~"), 120, initial_indent="    ", subsequent_indent="    ")
    one_line = f"{start} {brackets[0]}{', '.join(items)}{brackets[1]}"
    return one_line if len(one_line) <= 120 else f"{start} {brackets[0]}\n{body.replace('~', ' ')},\n{brackets[1]}"


def imports(module: str, names: list[str]) -> str:
    """A name that `__all__` lacks counts as exported only when it is imported under an alias."""
    return statement(f"from {module} import", [n if n in shoal.__all__ else f"{n} as {n}" for n in names], "()")


def stub_text() -> str:
    lines = [imports("shoal", [*shoal._NAMESPACES, *shoal._OPTIONAL_NAMESPACES])]
    lines += [imports(f"shoal.{module}", names.split()) for module, names in shoal._MODULES.items()]
    lines += ["", "__version__: str", statement("__all__ =", [f'"{name}"' for name in shoal.__all__], "[]")]
    return HEADER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    STUB.write_text(stub_text(), encoding="utf-8")
