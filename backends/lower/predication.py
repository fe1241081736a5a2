"""Lowers guarded accesses: a load's index is clamped to 0 where that is safe, and the rest go under a branch."""

from shoal.backends.interface import BUFFER_ALIGNMENT
from shoal.backends.lower.queries import accesses, width, writes
from shoal.backends.lower.rewrite import Rewriter, like, zero_of
from shoal.dsl.ir.nodes import TRUE, Access, Const, If, Kernel, Memory, Statement
from shoal.dsl.scalars import I32
from shoal.dsl.target import Target


def predicate_accesses(kernel: Kernel, target: Target) -> Kernel:
    found = accesses(kernel.body)
    if all(access.guard == TRUE for access in found):
        return kernel
    # A load of element 0 would race with its writer, and the simulator minds if nothing has written it.
    contested = {access.memory for access in found if writes(access) or target.kind == "sim"}
    return _Predicator(contested).kernel(kernel)


class _Predicator(Rewriter):
    def __init__(self, contested: set[Memory]) -> None:
        super().__init__()
        self._contested = contested
        self._branches: set[Statement] = set()

    def _can_clamp(self, access: Access) -> bool:
        if access.kind != "load":
            return False
        if access.memory.space != "buffer":
            return access.memory.space == "local" or access.uniform  # a uniform load can't go under a branch
        size = width(access) * access.element.size
        is_inside = 0 <= access.offset <= BUFFER_ALIGNMENT - size and access.offset % size == 0
        return is_inside and access.memory not in self._contested

    def access(self, access: Access) -> None:
        builder, guard = self.builder, self.atom(access.guard)
        if isinstance(guard, Const):
            super().access(access)
            return
        bare = self.translated(access)
        bare.guard, bare.results = TRUE, tuple(like(result) for result in access.results)
        if self._can_clamp(access):
            bare.index = builder.op("select", guard, bare.index, Const(I32, 0))
            builder.body.append(bare)
            for result, loaded in zip(access.results, bare.results, strict=True):
                self.bind(result, builder.op("select", guard, loaded, zero_of(loaded.type)))
            return
        variables = [builder.variable(zero_of(result.type), result.name) for result in access.results]
        last = builder.body[-1] if builder.body else None
        if not variables and type(last) is If and last.condition is guard and last in self._branches:
            last.then.append(bare)  # the fields of a struct share one branch
            return
        with builder.when(guard):
            builder.body.append(bare)
            for variable, loaded in zip(variables, bare.results, strict=True):
                builder.assign(variable, loaded)
        self._branches.add(builder.body[-1])
        for result, variable in zip(access.results, variables, strict=True):
            self.bind(result, variable)
