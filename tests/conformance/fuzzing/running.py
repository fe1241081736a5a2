"""Runs programs on devices, many to a shader, and cuts down those that differ from the oracle."""

import random
from typing import NamedTuple

import numpy as np
from conformance.fuzzing import oracle
from conformance.fuzzing.expressions import MEMORY_WORDS
from conformance.fuzzing.programs import ENTRY, PRELUDE
from conformance.harness import kernel_from

import shoal

_EDGES = (0, 1, 2, 3, 7, 31, 32, 127, 128, 255, 256, 32767, 32768, 65535, 2**31 - 1, 2**31, 2**32 - 7, 2**32 - 1)
_rng = random.Random(0)
INPUTS = [
    [_rng.choice((_rng.choice(_EDGES), _rng.getrandbits(32), _rng.getrandbits(6))) for _ in range(3)] for _ in range(32)
]


class Fault(NamedTuple):
    device: object  # or its spec
    program: str
    symptom: str  # what has to stay the same while the program is cut down
    detail: str

    def __str__(self):
        return f"# {self.device}: {self.symptom}\n# {self.detail.replace(chr(10), chr(10) + '# ')}\n{self.program}\n"


def expected_of(program):
    return oracle.run(PRELUDE + program, ENTRY, INPUTS, MEMORY_WORDS)


def packed(programs):
    """The text of one kernel that runs them all."""
    parts = [PRELUDE, *(program.replace(ENTRY, f"{ENTRY}{k}") for k, program in enumerate(programs))]
    parts.append("def all_programs(inputs, memory, results):\n    i = global_id()")
    parts.append("    a, b, c = inputs[i, 0], inputs[i, 1], inputs[i, 2]")
    parts += [f"    results[{k}, i] = {ENTRY}{k}(memory[{k}, i], a, b, c)" for k in range(len(programs))]
    return "\n".join(parts)


def arguments(count):
    shape = count, len(INPUTS)
    return np.array(INPUTS, np.uint32), np.zeros((*shape, MEMORY_WORDS), np.uint32), np.zeros(shape, np.uint32)


def faults_on(device, programs, expectations, checked=False):
    inputs, memory, results = arguments(len(programs))
    try:
        with shoal.device(device):
            kernel_from(packed(programs), checked=checked)[len(INPUTS)](inputs, memory, results)
    except Exception as error:
        alone = [
            fault
            for program, expected in zip(programs, expectations, strict=True)
            for fault in (faults_on(device, [program], [expected], checked) if len(programs) > 1 else ())
        ]
        symptom = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:40]}"
        return alone or [Fault(device, "\n".join(programs), symptom, str(error)[:2000])]
    found, rows = [], np.concatenate([memory, results[..., None]], axis=-1).tolist()
    for program, got, expected in zip(programs, rows, expectations, strict=True):
        for words, mine, theirs in zip(INPUTS, got, expected, strict=True):
            if theirs is not None and mine != theirs:
                found.append(Fault(device, program, "wrong result", f"{words} gave {mine}, not {theirs}"))
                break
    return found


def _shorter(lines, start):
    """The program without the statement at this line; then, if that has a block, with the block in its place."""
    depth, end = len(lines[start]) - len(lines[start].lstrip()), start + 1
    while end < len(lines) and lines[end].startswith(" " * (depth + 1)):
        end += 1
    if not lines[start].endswith("# keep"):
        yield lines[:start] + lines[end:]
    if depth and end > start + 1:
        yield lines[:start] + [line[4:] for line in lines[start + 1 : end]] + lines[end:]
    elif lines[start].strip() != "pass" and depth and not lines[start].endswith("# keep"):
        yield [*lines[:start], " " * depth + "pass", *lines[end:]]


def reduced(fault, checked=False):
    """The same fault in a program from which no one statement can go."""
    lines, is_shrinking = fault.program.splitlines(), True
    while is_shrinking:
        is_shrinking = False
        for start in reversed(range(len(lines))):
            for candidate in _shorter(lines, start):
                program = "\n".join(candidate)
                try:
                    expected = expected_of(program)
                except Exception:  # it needed what was taken out
                    continue
                again = faults_on(fault.device, [program], [expected], checked)
                if again and again[0].symptom == fault.symptom:
                    lines, fault, is_shrinking = candidate, again[0], True
                    break
    return fault
