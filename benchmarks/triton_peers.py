"""The peers that are written in Triton. Importing this needs it."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def saxpy(a, x, y, n, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    tl.store(y + i, a * tl.load(x + i, mask=inside) + tl.load(y + i, mask=inside), mask=inside)
