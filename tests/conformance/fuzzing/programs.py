"""Writes well-typed programs for one thread, as Python text."""

import random

from conformance.fuzzing.aggregates import STRUCTS_TEXT, Aggregates
from conformance.fuzzing.expressions import INTEGERS

ENTRY = "program"
# Each value that is noted changes m[0], so the order of evaluation shows. Zeros and NaNs count as one value each.
PRELUDE = f"""{STRUCTS_TEXT}
def note(m, v):
    if v != v:
        m[0] = m[0] * 31 + 1
    elif v != 0:
        m[0] = m[0] * 31 + (bitcast(f32(v), u32) ^ u32(v))
    return v

def note_integer(m, v):
    m[0] = m[0] * 31 + (u32(v) ^ u32(v >> 32))
"""


class Writer(Aggregates):
    def __init__(self, rng, floats):
        super().__init__(rng, floats)
        self.lines = []
        self.indent = self.loops = self.names = self.statements_left = 0
        self.fixed, self.own = set(), set()  # names that can't be assigned, and those of the innermost block
        self.results = ()

    def line(self, text):
        self.lines.append("    " * self.indent + text)

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    def bind(self, name, of):
        self.scope[name] = of
        self.own.add(name)

    def function(self, name, parameters, results, statements):
        """Every function uses the same names. One without `results` returns a u32."""
        self.names, self.results, self.statements_left, self.calls_left = 0, results, statements, 2
        self.scope, self.fixed = {self.fresh(): of for of in parameters}, set()
        self.line(f"def {name}(m, {', '.join(self.scope)}):")
        self.block(statements, self._return)
        self.line("")

    def block(self, count, ending=None):
        outer = self.scope, self.arrays, self.records, self.own
        self.scope, self.arrays, self.records, self.own = dict(self.scope), dict(self.arrays), dict(self.records), set()
        self.indent += 1
        for _ in range(max(1, min(count, self.statements_left))):
            self.statement()
        for name in sorted(self.own):
            self.observe(name, self.scope[name])
        for name in sorted(self.records.keys() - outer[2].keys()):
            self.observe(*self.scalar_within(name, self.records[name], 0))
        if ending:
            ending()
        self.indent -= 1
        self.scope, self.arrays, self.records, self.own = outer

    def observe(self, value, of):
        """Makes the value count towards the program's result."""
        self.line(f"{'note' if of[0] == 'f' else 'note_integer'}(m, {value})")

    def statement(self):
        self.statements_left -= 1
        simple = (self._define, self._assign, self._update, self._store, self._unpack, self._swap, self._accumulate)
        simple += (self._define_record, self._change_record) if self.records or self.likes_records else ()
        nested = (self._if, self._for, self._leave, self._while, self._if, self._for, self._leave, self._array)
        self.pick(simple + nested if self.statements_left > 0 and self.indent < 5 else simple)()

    def _variable(self):
        return self.pick([name for name in self.scope if name not in self.fixed])

    def _define(self):
        of = self.any_type()
        value = self.number(of, 3)
        retypable = sorted(name for name in self.own - self.fixed if not name.endswith("_weak"))
        name = self.pick([self.fresh(), *retypable[:1]])
        self.line(f"{name} = {value}")
        self.bind(name, of)

    def _assign(self):
        name = self._variable()
        self.line(f"{name} = {self.number(self.scope[name], 2)}")

    def _update(self):
        name = self._variable()
        if self.scope[name][0] == "f":
            return self.line(f"{name} = opaque({name} + {self.number(self.scope[name], 1)})")
        symbol = self.pick(("+", "^", "-", "*", "//", "%", "|", ">>"))
        self.line(f"{name} {symbol}= {self.number(self.scope[name], 2)}")

    def _store(self):
        element, of = self.element(1)
        self.line(f"{element} {'=' if of[0] == 'f' else self.pick(('+=', '^=', '+='))} {self.number(of, 2)}")

    def _array(self):
        name, of = self.fresh(), self.pick((self.any_type(), self.any_type(), self.aggregate_type()))
        self.line(f"{name} = local({of}, 4)")
        self.arrays[name] = of
        self.line(f"{name}[{self.leaf('u32')} % 4] = {self.value(of, 1)}")

    def _define_record(self):
        name, of = self.fresh(), self.aggregate_type()
        self.line(f"{name} = {self.value(of, 2)}")
        self.records[name] = of

    def _change_record(self):
        if not self.records:
            return self._define_record()
        self.line(self.change(*self.pick(list(self.records.items()))))

    def _unpack(self):
        text, results = self.call(2)
        names = [self.fresh() for _ in results]
        self.line(f"{', '.join(names)}, = {text}")
        for name, of in zip(names, results, strict=True):
            self.bind(name, of)

    def _swap(self):
        a, b = self._variable(), self._variable()
        self.line(f"{a}, {b} = {self.scope[a]}({b}), {self.scope[b]}({a})")

    def _accumulate(self):
        """A variable that starts as a Python number. The second line stays on the first, where reducing keeps it."""
        name, of = f"{self.fresh()}_weak", self.pick(("i32", "u32", "i64", "u64"))
        self.line(f"{name} = {self.pick('015')}; {name} += {self.number(of, 1)}")
        self.bind(name, of)

    def _if(self):
        self.line(f"if {self.condition(2)}:")
        self.block(self.pick((1, 2, 3)))
        for heading in self.pick(((), ("else",), ("elif", "else"), ("elif",))):
            self.line("else:" if heading == "else" else f"elif {self.condition(1)}:")
            self.block(self.pick((1, 2)))

    def _loop(self, heading, counter, of, first_line=None):
        self.line(heading)
        if first_line:
            self.line(f"    {first_line}")
        self.scope[counter] = of
        self.fixed.add(counter)
        self.loops += 1
        self.block(self.pick((2, 1, 3, 4)))
        self.loops -= 1
        del self.scope[counter]

    def _for(self):
        counter, n = self.fresh(), f"i32({self.number(self.pick(INTEGERS), 1)})"
        form = self.pick(("{} & 3", "3", "{} % 3, 4", "5, {} % 4, -2", "0, 6, {} % 3 + 2", "unroll", "tuple"))
        if form == "unroll":
            self._loop(f"for {counter}_k in unroll(2):", counter, "i32", f"{counter} = i32({counter}_k)")
        elif form == "tuple":
            of = self.any_type()
            self._loop(f"for {counter} in ({self.leaf(of)}, {self.leaf(of)}):", counter, of)
        else:
            self._loop(f"for {counter} in range({form.format(n)}):", counter, "i32")

    def _while(self):
        name = self.fresh()
        counter = f"{name}_step"  # reducing knows by this name not to take the step out
        if self.rng.random() < 0.3:
            # Rounding decides whether these take one trip more than the quotient says.
            of, (step, end) = self.pick(self.floats), self.pick(((0.1, 0.3), (0.1, 0.8), (0.3, 0.9), (0.7, 2.1)))
            self.line(f"{counter} = {of}(0.0)")
            # The body gets the counter through `opaque`, or WebGPU could regroup its own sums with the step.
            first_line = f"{counter} += {of}({step}); {name} = opaque({counter})"
            self._loop(f"while {counter} < {of}({end}):", name, of, first_line)
            return
        self.line(f"{counter} = i32(0)")
        heading = f"while {counter} < 3 and ({counter} == 0 or {self.condition(1)}):"
        self._loop(heading, counter, "i32", f"{counter} += 1")

    def _leave(self):
        self.line(f"if {self.condition(1)}:")
        word = self.pick(("break", "continue", "break", "continue", "return")) if self.loops else "return"
        self.block(1, self._return if word == "return" else lambda: self.line(word))

    def _return(self):
        values = [self.number(of, 1) for of in self.results]
        self.line(f"return {', '.join(values)}," if values else f"return {self.number('u32', 2)}")


def program(rng, floats):
    """Defines `program(m, a, b, c)`, which takes an array and three u32s, and gives a u32."""
    writer = Writer(rng, floats)
    for k in range(writer.pick((1, 2, 0))):
        parameters, results = ([writer.any_type() for _ in range(writer.pick((1, 2, 3)))] for _ in range(2))
        writer.function(f"{ENTRY}_helper{k}", parameters, results, 2)
        writer.helpers.append((f"{ENTRY}_helper{k}", parameters, results))
    writer.function(ENTRY, ("u32",) * 3, (), writer.pick((3, 5, 8)))
    return "\n".join(writer.lines)


def sample(count, seed, floats=("f32", "f16")):
    rng = random.Random(seed)
    return [program(rng, floats) for _ in range(count)]
