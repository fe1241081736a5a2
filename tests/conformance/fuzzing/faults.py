"""What a fuzzer finds, and test-case reduction.

A case is what one shader runs. It has `text`; `count`, its number of programs; `fault_on(device)`; `parts()`, the cases
that it packs together; and `with_text(text)`, which raises if the text is no longer a valid program.
"""

import ast
import copy
import time
from typing import NamedTuple


class Fault(NamedTuple):
    device: object  # or its spec
    case: object
    symptom: str  # what has to stay the same while the case is cut down
    detail: str

    def __str__(self):
        return f"# {self.device}: {self.symptom}\n# {self.detail.replace(chr(10), chr(10) + '# ')}\n{self.case}\n"


def symptom_of(error):
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:40]}"


def _without_statement(text, position):
    """The program without the statement at this line; then, if that has a block, with the block in its place."""
    lines = text.splitlines()
    if position >= len(lines) or lines[position].endswith("_step += 1"):  # its loop wouldn't end
        return
    depth, end = len(lines[position]) - len(lines[position].lstrip()), position + 1
    while end < len(lines) and lines[end].startswith(" " * (depth + 1)):
        end += 1
    yield "\n".join(lines[:position] + lines[end:])
    if depth and end > position + 1:
        yield "\n".join(lines[:position] + [line[4:] for line in lines[position + 1 : end]] + lines[end:])
    elif depth and lines[position].strip() != "pass":
        yield "\n".join([*lines[:position], " " * depth + "pass", *lines[end:]])
        if value := lines[position].partition(" = ")[2]:  # it may be needed only for its calls
            yield "\n".join([*lines[:position], " " * depth + value, *lines[end:]])


def _bound(test):
    """The nodes of a loop's test that make sure it ends: in `a and b`, all but `b`."""
    return [test, *ast.walk(test.values[0])] if isinstance(test, ast.BoolOp) else ast.walk(test)


def _operations(tree):
    """Outermost first."""
    bounds = {node for loop in ast.walk(tree) if isinstance(loop, ast.While) for node in _bound(loop.test)}
    kinds = ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.IfExp, ast.Call
    return [node for node in ast.walk(tree) if isinstance(node, kinds) and node not in bounds]


def _without_operation(text, position):
    """The program with one operation replaced by each of its operands."""
    for node in _operations(tree := ast.parse(text))[position : position + 1]:
        original = copy.copy(node)
        for operand in ast.iter_child_nodes(original):
            if isinstance(operand, ast.expr) and operand is not getattr(original, "func", None):
                node.__class__, node.__dict__ = type(operand), vars(operand)
                yield ast.unparse(tree)


def reduced(fault, attempt=lambda case, device: case.fault_on(device), seconds=60):
    """The same fault in a program from which no one statement or operation can go, or the least found in time."""
    deadline = time.monotonic() + seconds

    def same_fault(case):
        again = attempt(case, fault.device)
        # A cut can leave the part of the language that the oracle knows, and then the simulator disagrees too.
        if again and again.symptom == fault.symptom and (fault.device == "sim" or not attempt(case, "sim")):
            return again
        return None

    def first_fault(texts):
        for text in texts:
            try:
                case = fault.case.with_text(text)
            except Exception:  # it needed what was taken out
                continue
            if time.monotonic() < deadline and (again := same_fault(case)):
                return again
        return None

    tried = set()
    while time.monotonic() < deadline:
        parts = (part for part in fault.case.parts() if part.count > 1 or part.text not in tried)
        if not (smaller := next(filter(None, map(same_fault, parts)), None)):
            break
        tried.update(part.text for part in fault.case.parts() if part.count == 1)
        fault = smaller
    before = None
    while fault.case.text != before and time.monotonic() < deadline:
        before = fault.case.text
        for position in reversed(range(len(before.splitlines()))):
            fault = first_fault(_without_statement(fault.case.text, position)) or fault
        position = 0
        while position < len(_operations(ast.parse(fault.case.text))) and time.monotonic() < deadline:
            smaller = first_fault(_without_operation(fault.case.text, position))
            fault, position = smaller or fault, position + (not smaller)
    return fault
