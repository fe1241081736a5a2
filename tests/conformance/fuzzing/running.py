"""Runs programs for one thread on a device, many to a shader, beside the oracle's results."""

import ast
import random
from typing import NamedTuple

import numpy as np
from conformance.fuzzing import oracle
from conformance.fuzzing.expressions import MEMORY_WORDS
from conformance.fuzzing.faults import Fault, symptom_of
from conformance.fuzzing.programs import ENTRY, PRELUDE

import shoal
from shoal.selftest.harness import kernel_from

_EDGES = (0, 1, 2, 3, 7, 31, 32, 127, 128, 255, 256, 32767, 32768, 65535, 2**31 - 1, 2**31, 2**32 - 7, 2**32 - 1)
_rng = random.Random(0)
INPUTS = [
    [_rng.choice((_rng.choice(_EDGES), _rng.getrandbits(32), _rng.getrandbits(6))) for _ in range(3)] for _ in range(32)
]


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


class Pack(NamedTuple):
    """Programs that share a shader, since compiling one costs more than running it."""

    programs: list
    expected: list
    checked: bool

    @classmethod
    def of(cls, programs, checked=False):
        return cls(programs, [oracle.run(PRELUDE + text, ENTRY, INPUTS, MEMORY_WORDS) for text in programs], checked)

    @property
    def count(self):
        return len(self.programs)

    @property
    def text(self):
        return "\n".join(self.programs)

    def __str__(self):
        return f"# checked={self.checked}\n{self.text}"

    def with_text(self, text):
        programs = [[]]
        for function in ast.parse(text).body:  # each program follows its helpers
            programs[-1].append(ast.unparse(function))
            programs += [[]] * (function.name == ENTRY)
        return Pack.of(["\n".join(functions) for functions in programs[:-1]], self.checked)

    def parts(self):
        """Each program alone, and then, for a fault that needs several, all but each one."""
        numbers = range(self.count if self.count > 1 else 0)
        choices = [[k] for k in numbers] + [[j for j in numbers if j != k] for k in numbers if self.count > 2]
        return [
            Pack([self.programs[k] for k in kept], [self.expected[k] for k in kept], self.checked) for kept in choices
        ]

    def fault_on(self, device):
        inputs, memory, results = arguments(self.count)
        try:
            with shoal.device(device):
                kernel_from(packed(self.programs), checked=self.checked)[len(INPUTS)](inputs, memory, results)
        except Exception as error:
            return Fault(device, self, symptom_of(error), str(error)[:2000])
        rows = np.concatenate([memory, results[..., None]], axis=-1).tolist()
        for number, (got, expected) in enumerate(zip(rows, self.expected, strict=True)):
            for words, mine, theirs in zip(INPUTS, got, expected, strict=True):
                if theirs is not None and mine != theirs:
                    return Fault(device, self, "wrong result", f"program {number}: {words} gave {mine}, not {theirs}")
        return None
