"""Random race-free kernels whose threads cooperate. Each device has to match the simulator at its subgroup width."""

import copy
import functools
import random

import numpy as np
from conformance.fuzzing.faults import Fault, symptom_of

import shoal
from shoal.runtime.device.api import simulator

GROUPS = 3
_GROUP_SIZES = (7, 8, 24, 32, 64, 96, 128, 256)
_INTEGERS = ("u8", "i16", "i32", "u32", "i64")
_OPERATORS = ("add", "mul", "maximum", "minimum", "xor", "latest")
# `v` and `w` differ between threads; `s` and `u` don't.
_VALUES = ("v", "w", "t", "x[i]", "(v ^ t)", "(w + t)", "(v >> 3)")
_UNIFORM = ("s > 1", "s == 0", "u & 1", "u % 3 != 0", "group_id() == 1", "group_id() < s", "x[group_id()] & 1")
_DIVERGENT = ("t < 5", "v & 1", "t % 3 == 0", "w > v", "t >= group_size() // 2")
_OPENING = """
def compose(f, g):
    return f[0] * g[0], f[1] * g[0] + g[1]

def latest(a, b):
    return b

def from_neighbour(value, element):
    tile, t = shared(element, group_size()), local_id()
    tile[t] = element(value & 63)
    barrier()
    found = i32(tile[(t + 1) % group_size()])
    barrier()
    return found

def from_next_lane(value):
    tile, t, lane = shared(i32, group_size()), local_id(), subgroup.lane()
    tile[t] = value
    subgroup.barrier()
    found = tile[t - lane + (lane + 1) % subgroup.size()]
    subgroup.barrier()
    return found

def cooperate(x, out, s):
    i, t = global_id(), local_id()
    v, w, u, tally = x[i], t, s, shared(i32, 4)
    if t < 4:
        tally[t] = t
    barrier()
"""
_simulator = functools.cache(simulator)


class Program:
    count = 1

    def __init__(self, seed):
        self.seed, self.lines, self._depth, self._loops = seed, [], 1, 0
        self._pick = random.Random(seed).choice
        self.group_size, self.scalar = self._pick(_GROUP_SIZES), self._pick(range(4))
        for _ in range(self._pick((2, 3, 4))):
            self._statement()
        self._write("out[i, 0], out[i, 1] = v + u, w")
        self.text = _OPENING + "\n".join(self.lines)

    def _write(self, *lines):
        self.lines += ["    " * self._depth + line for line in lines]

    def _block(self, is_loop=False):
        self._depth, self._loops = self._depth + 1, self._loops + is_loop
        for _ in range(self._pick((1, 2, 2))):
            self._statement()
        self._depth, self._loops = self._depth - 1, self._loops - is_loop

    def _statement(self):
        simple = (self._leave, self._diverge, self._diverge, self._exchange, self._exchange, *[self._collective] * 3)
        self._pick((*simple, self._if, self._if, self._for, self._while) if self._depth < 3 else simple)()

    def _if(self):
        self._write(f"if {self._pick(_UNIFORM)}:")
        self._block()
        if self._pick((True, False)):
            self._write("else:")
            self._block()

    def _for(self):
        self._write(f"for _ in range({self._pick(('2', 's', 'u & 3', 'group_id()'))}):")
        self._block(is_loop=True)

    def _while(self):
        step = f"step{len(self.lines)}"
        self._write(f"{step} = group_size() // 2", f"while {step} > 0:", f"    {step} //= 4")
        self._block(is_loop=True)

    def _leave(self):
        word = self._pick(("break", "continue", "return")) if self._loops else "return"
        self._write(f"if {self._pick(_UNIFORM)}:", "    out[i, 0] = v", f"    {word}")

    def _diverge(self):
        own, value = self._pick("vw"), self._pick(_VALUES)
        branch = f"if {self._pick(_DIVERGENT)}:", f"    {own} = {value} * 3 + 1"
        loop = f"for q in range({self._pick(_VALUES)} & 3):", f"    {own} += q ^ {value}"
        self._write(*self._pick((branch, loop)))

    def _exchange(self):
        own, value, update = self._pick("vw"), self._pick(_VALUES), self._pick(("add", "min", "max", "xor"))
        by_shared = (f"{own} += from_neighbour({value}, {self._pick((*_INTEGERS, 'f16', 'f32', 'bool_'))})",)
        by_global = f"out[i, 2] = {value}", "barrier()", f"{own} += out[i - t + (t + 3) % group_size(), 2]", "barrier()"
        updating = f"if {self._pick(_DIVERGENT)}:", f"    atomic.{update}(tally, {self._pick(_VALUES)} & 3, {value})"
        by_atomics = *updating, "barrier()", f"{own} ^= tally[t & 3]", "barrier()"
        by_lanes = "for _ in range(subgroup.id() & 3):", f"    {own} += from_next_lane({value})"
        self._write(*self._pick((by_shared, by_global, by_atomics, by_lanes)))

    def _collective(self):
        pick = self._pick
        scope, value, element, op = pick(("group", "subgroup")), pick(_VALUES), pick(_INTEGERS), pick(_OPERATORS)
        typed = f"{element}({value})"
        uniform = f"group.reduce({value}, {op})", f"group.broadcast({value}, {pick(range(self.group_size))})"
        others = (
            f"{scope}.reduce({typed}, {op})",
            f"{scope}.reduce(f32({value} & 7), add)",
            f"{scope}.inclusive_scan({typed}, {op})",
            f"{scope}.exclusive_scan({typed}, {op}, {element}(3))",
            f"{scope}.inclusive_scan(({value} | 1, t), compose)[1]",
            f"subgroup.shuffle_{pick(('up', 'down', 'xor'))}({typed}, {pick('125s')})",
            f"subgroup.shuffle({typed}, {pick(_VALUES)} % 11)",
            f"subgroup.{pick(('ballot', 'any', 'all'))}({pick(_DIVERGENT)})",
            f"group.sort({typed})",
        )
        self._write(pick((f"u += {pick(uniform)}", *[f"{pick('vw')} += i32({pick(others)})"] * 4)))

    def result_on(self, device):
        names = {name: getattr(shoal, name) for name in shoal.__all__}
        made = shoal.kernel(group_size=self.group_size, checked=self.seed % 2 == 0)(shoal.from_source(self.text, names))
        x = np.random.default_rng(self.seed).integers(-99, 99, GROUPS * self.group_size, np.int32)
        out = np.zeros((len(x), 3), np.int32)
        with device:
            made.groups[GROUPS](x, out, self.scalar)
        return out

    def __str__(self):
        return f"# groups of {self.group_size}, s = {self.scalar}\n{self.text}"

    def parts(self):
        return []

    def with_text(self, text):
        """Raises if a cut has made a race, which the simulator finds."""
        other = copy.copy(self)
        other.text = text
        other.result_on(_simulator())
        return other

    def fault_on(self, device):
        opened = shoal.device(device)
        expected = _expected(self, opened._target.subgroup_size)
        try:
            wrong = np.argwhere(self.result_on(opened) != expected)
        except shoal.ShoalError as error:
            return Fault(device, self, symptom_of(error), str(error)[:2000])
        return Fault(device, self, "wrong result", f"first at {wrong[0]}") if len(wrong) else None

    def __eq__(self, other):
        return (self.seed, self.text) == (other.seed, other.text)

    def __hash__(self):
        return hash(self.text)


@functools.lru_cache(4)
def _expected(program, subgroup_size):
    return program.result_on(_simulator(subgroup_size=subgroup_size))
