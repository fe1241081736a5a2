"""Random smooth kernels, whose reverse-mode gradients must match forward-mode numbers.

The oracle runs the same text in CPython on dual numbers, with a generator for each thread that pauses at barriers. It
shares no code with the compiler. A program is launched twice on the same arrays, so that one launch overwrites what the
other's reverse needs.
"""

import math
import random
import types

import numpy as np
from conformance.fuzzing.faults import Fault, symptom_of
from conformance.fuzzing.oracle import Unspecified

import shoal
from shoal.selftest.harness import kernel_from

THREADS, INPUTS, ROW, TOTALS, LAUNCHES = 4, 6, 3, 2, 2
_FUNCTIONS = {
    "sin": (math.sin, math.cos),
    "cos": (math.cos, lambda x: -math.sin(x)),
    "tanh": (math.tanh, lambda x: 1 - math.tanh(x) ** 2),
    "atan": (math.atan, lambda x: 1 / (1 + x * x)),
    "exp": (math.exp, math.exp),
    "sqrt": (math.sqrt, lambda x: 0.5 / math.sqrt(x)),
    "log": (math.log, lambda x: 1 / x),
}


class Dual:
    """A value and its derivative. `bulk` is the derivative with no term cancelling, which sets the tolerance."""

    __slots__ = ("bulk", "slope", "value")

    def __init__(self, value, slope=0.0, bulk=0.0):
        self.value, self.slope, self.bulk = value, slope, bulk


def _dual(number):
    return number if isinstance(number, Dual) else Dual(number)


def _chained(value, *terms):
    if abs(value) > 1e3:
        raise Unspecified
    return Dual(
        value, sum(rate * x.slope for rate, x in terms), sum(max(abs(rate), 0.05) * x.bulk for rate, x in terms)
    )


def _less(a, b):
    if 0 < abs(a.value - b.value) < 2e-3 or (a.value == b.value and a is not b):  # rounding could decide
        raise Unspecified
    return a.value < b.value


_OPERATORS = {
    "add": lambda a, b: _chained(a.value + b.value, (1, a), (1, b)),
    "sub": lambda a, b: _chained(a.value - b.value, (1, a), (-1, b)),
    "mul": lambda a, b: _chained(a.value * b.value, (b.value, a), (a.value, b)),
    "truediv": lambda a, b: _chained(a.value / b.value, (1 / b.value, a), (-a.value / b.value**2, b)),
    "lt": _less,
    "gt": lambda a, b: _less(b, a),
}
for _name, _rule in _OPERATORS.items():
    setattr(Dual, f"__{_name}__", lambda a, b, rule=_rule: rule(a, _dual(b)))
    setattr(Dual, f"__r{_name}__", lambda b, a, rule=_rule: rule(_dual(a), b))


def _lifted(function, derivative):
    return lambda x: _chained(function(_dual(x).value), (derivative(_dual(x).value), _dual(x)))


def _add_atomically(array, index, value):
    array[index] += value


def oracle(text, x, y, totals):
    """Runs the launches on lists of dual numbers, with a row of `y` for each thread."""
    names = {
        "math": types.SimpleNamespace(**{name: _lifted(*pair) for name, pair in _FUNCTIONS.items()}),
        "atomic": types.SimpleNamespace(add=_add_atomically),
        "max": lambda a, b: b if _less(_dual(a), _dual(b)) else a,
        "real": _dual,
        "local": lambda _, length: [Dual(0.0)] * length,
    }
    paused = text.replace("barrier()", "yield").replace("global_id()", "global_id(); yield")
    exec(paused.replace("x.dtype", "real"), names)
    for _ in range(LAUNCHES):
        tile = [None] * THREADS
        names["shared"] = lambda *_, tile=tile: tile
        threads = []
        for i in range(THREADS):
            names["global_id"] = lambda i=i: i
            threads.append(names["program"](x, y, totals))
            next(threads[-1])
        while threads:
            threads = [thread for thread in threads if next(thread, Unspecified) is None]


class _Writer:
    def __init__(self, seed):
        self.rng, self.loops = random.Random(seed), 0
        self.cooperates, self.has_local = self.rng.random() < 0.3, self.rng.random() < 0.3
        self.budget = self.rng.randint(4, 10)

    def index(self, counters, length):
        terms = self.rng.sample(["i", *counters, str(self.rng.randrange(5))], 2)
        return f"({' + '.join(terms[: self.rng.randint(1, 2)])}) % {length}"

    def place(self, counters):
        places = [*"abc", *"abc", f"y[i][{self.index(counters, ROW)}]"]
        return self.rng.choice(places + [f"own[{self.index(counters, 3)}]"] * 2 * self.has_local)

    def value(self, counters, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.2:
            return f"x[{self.index(counters, INPUTS)}]" if rng.random() < 0.35 else self.place(counters)
        a, b = self.value(counters, depth - 1), self.value(counters, depth - 1)
        forms = [f"({a} + {b})", f"({a} - 0.7 * {b})", f"({a} * {b})", f"({a} * {b})", f"({a} / (2 + math.sin({b})))"]
        forms += [f"math.{rng.choice(['sin', 'cos', 'tanh', 'atan'])}({a})", f"math.exp(math.cos({a}))"]
        forms += [f"(math.{rng.choice(['sqrt', 'log'])}({a}) if {a} > 0.25 else {b})", f"max({a}, {b} + 0.1)"]
        return rng.choice([*forms, f"helper({a}, {b}, i)"])

    def condition(self, counters, is_uniform):
        if is_uniform:
            return f"({self.rng.choice(counters or ['1'])} + len(x)) % 2 == {self.rng.randrange(2)}"
        if self.rng.random() < 0.5:
            return f"{self.index(counters, 3)} != {self.rng.randrange(3)}"
        return f"{self.value(counters, 1)} < {self.rng.uniform(-0.5, 1):.2f}"

    def block(self, counters, is_uniform, exits):
        """`exits` is None outside loops, and else whether the loop holds barriers, so that exits must be uniform."""
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            lines += self.statement(counters, is_uniform, exits)
        return [f"    {line}" for line in lines]

    def statement(self, counters, is_uniform, exits):
        rng, self.budget = self.rng, self.budget - 1
        kinds = ["assign"] * 3 + ["add", "atomic"] + ["exit"] * 2 * (exits is not None) + ["exchange"] * 2 * is_uniform
        kind = rng.choice(kinds + ["if", "if", "for", "for", "while"] * (self.budget > 0 and len(counters) < 3))
        stays_uniform = is_uniform and rng.random() < 0.6
        if kind in ("assign", "add"):
            return [f"{self.place(counters)} {'=' if kind == 'assign' else '+='} {self.value(counters)}"]
        if kind == "atomic":
            return [f"atomic.add(totals, {self.index(counters, TOTALS)}, {self.value(counters, 1)})"]
        if kind == "exchange":
            read = f"{self.place(counters)} = a * tile[{self.index(counters, THREADS)}]"
            return [f"tile[i] = {self.value(counters, 1)}", "barrier()", read, "barrier()"]
        if kind == "exit":
            if exits and not is_uniform:
                return ["pass"]
            jump = rng.choice(["break", "break", "continue", "break" if self.cooperates else "return"])
            return [f"if {self.condition(counters, exits)}:", f"    {jump}"]
        if kind == "if":
            lines = [f"if {self.condition(counters, stays_uniform)}:", *self.block(counters, stays_uniform, exits)]
            return lines + (["else:", *self.block(counters, stays_uniform, exits)] if rng.random() < 0.5 else [])
        self.loops += 1
        name = f"k{self.loops}_step"
        stop = rng.choice(["2", "len(x) - 3", *([] if stays_uniform else [self.index(counters, 4)] * 2)])
        body = self.block([*counters, name], stays_uniform, stays_uniform)
        if kind == "for":
            return [f"for {name} in range({rng.choice([stop, f'{stop}, 0, -1', f'1, 2 + {stop}, 2'])}):", *body]
        return [f"{name} = 0", f"while {name} < {stop}:", f"    {name} += 1", *body]

    def text(self):
        lines = ["i = global_id()", f"a, b, c = x[i], y[i][0], x.dtype({self.rng.random():.2f})"]
        lines += ["own = local(x.dtype, 3)"] * self.has_local
        lines += [f"tile = shared(x.dtype, {THREADS})"] * self.cooperates
        while self.budget > 0:
            lines += self.statement([], self.cooperates, None)
        lines.append("y[i][1] += math.sin(a + b * c)")
        helper = "def helper(u, v, n):\n    for _ in range(n):\n        u = math.sin(u * v)\n        if u < 0.2:\n"
        helper += "            return u + v\n    return u\n"
        return helper + "\n    ".join(["def program(x, y, totals):", *lines])


class Program:
    count = 1

    def __init__(self, seed, text=None):
        self.seed, self.text = seed, text or _Writer(seed).text()
        shapes = (INPUTS,), (THREADS, ROW), (TOTALS,)
        rng = np.random.default_rng(seed)
        for _ in range(8):  # other inputs, if a comparison was too close to call
            self.inputs = [rng.uniform(-1, 1.5, shape).astype(np.float32).astype(float) for shape in shapes]
            self.directions = [rng.uniform(-1, 1, shape) for shape in shapes]
            duals = [
                np.frompyfunc(Dual, 3, 1)(v, d, abs(d)).tolist()
                for v, d in zip(self.inputs, self.directions, strict=True)
            ]
            try:
                oracle(self.text, *duals)
            except Unspecified:
                continue
            self.weights = [rng.uniform(-1, 1, shape) for shape in shapes[1:]]
            terms = list(zip(np.concatenate(self.weights, None), [*np.ravel(duals[1]), *duals[2]], strict=True))
            self.expected = sum(weight * _dual(result).slope for weight, result in terms)
            self.bulk = sum(abs(weight) * _dual(result).bulk for weight, result in terms)
            return
        self.count = 0

    def __str__(self):
        return f"# seed {self.seed}\n{self.text}"

    def with_text(self, text):
        return Program(self.seed, text)

    def parts(self):
        return []

    def fault_on(self, device):
        if not self.count:
            return None
        dtype, tolerance = (np.float64, 1e-10) if "f64" in shoal.device(device).features else (np.float32, 1e-4)
        try:
            with shoal.device(device):
                program = kernel_from(self.text, group_size=THREADS)

                def launches(x, y, totals):
                    for _ in range(LAUNCHES):
                        program[THREADS](x, y, totals)
                    return y, totals

                gradients = shoal.vjp(launches, *[data.astype(dtype) for data in self.inputs])[1](self.weights)
        except Exception as error:
            return Fault(device, self, symptom_of(error), str(error)[:2000])
        found = sum(np.vdot(*pair) for pair in zip(gradients, self.directions, strict=True))
        if not abs(found - self.expected) <= tolerance * self.bulk:
            return Fault(device, self, "wrong gradient", f"the derivative is {found}, not {self.expected}")
        return None
