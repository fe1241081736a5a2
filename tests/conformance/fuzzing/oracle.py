"""Runs kernel text in CPython, on numbers that follow the manual's rules. It imports nothing from Shoal."""

import ast
import builtins
import functools
import math
import operator
import struct
import types


class Unspecified(Exception):
    """The program did something that devices may differ on, such as making a denormal."""


class Type:
    def __init__(self, name):
        self.name, self.kind, self.bits = name, name[0], int(name[1:])
        self.lowest = -(1 << self.bits - 1) if self.kind == "i" else 0
        self.highest = self.lowest + (1 << self.bits) - 1

    def __call__(self, number=0):
        value = plain(number)
        if self.kind == "f":
            return Number(self, self._rounded(value))
        if isinstance(value, float):
            value = 0 if math.isnan(value) else int(max(self.lowest, min(self.highest, value)))
        return Number(self, (value - self.lowest) % (1 << self.bits) + self.lowest)

    def _rounded(self, value):
        code, digits, tiny = {16: ("e", 11, 0.0), 32: ("f", 24, 2.0**-126), 64: ("d", 53, 2.0**-1022)}[self.bits]
        if isinstance(value, int) and (excess := abs(value).bit_length() - digits) > 0:
            whole, rest = divmod(value, 1 << excess)  # going through a double would round twice
            value = whole + (2 * rest + (whole & 1) > 1 << excess) << excess
        if 0 < abs(value) < tiny:
            raise Unspecified
        try:
            return struct.unpack("<" + code, struct.pack("<" + code, float(value)))[0]
        except OverflowError:
            return math.copysign(math.inf, value)


TYPES = {name: Type(name) for name in ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64")}
i32, u32, f32 = TYPES["i32"], TYPES["u32"], TYPES["f32"]


def plain(number):
    return number.value if isinstance(number, Number) else number


def promote(a, b):
    """The type in which two types meet, or None."""
    if (a.kind == "f") != (b.kind == "f"):
        return a if a.kind == "f" else b
    if a.kind == b.kind:
        return a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.kind == "i" else (b, a)
    return signed if signed.bits > unsigned.bits else None


def _common(a, b):
    if not isinstance(a, Number):
        a, b = b, a
    if isinstance(b, Number):
        return promote(a.type, b.type)
    return f32 if isinstance(b, float) and a.type.kind != "f" else a.type


def _combine(function, a, b):
    of = _common(a, b)
    x, y = of(a).value, of(b).value
    may_cancel = x == 0 or y == 0 or abs(x) == abs(y) or (x != x and y != y)
    if of.kind == "f" and may_cancel and function in _SIMPLIFIED and not (math.isfinite(x) and math.isfinite(y)):
        raise Unspecified  # a driver may simplify x - x and x * 0
    return of(function(x, y))


def _compare(function, a, b):
    if any(isinstance(side, Number) and side.type.kind == "f" for side in (a, b)):
        a, b = _common(a, b)(a), _common(a, b)(b)
    return function(plain(a), plain(b))


class Number:
    __slots__ = ("type", "value")

    def __init__(self, of, value):
        self.type, self.value = of, value

    def __bool__(self):
        return self.value != 0

    def __index__(self):
        return self.value

    def __neg__(self):
        return self.type(-self.value)

    def __abs__(self):
        return self.type(abs(self.value))

    def __invert__(self):
        return self.type(~self.value)

    def __lshift__(self, count):
        return self.type(self.value << plain(count) if 0 <= plain(count) < 64 else 0)

    def __rshift__(self, count):
        return self.type(self.value >> (plain(count) if 0 <= plain(count) < 64 else 64))

    def __rlshift__(self, weak):
        return i32(weak) << self

    def __rrshift__(self, weak):
        return i32(weak) >> self


_SIMPLIFIED = (operator.add, operator.sub, operator.mul)
_ARITHMETIC = {
    **{name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "and", "or", "xor")},
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "pow": lambda base, exponent: pow(base, exponent, 1 << 64),
}
for _name, _function in _ARITHMETIC.items():
    setattr(Number, f"__{_name}__", lambda a, b, function=_function: _combine(function, a, b))
    setattr(Number, f"__r{_name}__", lambda b, a, function=_function: _combine(function, a, b))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _function = getattr(operator, _name)
    setattr(Number, f"__{_name}__", lambda a, b, function=_function: _compare(function, a, b))


class Aggregate:
    """A vector or a struct. `fields` maps each part's name to its type, and a part left out is zero."""

    def __init__(self, *parts):
        if len(parts) == 1 and type(parts[0]) is type(self):
            parts = tuple(parts[0])
        for position, (name, of) in enumerate(self.fields.items()):
            setattr(self, name, parts[position] if parts else of())

    def __setattr__(self, name, value):
        vars(self)[name] = self.fields[name](value)
        if on_store := vars(self).get("on_store"):  # an element of an array has one
            on_store(name, vars(self)[name])

    def __iter__(self):
        return (getattr(self, name) for name in self.fields)


class Vector(Aggregate):
    def __getattr__(self, swizzle):
        if not set(swizzle) <= set(self.fields):
            raise AttributeError(swizzle)
        return vec(len(swizzle), self.fields["x"])(*(getattr(self, name) for name in swizzle))

    def __getitem__(self, index):
        return getattr(self, list(self.fields)[index])

    def __setitem__(self, index, value):
        setattr(self, list(self.fields)[index], value)

    def by_component(self, function, other):
        others = other if isinstance(other, Vector) else [other] * len(self.fields)
        return type(self)(*map(function, self, others))


for _name in _ARITHMETIC:
    _function = getattr(operator, f"__{_name}__")
    setattr(Vector, f"__{_name}__", lambda a, b, function=_function: a.by_component(function, b))


@functools.cache
def vec(size, of):
    return type("vec", (Vector,), {"fields": dict.fromkeys("xyzw"[:size], of)})


def struct_class(declared):
    methods = {name: value for name, value in vars(declared).items() if isinstance(value, types.FunctionType)}
    return type(declared.__name__, (Aggregate,), {**methods, "fields": declared.__annotations__})


def _copied(value):
    return type(value)(value) if isinstance(value, Aggregate) else value


class _ValueSemantics(ast.NodeTransformer):
    """Vectors and structs are copied as they are assigned or passed, where Python would share them."""

    def visit_Assign(self, node):
        node.value = ast.Call(ast.Name("_copied", ast.Load()), [node.value], [])
        return node

    def visit_FunctionDef(self, node):
        self.generic_visit(node)
        passed = [argument.arg for argument in node.args.args if argument.arg != "self"]
        node.body[:0] = [ast.parse(f"{name} = _copied({name})").body[0] for name in passed]
        return node


class Memory:
    def __init__(self, of, length):
        self.type, self.items = of, [of() for _ in range(length)]

    def __getitem__(self, index):
        return self.items[index]

    def __setitem__(self, index, value):
        self.items[index] = self.type(value)


def _extreme(choose):
    return lambda a, b: _combine(lambda x, y: math.nan if x != x or y != y else choose(x, y), a, b)


def _whole(rounding):
    return lambda x: i32(rounding(x.value) * 1.0 if math.isfinite(x.value) else x.value)


def _bits(x):
    return format(x.value % (1 << x.type.bits), f"0{x.type.bits}b")


def _range(*bounds):
    return map(i32, builtins.range(*map(plain, bounds)))


NAMES = {
    **TYPES,
    "min": _extreme(min),
    "max": _extreme(max),
    "round": _whole(round),
    "math": types.SimpleNamespace(
        isnan=lambda x: math.isnan(x.value),
        isinf=lambda x: math.isinf(x.value),
        floor=_whole(math.floor),
        ceil=_whole(math.ceil),
    ),
    "range": _range,
    "unroll": range,
    "local": Memory,
    "vec": vec,
    "struct": struct_class,
    "_copied": _copied,
    "opaque": lambda x: x,
    "bitcast": lambda x, _: u32(struct.unpack("<I", struct.pack("<f", x.value))[0]),  # only from f32 to u32
    "popcount": lambda x: i32(_bits(x).count("1")),
    "clz": lambda x: i32((_bits(x) + "1").index("1")),
    "ctz": lambda x: i32((_bits(x)[::-1] + "1").index("1")),
    "mulhi": lambda a, b: a.type(a.value * b.value >> a.type.bits),
}


def load(text, **names):
    """The namespace that the text leaves."""
    namespace = NAMES | names
    exec(compile(ast.fix_missing_locations(_ValueSemantics().visit(ast.parse(text))), "<oracle>", "exec"), namespace)
    return namespace


def run(text, entry, inputs, length):
    """For each row of input words: what `entry` leaves in its memory, then its result. None where unspecified."""
    namespace, rows = load(text), []
    for words in inputs:
        memory = Memory(u32, length)
        try:
            result = namespace[entry](memory, *map(u32, words))
            rows.append([item.value for item in (*memory.items, u32(result))])
        except Unspecified:
            rows.append(None)
    return rows
