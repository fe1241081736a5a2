"""Kernels from lines of text, for tests that generate them."""

import textwrap

import shoal

_NAMES = "kernel struct Const unroll local shared barrier load store global_id local_id i32 u8 i64 f32 vec2 vec4"


def kernel_of(parameters, body, before="", group_size=None, **names):
    """`before` is text to run first, and `names` are more globals."""
    lines = textwrap.indent(textwrap.dedent(body), "    ")
    scope = {name: getattr(shoal, name) for name in _NAMES.split()} | names
    return shoal.from_source(f"{before}\n@kernel(group_size={group_size})\ndef probe({parameters}):\n{lines}", scope)
