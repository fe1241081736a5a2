"""Writes expressions of a wanted type.

The weights lean towards what drivers have got wrong: 64-bit arithmetic on values that a compiler knows to be narrow,
constants at powers of two, `f16` and casts.
"""

from conformance.fuzzing.oracle import TYPES, promote

MEMORY_WORDS = 4
INTEGERS = ("i32", "u32", "i8", "u8", "i16", "u16", "i64", "u64", "i64", "u64")
COMPARISONS = ("<", "==", ">=", "!=", ">", "<=")
_EXPONENTS = (1, 2, 3, 5, 7, 8, 15, 16, 24, 30, 31, 31, 31, 32, 32, 33, 53, 62, 63)
_NEAR_POWERS = ((1, 0), (1, 0), (1, 0), (-1, 0), (1, -1), (1, 1))  # a sign, and a step from the power
_USUAL_INTEGERS = (1, 0, 2, 3, 5, 7, 10, 100, -1, -2, -7, 1000, 10**12)
_HALF_LITERALS = ("1.0", "0.5", "-2.5", "0.0", "0.1", "3", "-1", "256.0", "2048.0", "32768.0", "60000.0", "65504.0")
_FLOAT_LITERALS = (*_HALF_LITERALS, "65536.0", "16777216.0", "2147483648.0", "-2147483648.0", "4294967296.0", "2e19")

# What optimisers recognise and turn into one instruction, of the integers p, q and s.
_IDIOMS = (
    *("extreme(extreme(p, q), s)", "extreme(extreme(p, -q), s)", "extreme(abs(p), abs(q))", "extreme(p - q, s)"),
    *("extreme(extreme(p + q, s), 0)", "max(min(p, q), 0)", "min(max(p, -q), q)", "max(p, q) - min(p, q)"),
    *("extreme(p if p {op} q else q, s)", "extreme(-p if -p {op} q else q, s)", "-p if p < 0 else p", "abs(p - q) + s"),
    *("{T}(extreme(p, q) {op} p)", "{T}(max(min(p, q), 0) {op} q)", "{T}(p > 0) - {T}(p < 0)", "-{T}(p {op} q) & s"),
    *("{T}({top}) if p + q < p else p + q", "p - q if p > q else {T}(0)"),
    "{T}(u64(u32(p)) * u64(u32(q)) > 4294967295)",
    *("{T}(mulhi(p, q) != 0)", "mulhi(p, q) + s", "p * q + s", "(p << {r}) + q", "p // q * q", "(p + q + 1) >> 1"),
    *("p << {r} | p >> {bits} - {r}", "p << (q & 7) | s >> {bits} - (q & 7)", "p >> {r} & 15", "p << {r} >> {r}"),
    *("p & ~s | q & s", "p & p - 1", "p & -p", "{T}(u8(p)) | {T}(u8(q)) << 8", "{T}(i8(p >> 8)) * {T}(i8(q)) + s"),
)


class Expressions:
    """`scope` maps the variables in sight to their types; `helpers` has (name, parameter types, result types)."""

    def __init__(self, rng, floats):
        self.rng, self.pick = rng, rng.choice
        self.floats = floats
        # Swarm testing: each program dwells on a few types, so that they meet more often than by chance.
        self.favourites = tuple(rng.choices(INTEGERS + floats, k=3)) * 3
        self.scope, self.arrays, self.helpers = {}, {}, []
        self.calls_left = 0  # helpers are inlined, so calls multiply a program's size

    def any_type(self):
        return self.pick(INTEGERS + self.floats + self.favourites)

    def literal(self, of):
        if of[0] == "f":
            return self.pick(_HALF_LITERALS if of == "f16" else _FLOAT_LITERALS)
        low, high = TYPES[of].lowest, TYPES[of].highest
        powers = [sign * (1 << exponent) + step for exponent in _EXPONENTS for sign, step in _NEAR_POWERS]
        values = self.pick((_USUAL_INTEGERS, powers, powers, (low, low + 1, high, high - 1, high // 3)))
        value = self.pick([n for n in values if low <= n <= high])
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
        shared += (self._converted, self._loaded)
        own = (self._float_sum,) * 3
        if of[0] != "f":
            own = (*(self._arithmetic,) * 5, self._shifted, self._shifted, self._builtin, self._widened)
            own += (self._idiom, self._idiom)
            own += (self._widened, self._widened, self._joined) if of.endswith("64") else ()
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
        count = self.pick(("1", "4", "7", "16", "30", "31", "32", "33", "63", "64", "{} % 40", "{} & 15", "{}"))
        if "{}" in count:
            count = count.format(self.number(self.pick(INTEGERS), depth - 1))
        return f"({self.number(of, depth)} {self.pick(('>>', '<<'))} ({count}))"

    def _widened(self, of, depth):
        """Arithmetic that a compiler could do in fewer bits, since it knows that the operands are narrow."""

        def narrow():
            value = self.number(self.pick(("i32", "i32", "u32", "u8", "i8", "i16", "u16")), depth - 1)
            return f"{of}({self.pick(('{}', '{}', '{} & 3', '{} % 100', '{} >> 1')).format(value)})"

        symbol = self.pick(("*", "*", "<<", "<<", "//", "%", "+", "-"))
        other = self.pick(_EXPONENTS) if symbol == "<<" else self.pick((self.literal(of), narrow()))
        addend = self.pick((self.literal(of), self.leaf(of), narrow()))
        return self.pick(("{0}", "({0} + {1})", "({1} - {0})", "max({0}, {1})")).format(
            f"({narrow()} {symbol} {other})", addend
        )

    def _idiom(self, of, depth):
        operands = (self.number(of, depth - 1), *(self.leaf(of) for _ in range(2)))
        bits, top = TYPES[of].bits, TYPES[of].highest
        form = self.pick(_IDIOMS).replace("extreme", self.pick(("min", "max")))
        form = form.format(T=of, top=top, bits=bits, r=self.pick((1, 3, 4, 7)), op=self.pick(COMPARISONS))
        return f"(lambda p, q, s: {form})({', '.join(self.rng.sample(operands, 3))})"

    def _joined(self, of, depth):
        """A 64-bit value with all of its bits in play."""
        return f"({of}({self.number('u32', depth - 1)}) << 32 | {of}({self.leaf('u32')}))"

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
        """A scalar in memory, which is in bounds, and its type."""
        name, of = self.pick([("m", "u32"), *self.arrays.items()])
        return f"{name}[{self.index(4, depth)}]", of

    def index(self, length, depth):
        form = self.pick(("0", "1", "-1", f"{{}} % {length}", f"{{}} & {3 if length == 4 else 1}"))
        return form.format(self.number(self.pick(INTEGERS), depth)) if "{}" in form else form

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
        forms = ("compare", "compare", "literal", "odd", "and", "or", "not", "chain", "tuples", "test", "hidden")
        form = self.pick(forms if depth > 0 else forms[:4])
        if form in ("and", "or"):
            return f"({self.condition(depth - 1)} {form} {self.condition(depth - 1)})"
        if form == "not":
            return f"(not {self.pick((self.condition, self._any))(depth - 1)})"
        if form == "test":
            return f"math.{self.pick(('isnan', 'isinf'))}({self.number(self.pick(self.floats), depth)})"
        if form == "hidden":  # a compiler may learn from this what the barrier does
            return f"(opaque({self.number('u32', depth - 1)} >> 31) == {self.pick('001')})"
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
