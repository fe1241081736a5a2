"""Keeps booleans in shared memory as words: through wgpu, NVIDIA's driver reads shared arrays of `bool` wrongly."""

from dataclasses import replace

from shoal.backends.lower.queries import accesses
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Access, Kernel, Memory, Var
from shoal.dsl.scalars import BOOL, U32
from shoal.dsl.target import Target


def widen_shared_booleans(kernel: Kernel, target: Target) -> Kernel:
    if not target.has("miscompiles_shared_bool"):
        return kernel
    found = {each.memory for each in accesses(kernel.body) if each.element is BOOL and each.memory.space == "shared"}
    return _AsWords({memory: replace(memory, element=U32) for memory in found}).kernel(kernel) if found else kernel


class _AsWords(Rewriter):
    def __init__(self, memories: dict[Memory, Memory]) -> None:
        super().__init__()
        self._memories = memories

    def access(self, access: Access) -> None:
        if access.memory not in self._memories:
            return super().access(access)
        builder, words = self.builder, tuple(Var(U32) for _ in access.results)
        new = self.translated(replace(access, results=words))
        args = tuple(builder.cast(arg, U32) for arg in new.args)
        builder.body.append(replace(new, args=args, memory=self._memories[access.memory], element=U32))
        for result, word in zip(access.results, new.results, strict=True):
            self.bind(result, builder.cast(word, BOOL))
