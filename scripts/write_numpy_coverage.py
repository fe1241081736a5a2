"""Writes `docs/reference/numpy.md`: what `shoal.numpy` has, by chapter, and what the installed NumPy has besides."""

import inspect
import textwrap
from pathlib import Path
from types import ModuleType

import numpy

import shoal.numpy

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "numpy.md"
INTRODUCTION = """\
<!-- Written by scripts/write_numpy_coverage.py -->
# What `shoal.numpy` covers

Each function takes NumPy's arguments. NumPy's own function of that name runs it too, when given an array on a device.
[The guide](../guides/coming-from-numpy.md) says what differs.
"""
# By the file of `stdlib/numpy/` that implements them.
CHAPTERS = {
    "Creation": "creation functions",
    "Types": "data_types promotion",
    "Shapes and rearranging": "manipulation padding",
    "Joining and splitting": "joining",
    "Matrices": "matrices",
    "Indexing": "indexing",
    "Ufuncs, with `reduce`, `accumulate`, `reduceat`, `outer` and `at`": "ufuncs",
    "Mathematics": "mathematics signals polynomials poly1d",
    "Logic": "logic",
    "Sums and extremes": "reductions",
    "Statistics": "statistics quantiles histograms",
    "Sorting, searching and sets": "searching sets",
    "Products": "products einsum",
    "Functions of functions": "functional",
    "Files and text": "files",
}
PACKAGES = {
    "linalg": (shoal.numpy.linalg, numpy.linalg),
    "fft": (shoal.numpy.fft, numpy.fft),
    "random": (shoal.numpy.random, numpy.random),
    "lib.stride_tricks": (shoal.numpy.lib.stride_tricks, numpy.lib.stride_tricks),
    "ndarray": (shoal.numpy.ndarray, numpy.ndarray),
}


def public_names(namespace: object) -> set[str]:
    names = {
        *getattr(namespace, "__all__", dir(namespace)),
        *(dir(namespace) if namespace is shoal.numpy.random else ()),
    }
    return {name for name in names if name[0] != "_" and not isinstance(getattr(namespace, name, None), ModuleType)}


def file_of(thing: object) -> str:
    """The name of the file that defines one of `shoal.numpy`'s objects, or "" for one that is NumPy's own."""
    code = inspect.unwrap(thing) if inspect.isfunction(thing) else None
    owner = thing if isinstance(thing, type) else type(thing)
    module = code.__globals__["__name__"] if code else getattr(owner, "_shoal_module", owner.__module__)
    return "ufuncs" if owner is shoal.numpy.ufunc else module.rpartition(".")[2] if "shoal" in module else ""


def table(rows: dict[str, set[str]]) -> str:
    lines = [f"| {title} | `{' '.join(sorted(names))}` |\n" for title, names in rows.items() if names]
    return "| Part | Names |\n|---|---|\n" + "".join(lines)


def covered_text() -> str:
    files = {name: file_of(getattr(shoal.numpy, name)) for name in public_names(shoal.numpy)}
    rows = {title: {name for name in files if files[name] in own.split()} for title, own in CHAPTERS.items()}
    rows |= {f"`{title}`": public_names(ours) for title, (ours, _) in PACKAGES.items()}
    rows["NumPy's own types, constants and settings"] = {name for name in files if not files[name]}
    return f"{INTRODUCTION}\n{table(rows)}"


def missing_text() -> str:
    rows = {"`numpy`": public_names(numpy) - public_names(shoal.numpy)}
    rows |= {f"`{title}`": public_names(theirs) - public_names(ours) for title, (ours, theirs) in PACKAGES.items()}
    summary = (
        f"NumPy {numpy.__version__} also has these, and packages such as `ma`, `polynomial` and `strings`. "
        "To use one on the host, pass it `a.numpy()`."
    )
    return f"\n## Missing\n\n{textwrap.fill(summary, 120)}\n\n{table(rows)}"


if __name__ == "__main__":
    PAGE.write_text(covered_text() + missing_text(), encoding="utf-8")
