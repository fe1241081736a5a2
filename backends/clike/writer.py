"""Writes statements, with their declarations and comments."""

from collections.abc import Iterable, Sequence

from shoal.backends.clike.comments import Citations
from shoal.backends.clike.dialect import INDENT, Dialect
from shoal.backends.clike.expressions import Expressions
from shoal.backends.clike.forms import ARITHMETIC, PRIMARY, Expression, within
from shoal.backends.clike.names import Namer
from shoal.backends.clike.variables import SIMPLE, Variables
from shoal.dsl.diagnostics import Span, UnsupportedError
from shoal.dsl.ir.matrices import is_tile_statement
from shoal.dsl.ir.nodes import ORDERS, Access, Break, Call, Const, For, Function, If, Loop, Op, Report, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS


def write_kernel(dialect: Dialect) -> str:
    kernel = dialect.kernel
    if kernel.subgroup_size not in (1, dialect.target.subgroup_size):
        raise UnsupportedError(
            f"{kernel.name} is for subgroups of {kernel.subgroup_size}, and the device's have "
            f"{dialect.target.subgroup_size} threads"
        )
    writer = _Writer(dialect, dialect.namer, Variables(kernel.params, kernel.body))
    for param, name in dialect.param_names.items():
        writer.values.named[param] = dialect.param(name), PRIMARY
    writer.block(kernel.body)
    return dialect.assemble(writer.lines)


def _result_type(dialect: Dialect, function: Function) -> str:
    if len(function.results) == 1:
        return dialect.type_name(function.results[0].type)
    return dialect.function_names[function].replace("_fn_", "_results_", 1)


def _write_function(dialect: Dialect, function: Function) -> None:
    name, namer = dialect.name_function(function), Namer(dialect.reserved)
    writer = _Writer(dialect, namer, Variables(function.params, function.body, function.results))
    params = [(dialect.type_name(param.type), writer.name(param)) for param in function.params]
    writer.block(function.body)
    writer.finish()
    result_type, returned = _result_type(dialect, function), writer.values.listed(function.results)
    if len(function.results) > 1:
        fields = [(dialect.type_name(result.type), f"r{k}") for k, result in enumerate(function.results)]
        dialect.definitions[result_type] = dialect.struct(result_type, fields)
        returned = dialect.construct(result_type, returned, is_vector=False)
    heading = dialect.signature(name, params, result_type)
    dialect.definitions[name] = "\n".join([f"{heading} {{", *writer.lines, f"{INDENT}return {returned};", "}"])


def _only_breaks(body: Sequence[Statement]) -> bool:
    return len(body) == 1 and type(body[0]) is Break


class _Writer:
    """Visits statements in the order in which `Variables` numbers them."""

    def __init__(self, dialect: Dialect, namer: Namer, variables: Variables) -> None:
        self.lines: list[str] = []
        self.values = Expressions(dialect, variables)
        self._dialect = dialect
        self._namer = namer
        self._folded = variables.folded
        self._unread = variables.unread
        self._declarations = variables.declarations
        self._citations = Citations()
        self._position = 0
        self._barriers = 0
        self._indent = ""

    def name(self, variable: Var) -> str:
        name = self._namer.fresh(variable.name)
        self.values.named[variable] = name, PRIMARY
        return name

    def finish(self) -> None:
        """Declares what only a function's results mention."""
        self._position += 1
        self._declare()

    def _declare(self) -> None:
        for variable, starts_at_zero in self._declarations.get(self._position, ()):
            zero = self.values.value(Const(variable.type, 0))[0] if starts_at_zero else None
            self._line(self._dialect.declare(self._dialect.type_name(variable.type), self.name(variable), zero, True))

    def block(self, body: Sequence[Statement]) -> None:
        outer = self._indent
        self._indent += INDENT
        for statement in body:
            self._position += 1
            if self._position in self._declarations:
                self._declare()
            if type(statement) is Op and statement.results and statement.results[0] in self._folded:
                continue
            if isinstance(statement, SIMPLE):
                if not self._is_folded(statement):
                    self._cite(statement.span)
                    self._simple(statement)
            elif isinstance(statement, If):
                self._cite(statement.span)
                self._branch(statement)
            elif isinstance(statement, Loop):
                self._cite(statement.span)
                self._loop(statement)
            elif isinstance(statement, For):
                self._cite(statement.span)
                self._counted_loop(statement)
            elif isinstance(statement, Break):
                self._line("break;")
                break
            elif isinstance(statement, Report):
                raise self._dialect.unlowered("a report")
        self._indent = outer

    def _line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def _cite(self, span: Span) -> None:
        if text := self._citations.cite(span):
            self.lines.append(self._indent + text)

    def _is_folded(self, statement: Op | Access | Call) -> bool:
        if type(statement) is Call:
            if not statement.results:
                return True
            if statement.function not in self._dialect.function_names:
                _write_function(self._dialect, statement.function)
        return bool(statement.results) and statement.results[0] in self._folded

    def _simple(self, statement: Op | Access | Call) -> None:
        dialect, results = self._dialect, statement.results
        if is_tile_statement(statement):
            self._line(dialect.tile_statement(statement, self.values))
        elif isinstance(statement, Access) and not dialect.is_plain(statement) and self._is_unread(statement):
            self._line(f"{self.values.result(statement)[0]};")
        elif len(results) == 1:
            self._assign(results[0], self.values.result(statement)[0])
        elif isinstance(statement, Op):
            self._synchronise(statement)
        elif isinstance(statement, Call):
            parts = self._hold(_result_type(dialect, statement.function), statement)
            self._unpack(results, ((f"{parts}.r{k}", PRIMARY) for k in range(len(results))))
        elif results:
            element, parts = statement.element, self._hold(dialect.vector(statement.element, len(results)), statement)
            fields = zip(results, "xyzw", strict=False)
            self._unpack(results, (self.values.convert((f"{parts}.{c}", PRIMARY), element, r.type) for r, c in fields))
        else:
            self._store(statement)

    def _is_unread(self, atomic: Access) -> bool:
        return atomic.kind != "atomic_load" and self._unread.issuperset(atomic.results)

    def _assign(self, variable: Var, value: str) -> None:
        if declared := self.values.named.get(variable):
            self._line(f"{declared[0]} = {value};")
        else:
            type_name = self._dialect.type_name(variable.type)
            self._line(self._dialect.declare(type_name, self.name(variable), value, variable.mutable))

    def _hold(self, type_name: str, statement: Access | Call) -> str:
        name = self._namer.fresh()
        self._line(self._dialect.declare(type_name, name, self.values.result(statement)[0], False))
        return name

    def _unpack(self, results: Sequence[Var], parts: Iterable[Expression]) -> None:
        for result, part in zip(results, parts, strict=True):
            if result.name or result in self.values.named:
                self._assign(result, part[0])
            else:
                self.values.named[result] = part

    def _store(self, store: Access) -> None:
        dialect, values = self._dialect, self.values
        stored = ", ".join(values.convert(values.value(arg), arg.type, store.element)[0] for arg in store.args)
        if len(store.args) > 1:
            stored = dialect.construct(dialect.vector(store.element, len(store.args)), stored, is_vector=True)
        self._line(f"{dialect.store(store, values.index(store), stored)};")

    def _synchronise(self, op: Op) -> None:
        if op.name == "fence":
            if (order := ORDERS[op.args[0].low]) != "relaxed":
                self._line(f"{self._dialect.fence(order)};")
            return
        orders_buffers = self._dialect.memory_usage.orders_buffers[self._barriers]
        self._barriers += 1
        for line in self._dialect.barrier(OPERATIONS[op.name].scope, orders_buffers):
            self._line(line)

    def _opening_branch(self, body: Sequence[Statement]) -> tuple[int, If] | None:
        """The `if` that would be the first line of the next block, and how many statements end with it."""
        for count, statement in enumerate(body, 1):
            if self._position + count in self._declarations:
                break
            if isinstance(statement, If):
                return count, statement
            if not (isinstance(statement, SIMPLE) and self._is_folded(statement)):
                break
        return None

    def _branch(self, branch: If) -> None:
        values, keyword, note = self.values, "if", ""
        while True:
            then, otherwise = branch.then, branch.otherwise
            test = self._dialect.condition.format((values.value if then else values.negation)(branch.condition)[0])
            if not then:
                then, otherwise = otherwise, []
            if keyword == "if" and not otherwise and _only_breaks(then):
                self._position += 1
                self._line(f"if {test} {{ break; }}")
                return
            self._line(f"{keyword} {test} {{  {note}".rstrip())
            self.block(then)
            chained = self._opening_branch(otherwise)
            if not chained or chained[0] < len(otherwise):
                break
            self._position += len(otherwise)
            branch, keyword, note = chained[1], "} else if", self._citations.cite(chained[1].span)
        if otherwise:
            self._line("} else {")
            self.block(otherwise)
        self._line("}")

    def _loop(self, loop: Loop) -> None:
        test, body = "true", loop.body
        if opening := self._opening_branch(body):
            count, branch = opening
            leaves = _only_breaks(branch.then)
            if _only_breaks(branch.then + branch.otherwise):
                test = (self.values.negation if leaves else self.values.value)(branch.condition)[0]
                self._position += count + 1
                body = body[count:]
        self._line(f"while {self._dialect.condition.format(test)} {{")
        self.block(body)
        self._line("}")

    def _counted_loop(self, loop: For) -> None:
        values, counter = self.values, loop.counter
        outliving = values.named.get(counter)
        name = self._namer.fresh() if outliving else self.name(counter)
        start = self._dialect.counter(self._dialect.type_name(counter.type), name, values.value(loop.start)[0])
        self._line(f"for ({start}; {name} < {within(values.value(loop.stop), ARITHMETIC)}; {name}++) {{")
        if outliving:
            self._line(f"{INDENT}{outliving[0]} = {name};")
        self.block(loop.body)
        self._line("}")
