"""Writes expressions on vectors and structs. A type is the text that names it, such as "vec(3, u8)" or "Body"."""

import re

from conformance.fuzzing.expressions import Expressions

# Padding, narrow fields beside wide ones, a vector and a nested struct.
STRUCTS = {
    "Pair": {"low": "u8", "wide": "i64", "half": "f16"},
    "Pixel": {"red": "u8", "green": "i8", "depth": "u16"},
    "Body": {"tag": "i16", "at": "vec(3, i32)", "inner": "Pair", "count": "u64", "mass": "f32"},
}
_DECLARATIONS = "".join(
    f"\n@struct\nclass {name}:\n" + "".join(f"    {field}: {of}\n" for field, of in fields.items())
    for name, fields in STRUCTS.items()
)
STRUCTS_TEXT = f"""{_DECLARATIONS}
    def bump(self, by):
        self.count = self.count * 3 + u64(by)
        self.at.y ^= i32(by)

def bumped(body, by):
    body.bump(by)
    return body
"""


def fields_of(of):
    """The name and type of each part. A scalar has none."""
    if vector := re.fullmatch(r"vec\((\d), (\w+)\)", of):
        return dict.fromkeys("xyzw"[: int(vector[1])], vector[2])
    return STRUCTS.get(of, {})


class Aggregates(Expressions):
    """`records` maps the vector and struct variables in sight to their types."""

    def __init__(self, rng, floats):
        super().__init__(rng, floats)
        self.records = {}
        self.likes_records = self.pick((True, False))

    def aggregate_type(self):
        vector = f"vec({self.pick('234')}, {self.any_type()})"
        return self.pick((vector, vector, self.pick(list(STRUCTS)), *self.records.values()))

    def value(self, of, depth):
        """An expression of any type."""
        fields = fields_of(of)
        if not fields:
            return self.number(of, depth)
        known = [name for name, held in self.records.items() if held == of] + self.elements_of(of)
        forms = ["made", *["known"] * 2 * bool(known)]
        if depth > 0:
            forms += ["chosen", *{"vec(": ["swizzled", "combined", "combined"], "Body": ["bumped"]}.get(of[:4], [])]
        match self.pick(forms):
            case "made":
                return f"{of}({', '.join(self.value(part, depth - 1) for part in fields.values())})"
            case "known":
                return self.pick(known)
            case "chosen":
                return f"({self.value(of, depth - 1)} if {self.condition(0)} else {self.value(of, 0)})"
            case "swizzled":
                return f"{self.value(of, depth - 1)}.{''.join(self.rng.choices(list(fields), k=len(fields)))}"
            case "bumped":
                return f"bumped({self.value(of, depth - 1)}, {self.number('i32', 1)})"
        first, second = self.value(of, depth - 1), self.value(self.pick((of, fields["x"])), depth - 1)
        if fields["x"][0] == "f":
            return f"opaque({first} {self.pick('+-*')} {second})"
        return f"({first} {self.pick(('+', '-', '*', '//', '%', '&', '|', '^'))} {second})"

    def elements_of(self, of):
        """Elements of arrays that have this type."""
        return [f"{name}[{self.index(4, 0)}]" for name, held in self.arrays.items() if held == of]

    def part_of(self, whole, of, depth):
        """One part of a vector or struct, and its type."""
        fields = fields_of(of)
        if of.startswith("vec") and self.pick((True, False)):
            return f"{whole}[{self.index(len(fields), depth)}]", fields["x"]
        name = self.pick(list(fields))
        return f"{whole}.{name}", fields[name]

    def scalar_within(self, whole, of, depth):
        while fields_of(of):
            whole, of = self.part_of(whole, of, depth)
        return whole, of

    def element(self, depth):
        if self.records and self.pick((True, True, False)):
            return self.scalar_within(*self.pick(list(self.records.items())), depth)
        return self.scalar_within(*super().element(depth), depth)

    def change(self, target, of):
        """A statement that changes the variable or element, or some part of it."""
        if of == "Body" and self.pick((True, False)):
            return f"{target}.bump({self.number('u32', 1)})"
        while fields_of(of) and self.pick((True, False)):
            target, of = self.part_of(target, of, 0)
        can_add = of not in STRUCTS and not re.search(r"f\d", of)
        return f"{target} {self.pick(('=', '=', '+=', '^=')) if can_add else '='} {self.value(of, 2)}"
