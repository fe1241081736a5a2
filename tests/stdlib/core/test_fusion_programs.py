"""Random programs give the same bits fused and unfused, whatever writes to their operands between the lines.

The unfused run is under a command hook, which turns off the cache of command graphs too.
"""

import linecache
import os
import random
import re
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
    "np.round({f}, 1)",
    "np.roll({f}, 1, 0)",
    "np.tril({f})",
    "np.stack([{f}, {f}])[1]",
    "np.flip({f}, 1)",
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
    "np.copyto({F}, {f})",
    "{F}[[2, 0]] = {f}[1:3]",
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

# Under a gradient, nothing may leave the device or the thread, and an `f16` would round the adjoints.
DIFFERENTIABLE_TERMS = [
    *[term for term in FLOAT_TERMS if "float16" not in term],
    "np.tanh({f})",
    "({f} @ {f} / 16)",
    "shoal.nn.softmax({f})",
    "shoal.stop_gradient({f})",
    "doubled_gradient({f})",
    "({f} * {f}[2, 1] / 8)",
    "({f} - {f}.mean())",
]
DIFFERENTIABLE_STATEMENTS = [line for line in STATEMENTS if not re.search(r"thread|dlpack|seen|\[\[", line)]


@shoal.custom_vjp
def doubled_gradient(x):
    return x


doubled_gradient.defvjp(lambda x: (x + 0, None), lambda _, g: (2 * g,))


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


def expanded(template, rng, depth, float_terms=FLOAT_TERMS):
    """The template with a random term for each `{f}` and `{i}`, and one variable for `{F}` and for `{I}`."""
    text = template.replace("{F}", rng.choice(FLOATS)).replace("{I}", rng.choice(INTS))
    for hole, names, terms in (("{f}", FLOATS, float_terms), ("{i}", INTS, INT_TERMS), ("{n}", ["2", "-0.5"], None)):
        while hole in text:
            is_leaf = not terms or not depth or rng.random() < 0.3
            term = rng.choice(names) if is_leaf else f"({expanded(rng.choice(terms), rng, depth - 1, float_terms)})"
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


def value_and_gradient(text, file):
    data = np.random.default_rng(0).normal(0, 3, (8, 4, 4)).astype(f32)

    def loss(*floats):
        names = dict(globals(), view=shoal.view, t=0.25, host=data[6].copy(), **dict(zip(FLOATS, floats, strict=True)))
        names |= {name: shoal.asarray(data[4 + k], i32) for k, name in enumerate(INTS)}
        names["shared"] = shoal.from_dlpack(names["host"])
        with shoal.record() as names["step"]:
            names["a"] += 1
        exec(compile(text, file, "exec"), names)
        return (names["a"] + names["b"].T - names["c"] * names["d"]) * shoal.asarray(data[7])

    value, pullback = shoal.vjp(loss, *map(shoal.asarray, data[:4]))
    return value.numpy(), np.stack([gradient.numpy() for gradient in pullback(shoal.ones((4, 4)))])


@pytest.mark.parametrize("seed", range(PROGRAMS or 2))
def test_fused_and_unfused_gradients_agree(program_device, seed):
    rng, name, lines = random.Random(seed), f"<differentiated program {seed}>", []
    for statement in rng.choices(DIFFERENTIABLE_STATEMENTS, k=LINES // 2):
        is_replayed = "record" in statement  # which a gradient of one's own can't be
        terms = [term for term in DIFFERENTIABLE_TERMS if not (is_replayed and re.search("gradient|mean|2, 1", term))]
        lines.append(expanded(statement, rng, rng.choice([1, 2]), terms) + "\n")
    linecache.cache[name] = (0, None, lines, name)
    text = "".join(lines)
    with only_hooks(CommandHook()):
        wanted = value_and_gradient(text, name)
    for found, expected in zip(value_and_gradient(text, name), wanted, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max(), err_msg=text)
