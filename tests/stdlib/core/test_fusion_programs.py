"""Random programs give the same bits fused and unfused, whatever writes to their operands between the lines.

The unfused run is under a command hook, which turns off the cache of command graphs too.
"""

import linecache
import os
import random
import threading

import numpy as np
import pytest

import shoal
from shoal import f32, global_id, i32
from shoal.pytest_plugin import as_default
from shoal.runtime.device.hooks import CommandHook, only_hooks

PROGRAMS = int(os.environ.get("SHOAL_FUSION_PROGRAMS", "0"))  # for `make fuzz-fusion`, on every driver
LINES, REPEATS = 20, 3
FLOATS, INTS = "abcd", "jk"

FLOAT_TERMS = [
    "({f} + {f})",
    "({f} - {f})",
    "({f} * {n})",
    "({f} * {f} / 8)",
    "({n} - {f})",
    "({f} + t)",
    "abs({f})",
    "np.minimum({f}, {f})",
    "np.clip({f}, -9, t)",
    "np.where({f} > {f}, {f}, {n})",
    "{i}.astype(f32)",
    "{f}.astype(np.float16).astype(f32)",
    "{f}.T",
    "{f}[::-1]",
    "({f} + {f}[1])",
    "({f} - {f}[:, 2:3])",
    "({f} * {f}[1, 1, ...] / 8)",
    "({f} - {f}.max(axis=1, keepdims=True))",
    "{f}.copy()",
    "(view.reverse({f}) + {f})",
    "(view.iota(16).reshape(4, 4) * 0.5 + {f})",
    "(shared + {f})",
    "blend({f}, {f}, t)",
    "shoal.transform({f}, lambda v: v + t)",
]
INT_TERMS = ["({i} + {i})", "({i} * 3 % 7)", "({i} ^ {i}.T)", "{f}.astype(i32)", "({i} + ({f} < t))", "{i} ** 2"]
STATEMENTS = [
    *["{F} = {f}"] * 6,
    *["{I} = {i}"] * 2,
    "{F} += {f}",
    "{F}[1:] -= {f}[:-1]",
    "{I} *= {i}",
    "{F}[...] = {f}",
    "{F}[::2] = {i}[1::2]",
    "{F}[2] = t",
    "{F}[{f} < 0] = t",
    "{I} = {i}[({i} % 4)[0]]",
    "{F}[:1] = host[:1]",
    "np.subtract({f}, {f}, out={F})",
    "shoal.inclusive_scan({i}, out={I})",
    "bump[4, 4]({F}, t)",
    "in_thread(lambda: bump[4, 4]({F}, 1.0))",
    "in_thread(lambda: seen.append({F}.numpy()))",
    "host += 1",
    "exported = np.from_dlpack({F}); {F} = {F} * 2; exported += 1",
    "with shoal.record() as step: {F} += {f}; {F} = {f}",
    "step.replay()",
    "step.replay()",
    "seen.append({f}.max())",
    "seen.append(({i} + 1).sum())",
    "seen.append(shoal.count_if({f}, lambda v: v > t))",
    "seen.append(shoal.cumsum({i}))",
    "{F}.device.synchronize()",
]


@shoal.kernel
def bump(x, amount):
    x[global_id(0), global_id(1)] += amount


@shoal.elementwise
def blend(x, y, weight):
    return max(x, y) - weight


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def expanded(template, rng, depth):
    """The template with a random term for each `{f}` and `{i}`, and one variable for `{F}` and for `{I}`."""
    text = template.replace("{F}", rng.choice(FLOATS)).replace("{I}", rng.choice(INTS))
    for hole, names, terms in (("{f}", FLOATS, FLOAT_TERMS), ("{i}", INTS, INT_TERMS), ("{n}", ["2", "-0.5"], None)):
        while hole in text:
            is_leaf = not terms or not depth or rng.random() < 0.3
            term = rng.choice(names) if is_leaf else f"({expanded(rng.choice(terms), rng, depth - 1)})"
            text = text.replace(hole, term, 1)
    return text


def program(seed):
    rng = random.Random(seed)
    return "\n".join(expanded(rng.choice(STATEMENTS), rng, rng.choice([1, 1, 2])) for _ in range(LINES))


def outcome(text, file):
    """All that the program saw and left, from several runs with other data and numbers, so that graphs are replayed."""
    code, seen = compile(text, file, "exec"), []
    for turn in range(REPEATS):
        data = np.random.default_rng(turn).normal(0, 3, (7, 4, 4)).astype(f32)
        names = dict(globals(), view=shoal.view, t=turn + 0.25, seen=seen, host=data[6].copy())
        names |= {name: shoal.asarray(data[k]) for k, name in enumerate(FLOATS)}
        names |= {name: shoal.asarray(data[4 + k], i32) for k, name in enumerate(INTS)}
        names["shared"] = shoal.from_dlpack(names["host"])
        with shoal.record() as names["step"]:
            names["a"] += 1
        exec(code, names)
        seen += [names[name] for name in FLOATS + INTS]
    return [np.asarray(value) for value in seen]


@pytest.fixture(params=["sim", "sim+portable", "opencl", "vulkan", "webgpu"] if PROGRAMS else ["sim"])
def program_device(request):
    yield from as_default(request.param, request.config)


@pytest.mark.parametrize("seed", range(PROGRAMS or 3))
def test_fused_and_unfused_programs_agree(program_device, seed):
    text = program(seed)
    # A lambda needs a file for its source.
    name = f"<program {seed}>"
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    with only_hooks(CommandHook()):
        wanted = outcome(text, name)
    for found, expected in zip(outcome(text, name), wanted, strict=True):
        np.testing.assert_array_equal(found, expected, text, strict=True)
