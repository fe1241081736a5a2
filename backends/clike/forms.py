"""How operations are spelled, and where parentheses go.

The rules are WGSL's, which are the strictest: shifts and each bitwise or logical operator don't mix with others.
"""

from typing import NamedTuple, TypeAlias

# An expression's outermost operator. A set of them is their sum.
PRIMARY, UNARY, PRODUCT, SUM, SHIFT, COMPARISON, BIT_AND, BIT_OR, BIT_XOR, AND, OR, CHOICE = (1 << k for k in range(12))
TIGHT = PRIMARY | UNARY
ARITHMETIC = TIGHT | PRODUCT | SUM
ANYTHING = 2 * CHOICE - 1
LISTED = ANYTHING - COMPARISON - AND - OR  # before a comma, WGSL would take `a < b, c > d` for a template

Expression: TypeAlias = tuple[str, int]


class Form(NamedTuple):
    """A `str.format` template, its outermost operator, and what each operand may have without parentheses.

    `$T` stands for the first operand's type, and `$R` for the result's.
    """

    template: str
    outermost: int
    accepts: tuple[int, ...]


# Keys are an operation's name, which may be followed by a space and the first operand's type or NumPy kind.
Table: TypeAlias = dict[str, Form]


def within(expression: Expression, accepted: int) -> str:
    text, outermost = expression
    return text if outermost & accepted else f"({text})"


def apply(form: Form, *operands: Expression) -> Expression:
    template, outermost, accepts = form
    if len(operands) != 2:
        return template.format(*map(within, operands, accepts)), outermost
    (left, left_operator), (right, right_operator) = operands
    left = left if left_operator & accepts[0] else f"({left})"
    return template.format(left, right if right_operator & accepts[1] else f"({right})"), outermost


def call(template: str, outermost: int = PRIMARY) -> Form:
    """A form whose operands are all arguments of functions. Numbered fields come in any order."""
    pieces = template.split("{")[1:]
    last = {int(piece[0]) if piece[0].isdigit() else k: piece.split("}")[1][0] == ")" for k, piece in enumerate(pieces)}
    return Form(template, outermost, tuple(ANYTHING if last[k] else LISTED for k in range(len(last))))


def prefix(operator: str) -> Form:
    return Form(operator + "{}", UNARY, (PRIMARY if operator == "-" else TIGHT,))


def _infix(operator: str, outermost: int, left: int, right: int) -> Form:
    return Form(f"{{}} {operator} {{}}", outermost, (left, right))


def _comparison(operator: str) -> Form:
    return _infix(operator, COMPARISON, ARITHMETIC, ARITHMETIC)


TERNARY = Form("{} ? {} : {}", CHOICE, (ARITHMETIC | COMPARISON, ARITHMETIC, ARITHMETIC))

COMMON: Table = {
    "add": _infix("+", SUM, ARITHMETIC, TIGHT | PRODUCT),
    "sub": _infix("-", SUM, ARITHMETIC, TIGHT | PRODUCT),
    "mul": _infix("*", PRODUCT, TIGHT | PRODUCT, TIGHT),
    "div f": _infix("/", PRODUCT, TIGHT | PRODUCT, TIGHT),
    "native_div u": _infix("/", PRODUCT, TIGHT | PRODUCT, TIGHT),
    "native_rem u": _infix("%", PRODUCT, TIGHT | PRODUCT, TIGHT),
    "native_shl": _infix("<<", SHIFT, TIGHT, TIGHT),
    "native_shr": _infix(">>", SHIFT, TIGHT, TIGHT),
    "and": _infix("&", BIT_AND, TIGHT | BIT_AND, TIGHT),
    "or": _infix("|", BIT_OR, TIGHT | BIT_OR, TIGHT),
    "xor": _infix("^", BIT_XOR, TIGHT | BIT_XOR, TIGHT),
    "not": prefix("~"),
    "and b": _infix("&&", AND, TIGHT | COMPARISON | AND, TIGHT | COMPARISON),
    "or b": _infix("||", OR, TIGHT | COMPARISON | OR, TIGHT | COMPARISON),
    "xor b": _comparison("!="),
    "not b": prefix("!"),
    "native_eq": _comparison("=="),
    "native_lt": _comparison("<"),
    "native_le": _comparison("<="),
    "native_neg": prefix("-"),
    "native_floor": call("floor({})"),
    "native_ceil": call("ceil({})"),
    "native_trunc": call("trunc({})"),
    "native_sqrt": call("sqrt({})"),
    "native_fma": call("fma({}, {}, {})"),
    **{f"{name} {kind}": _comparison(sign) for name, sign in (("eq", "=="), ("ne", "!=")) for kind in "biu"},
    **{
        f"{name} {kind}": _comparison(sign)
        for name, sign in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="))
        for kind in "iu"
    },
    **{f"neg {kind}": prefix("-") for kind in "iu"},
    **{f"{name} {kind}": call(f"{name}({{}}, {{}})") for name in ("min", "max") for kind in "iu"},
}

# lavapipe rounds an `f64` tie towards zero. Half of a tie is none.
SOFTWARE: Table = {"native_rint f64": call("shoal_round_even({})")}

# What GLSL and WGSL spell alike.
SHADING: Table = COMMON | {
    "cast": call("$R({})"),
    "native_to_int": call("$R({})"),
    "native_abs": call("abs({})"),
    "native_min": call("min({}, {})"),
    "native_max": call("max({}, {})"),
    **{f"native_{name}": call(f"{name}({{}})") for name in ("exp2", "log2", "sin", "cos")},
    "subgroup_sum": call("subgroupAdd({})"),
    "subgroup_inclusive_sum": call("subgroupInclusiveAdd({})"),
}
