"""Turns the comments that cite Python lines into `#line` directives, so that NVIDIA's tools show the Python."""

import linecache
import os
import re
from collections.abc import Sequence
from functools import cache, partial

_CITATION = re.compile(r"// (.+?):(\d+): ?(.*)$")
_COMPARED_LETTERS = 24  # a comment may have cut its line short


def with_line_directives(source: str, files: Sequence[str]) -> str:
    """Each line of a function is put down to the last citation before it. `files` are the cited files' full paths."""
    lines, directive, resolved = [], "", cache(partial(_resolved, files=files))
    for number, line in enumerate(source.split("\n"), 1):
        if line.startswith(" ") and (cited := _CITATION.search(line)):
            directive = f'#line {cited[2]} "{_escaped(resolved(cited[1], int(cited[2]), cited[3]))}"'
        elif line == "}" and directive:  # the function ends
            lines.append(f'#line {number} "generated.cu"')
            directive = ""
        lines += [directive, line] if directive else [line]
    return "\n".join(lines)


def _resolved(name: str, lineno: int, text: str, files: Sequence[str]) -> str:
    """A citation has no folder, so among files of one name it is the one with that line."""
    found = [path for path in files if os.path.basename(path) == name]
    if len(found) > 1:
        found.sort(key=lambda path: not linecache.getline(path, lineno).strip().startswith(text[:_COMPARED_LETTERS]))
    return found[0] if found else name


def _escaped(path: str) -> str:
    """The path reaches the assembler too, which has no escapes. So it loses whatever could end a string."""
    return re.sub(r'[^ -~]|["?]', "_", path.replace("\\", "/"))
