"""Has a kernel find out when its driver breaks a promise, so that the result is an error and not a wrong answer."""

from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.lower.queries import SUBGROUP_OPERATIONS, operation_names
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Access, Const, For, If, Kernel, Loop, Report, Site, Statement, Var
from shoal.dsl.scalars import U32
from shoal.dsl.target import Target

LOOP_CUT_SHORT = Site(
    "device",
    "the driver cut a loop short: it allows 65,535 iterations for all the loops of a thread together\n"
    "hint: give each thread less to do, or use another device or a newer Mesa",
)
_WRONG_SUBGROUPS = Site(
    "device",
    "the driver ran thread {} as lane {} of {}, where the kernel was compiled for ordered subgroups of {}\n"
    "hint: use this device's +portable form, which needs no subgroups",
)
LOOP_BUDGET = 65_535
_SAFE_ITERATIONS = 256  # leaves room for the loops of polyfills inside each
_PROBE_TRIPS = 4  # the driver may do one trip's additions before the loop, so two would look the same as one
_UNBOUNDED = 1 << 32


def add_driver_checks(kernel: Kernel, target: Target, zero: Var) -> Kernel:
    """`zero` is a parameter that is always 0."""
    before, after = Builder(kernel.group_size), Builder(kernel.group_size)
    before.span = after.span = kernel.span
    is_unpinned = target.has("unpinned_subgroups") and kernel.subgroup_size > 1
    if is_unpinned and operation_names(kernel.body) & SUBGROUP_OPERATIONS:
        _check_subgroups(before, kernel.subgroup_size, target.has("wider_subgroups"))
    if target.has("loop_budget") and max_iterations(kernel.body) > _SAFE_ITERATIONS:
        _check_budget(after, zero)
    return replace(kernel, body=before.body + kernel.body + after.body)


def _check_subgroups(builder: Builder, size: int, may_be_wider: bool) -> None:
    index, lane, width = map(builder.op, ("local_index", "hardware_lane", "hardware_width"))
    in_order = builder.op("eq", builder.with_number("and", lane, size - 1), builder.with_number("and", index, size - 1))
    ok = builder.op("and", in_order, builder.with_number("ge" if may_be_wider else "eq", width, size))
    builder.body.append(Report(ok, _WRONG_SUBGROUPS, (index, lane, width, Const(width.type, size)), builder.span))


def _check_budget(builder: Builder, zero: Var) -> None:
    """With the budget spent, every loop runs once. The driver can't know how often this one should."""
    position, trips = builder.variable(zero, "position"), builder.variable(Const(U32, 0), "trips")
    with builder.block() as body:
        builder.assign(position, builder.with_number("add", position, 1))
        builder.assign(trips, builder.with_number("add", trips, 1))
        builder.break_if(builder.with_number("ge", position, _PROBE_TRIPS))
    builder.body.append(Loop(body, builder.span))
    builder.body.append(Report(builder.with_number("eq", trips, _PROBE_TRIPS), LOOP_CUT_SHORT, (), builder.span))


def max_iterations(body: Sequence[Statement]) -> int:
    """The most that all the loops could make together."""
    total = 0
    for statement in body:
        if type(statement) is For:
            total += max(0, statement.stop.high - statement.start.low) * (1 + max_iterations(statement.body))
        elif type(statement) is If:
            total += max_iterations(statement.then) + max_iterations(statement.otherwise)
        elif type(statement) is Loop or (type(statement) is Access and _may_retry(statement)):
            return _UNBOUNDED
    return total


def _may_retry(access: Access) -> bool:
    if access.kind == "atomic_add":
        return access.element.is_float
    return access.kind in ("atomic_min", "atomic_max", "atomic_cas")
