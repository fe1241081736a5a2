"""Writes expressions of a wanted type."""

import functools

from conformance.fuzzing.oracle import TYPES, promote
from hypothesis import strategies as st

MEMORY_WORDS = 4
INTEGERS = ("i32", "u32", "i32", "u32", "i8", "u8", "i16", "u16", "i64", "u64")
COMPARISONS = ("<", "==", ">=", "!=", ">", "<=")
_FLOAT_LITERALS = ("1.0", "0.5", "-2.5", "0.0", "0.1", "3", "-1", "1000.0", "60000.0")


@functools.cache
def _indices(count):
    return st.sampled_from(range(count))


class Expressions:
    """`scope` maps the variables in sight to their types; `helpers` has (name, parameter types, result types)."""

    def __init__(self, draw, floats):
        self.draw = draw
        self.floats = floats
        self.scope, self.arrays, self.helpers = {}, {}, []
        self.calls_left = 0  # helpers are inlined, so calls multiply a program's size

    def pick(self, options):
        return options[self.draw(_indices(len(options)))]

    def any_type(self):
        return self.pick(INTEGERS + self.floats)

    def literal(self, of):
        if of[0] == "f":
            return self.pick(_FLOAT_LITERALS)
        low, high = TYPES[of].lowest, TYPES[of].highest
        usual = (1, 0, 2, 3, 7, 8, 10, 31, 32, 100, -1, -2, -7, 255, 256, 1000, 65535, 1 << 31, 1 << 32, 10**12)
        value = self.pick([n for n in (*usual, low, low + 1, high, high - 1, high // 3) if low <= n <= high])
        return f"({value})" if value < 0 else str(value)

    def leaf(self, of):
        names = [name for name, held in self.scope.items() if held == of]
        if names and self.pick((True, True, True, False)):
            return self.pick(names)
        if self.pick((True, True, True, False)):
            return f"{of}({self.pick([name for name, held in self.scope.items() if held != of] or ['1'])})"
        return f"{of}({self.literal(of)})"

    def number(self, of, depth):
        if depth <= 0:
            return self.leaf(of)
        shared = (self._converted, self._chosen, self._extreme, self._called, self._signed, self._unpacked)
        own = (self._float_sum,) * 3
        if of[0] != "f":
            own = (*(self._arithmetic,) * 5, self._shifted, self._shifted, self._builtin, self._loaded)
        return self.pick(own + shared)(of, depth - 1)

    def _operands(self, of, depth):
        """Two that meet in this type."""
        first = self.number(of, depth)
        kind = self.pick(("same", "literal", "mixed"))
        if kind == "literal":
            second = self.literal(of)
        else:
            others = [name for name in INTEGERS + self.floats if promote(TYPES[name], TYPES[of]) is TYPES[of]]
            second = self.number(of if kind == "same" else self.pick(others), depth - 1)
        return self.pick(((first, second), (first, second), (second, first)))

    def _arithmetic(self, of, depth):
        a, b = self._operands(of, depth)
        return f"({a} {self.pick(('+', '-', '*', '//', '%', '&', '|', '^'))} {b})"

    def _float_sum(self, of, depth):
        # Without `opaque` a driver could fuse or reorder, and no one answer would be right.
        a, b = self._operands(of, depth)
        return f"opaque({a} {self.pick('+-*')} {b})"

    def _shifted(self, of, depth):
        count = self.pick(("1", "4", "7", "16", "31", "32", "33", "63", "64", "{} % 40", "{} & 15", "{}"))
        if "{}" in count:
            count = count.format(self.number(self.pick(INTEGERS), depth - 1))
        return f"({self.number(of, depth)} {self.pick(('>>', '<<'))} ({count}))"

    def _builtin(self, of, depth):
        form = self.pick(("~", "count", "mulhi", "power", "round"))
        if form == "count":
            return f"{of}({self.pick(('popcount', 'clz', 'ctz'))}({self.number(self.pick(INTEGERS), depth)}))"
        if form == "round":
            rounding = self.pick(("round", "math.floor", "math.ceil"))
            return f"{of}({rounding}({self.number(self.pick(self.floats), depth)}))"
        a = self.number(of, depth)
        if form == "power":
            return f"({a} ** {self.pick(('2', '3', '5', '0', f'({self.leaf(of)} % 7)'))})"
        return f"(~{a})" if form == "~" else f"mulhi({a}, {self.leaf(of)})"

    def element(self, depth):
        """An element of an array that is in bounds, and its type."""
        name, of = self.pick([("m", "u32"), *self.arrays.items()])
        index = self.pick(("0", "1", "-1", "{} % 4", "{} & 3"))
        return f"{name}[{index.format(self.number(self.pick(INTEGERS), depth)) if '{}' in index else index}]", of

    def _loaded(self, of, depth):
        return f"{of}({self.element(depth)[0]})"

    def _converted(self, of, depth):
        return f"{of}({self.pick((self._any, self._any, self.condition))(depth)})"

    def _any(self, depth):
        return self.number(self.any_type(), depth)

    def _chosen(self, of, depth):
        return f"({self.number(of, depth)} if {self.condition(depth - 1)} else {self.number(of, depth - 1)})"

    def _extreme(self, of, depth):
        return f"{self.pick(('min', 'max'))}({', '.join(self._operands(of, depth))})"

    def _signed(self, of, depth):
        return self.pick(("(-{})", "abs({})")).format(self.number(of, depth))

    def _unpacked(self, of, depth):
        """Through a tuple, or through a name that hides one of the function's own."""
        hidden, inner = self.pick(list(self.scope)), self.any_type()
        outside = self.number(inner, depth - 1)
        form = self.pick(("({0}, {1})[1]", "(lambda {2}: {1})({0})", "[{1} for {2} in ({0},)][0]"))
        scope = self.scope
        self.scope = {**scope, hidden: inner} if "{2}" in form else scope
        text = form.format(outside, self.number(of, depth), hidden)
        self.scope = scope
        return text

    def call(self, depth):
        """A call of a helper, and the types in the tuple that it returns."""
        if not self.helpers or not self.calls_left:
            of = self.any_type()
            return f"(note(m, {self.number(of, depth)}),)", (of,)
        self.calls_left -= 1
        name, parameters, results = self.pick(self.helpers)
        return f"{name}(m, {', '.join(self.number(of, depth - 1) for of in parameters)})", results

    def _called(self, of, depth):
        text, results = self.call(depth)
        return f"{of}({text}[{self.pick(range(len(results)))}])"

    def condition(self, depth):
        forms = ("compare", "compare", "literal", "odd", "and", "or", "not", "chain", "tuples", "test")
        form = self.pick(forms if depth > 0 else forms[:4])
        if form in ("and", "or"):
            return f"({self.condition(depth - 1)} {form} {self.condition(depth - 1)})"
        if form == "not":
            return f"(not {self.pick((self.condition, self._any))(depth - 1)})"
        if form == "test":
            return f"math.{self.pick(('isnan', 'isinf'))}({self.number(self.pick(self.floats), depth)})"
        if form == "odd":
            return f"({self.number(self.pick(INTEGERS), depth)} & {self.pick('124')} == 0)"
        if form == "literal":
            of = self.any_type()
            literal = self.literal(of if of[0] == "f" else self.pick((of, of, "i64", "f32")))
            return f"({self.number(of, depth)} {self.pick(COMPARISONS)} {literal})"
        if form == "tuples":
            a, b, c, d = (self.leaf(self.pick(INTEGERS)) for _ in range(4))
            return f"(({a} & 1, {b}) {self.pick(COMPARISONS)} ({c} & 1, {d}))"
        rest = "".join(f" {self.pick(COMPARISONS)} {self._any(depth - 1)}" for _ in range(1 + (form == "chain")))
        return f"({self._any(depth)}{rest})"
