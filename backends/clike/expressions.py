"""Spells the values of one kernel or function."""

from shoal.backends.clike.dialect import Dialect
from shoal.backends.clike.forms import ANYTHING, LISTED, PRIMARY, Expression, apply, within
from shoal.backends.clike.variables import Variables
from shoal.dsl.ir.nodes import TRUE, Access, Atom, Call, Const, Op, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.simplify import fold
from shoal.dsl.scalars import BOOL, I32, Scalar

_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_SHIFTS = ("native_shl", "native_shr")
_DIVISIONS = ("native_div", "native_rem")


class Expressions:
    def __init__(self, dialect: Dialect, variables: Variables) -> None:
        self.dialect = dialect
        self.folded = variables.folded
        self.definitions = variables.definitions
        self.named: dict[Atom, Expression] = {}

    def value(self, atom: Atom) -> Expression:
        if isinstance(atom, Const):
            return self.dialect.literal(atom)
        if named := self.named.get(atom):
            return named
        source = self.folded[atom]
        return self.operation(source) if type(source) is Op else self.result(source)

    def folded_op(self, atom: Atom) -> Op | None:
        source = self.folded.get(atom) if type(atom) is Var else None
        return source if type(source) is Op else None

    def result(self, statement: Op | Access | Call) -> Expression:
        """The value of a statement with one result, or the vector or struct that holds several."""
        if isinstance(statement, Op):
            return self.operation(statement)
        if isinstance(statement, Call):
            return f"{self.dialect.function_names[statement.function]}({self.listed(statement.args)})", PRIMARY
        index = self.index(statement)
        if not self.dialect.is_plain(statement):
            values = [self.value(arg)[0] for arg in statement.args]
            return self.dialect.atomic(statement, index, values), PRIMARY
        loaded = self.dialect.load(statement, index)
        if len(statement.results) > 1:
            return loaded
        return self.convert(loaded, statement.element, statement.results[0].type)

    def operation(self, op: Op) -> Expression:
        name, args, result = op.name, op.args, op.results[0].type
        if name == "copy" or name == "subgroup_uniform":
            return self.value(args[0])
        if args and type(args[-1]) is Const:
            # Compilers refuse constants outside an operation's domain, even where it never runs.
            if Var not in map(type, args) and OPERATIONS[name].reference:
                return self.value(fold(OPERATIONS[name], args, result))
            if (name in _SHIFTS and args[1].low >= result.bits) or (name in _DIVISIONS and not args[1].low):
                return self.value(args[0])
            if name == "dispatch_id":
                return self.spell(f"dispatch_id_{'xyz'[args[0].low]}", I32, I32)
        if (special := self.dialect.specials.get(name)) and (spelled := special(op, self)):
            return spelled
        if name == "cast":
            return self.convert(self.value(args[0]), args[0].type, result)
        if name == "bitcast":
            return self.spell(f"bitcast_to_{result.kind}", args[0].type, result, self.value(args[0]))
        if name == "not" and result is BOOL:
            return self.negation(args[0])
        return self.spell(name, args[0].type if args else result, result, *map(self.value, args))

    def spell(self, name: str, operand: Scalar, result: Scalar, *operands: Expression) -> Expression:
        form = self.dialect.forms.get((name, operand, result)) or self.dialect.form(name, operand, result)
        return apply(form, *operands)

    def convert(self, value: Expression, source: Scalar, to: Scalar) -> Expression:
        if source is to:
            return value
        if to is BOOL:
            return self.spell("ne", source, BOOL, value, self.value(Const(source, 0)))
        return self.spell("cast", source, to, value)

    def negation(self, condition: Atom) -> Expression:
        if source := self.folded_op(condition):
            if source.name == "not":
                return self.value(source.args[0])
            if opposite := _OPPOSITES.get(source.name):
                return self.spell(opposite, source.args[0].type, BOOL, *map(self.value, source.args))
        return self.spell("not", BOOL, BOOL, self.value(condition))

    def listed(self, atoms: tuple[Atom, ...]) -> str:
        last = len(atoms) - 1
        return ", ".join(within(self.value(atom), ANYTHING if k == last else LISTED) for k, atom in enumerate(atoms))

    def index(self, access: Access) -> Expression:
        index, memory = access.index, access.memory
        if access.guard is not TRUE and access.guard != TRUE:
            raise self.dialect.unlowered("a guarded access")
        if type(index) is Const and memory.space != "buffer" and not 0 <= index.value * memory.width < memory.length:
            return "0", PRIMARY  # compilers refuse it, even where it never runs
        return self.value(index)
