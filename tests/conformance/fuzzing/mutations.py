"""Mutation fuzzing: damages well-typed programs. Whatever still parses has to compile, or raise `CompileError`."""

import ast
import copy
import random
import traceback
import warnings

from conformance.fuzzing.faults import Fault
from conformance.fuzzing.running import arguments, packed

import shoal
from shoal.selftest.harness import kernel_from

_EXPRESSIONS = """
None; True; ...; 'text'; b'x'; 1j; 1e999; -1; 0; 2**64; 2**10**10; 1 // 0; 0.5; (); []; {}; {1}; {1: 2}; m; m.shape
m.dtype; m.T; m.flat; m[:]; m[0, 0]; m[0.5]; m[None]; m[...]; m[::-1]; m[m]; m[()]; m.nothing; len(m); len; i32; f32
math; math.pi; np; np.sum; range(3); unroll(3); unroll(v1); unroll(10**9); local(f32, 2); local(f32, -1); local(m, v1)
local(f32, (2, 2)); lambda: 1; lambda *a, **k: a; f'{v1}'; f'{v1!r:>{v2}}'; (y := v1); nowhere; note; note(); program
min(); max(m); abs(); round(v1, 2); pow(v1, v2, v3); divmod(v1, v2); print(m); print(v1, end=v2); global_id(5)
global_id(v1); bitcast(v1, f16); bitcast(1.0, m); i32(); f32(m); i32(1, 2); u8(x=1); sum((v1, 1.5)); zip(m, m)
enumerate((1, 2)); [k for k in m]; (k for k in (1, 2) if v1); {k: k for k in ()}; (*m,); (*(1, 2), 3); v1 is v2
v1 in (1, 2); v1 in m; v1 @ v2; v1.x; v1[0]; v1(); (1, 2)[v1]; (1, 2.0)[5]; (1, 2)[v1:]; (1, 2) * v1
isinstance(v1, int)
type(v1); math.sqrt(-1); math.log(v1, v2); np.clip(v1); np.float32; fma(v1, v2, v3); dot4(v1, 1.0); mulhi(v1, -1)
popcount(1.5); opaque(m); opaque(1); any(()); bool_(m); int('1'); float('inf'); tuple(m); reversed((1,)); (yield)
"""
_STATEMENTS = """
pass; break; continue; return; return m; return 1, 2; del v1; global g; import os; raise ValueError; assert v1, v2
assert m; assert False, f'{v1}'; v1: f32 = 0; v1: m = 0; v9: i32; v1 = m; m = v1; m = None; v1, v2 = 1
v1, *v2 = 1, 2, 3
v1.x = 1; m[:] = 0; m += 1; m.shape = 1; v1 = v2 = (); [v1, v2] = v2, v1; v1 @= 2; math.pi = 3; v1 = lambda: v1
"""
_BLOCKS = (
    "try: pass\nfinally: pass",
    "with m: pass",
    "class C: pass",
    "def v1(a=v2): return a",
    "async def g(): pass",
    "match v1:\n case 1: pass",
    "while True: pass",
    "while v1: v1 = 0.5\nelse: v2 = m",
    "for v1, v2 in m: pass",
    "for m[0] in range(v1): pass",
    "for v1 in range(0, 4, 0): pass",
    "for v1 in range(0.5): pass",
    "for v1 in (1, 0.5, m): v2 = v1\nelse: pass",
)


def _pieces(text):
    return [piece.strip() for line in text.strip().splitlines() for piece in line.split(";")]


EXPRESSIONS = [ast.parse(piece, mode="eval").body for piece in _pieces(_EXPRESSIONS)]
STATEMENTS = [ast.parse(piece).body[0] for piece in (*_pieces(_STATEMENTS), *_BLOCKS)]
_OTHER_NODES = {kind: [made() for made in kind.__subclasses__()] for kind in (ast.operator, ast.cmpop, ast.unaryop)}


def _places(tree):
    """Each child node, with the list or the node that holds it, and its key there."""
    for parent in ast.walk(tree):
        for field, value in ast.iter_fields(parent):
            if isinstance(value, list) and not isinstance(parent, ast.Module):
                yield from ((value, index, child) for index, child in enumerate(value) if isinstance(child, ast.AST))
            elif isinstance(value, ast.AST) and not isinstance(value, ast.expr_context):
                yield vars(parent), field, value


def mutated(program, rng):
    """The program with a node or two replaced, added or dropped, such that Python still accepts it."""
    while True:
        tree = ast.parse(program)
        for _ in range(rng.choice((1, 1, 2))):
            places = list(_places(tree))
            wanted = rng.choice((ast.expr, ast.expr, ast.expr, ast.stmt, ast.AST))
            holder, key, node = rng.choice([place for place in places if isinstance(place[2], wanted)])
            kind = next((kind for kind in (ast.expr, ast.stmt, *_OTHER_NODES) if isinstance(node, kind)), type(node))
            own = [other for *_, other in places if isinstance(other, kind)]
            foreign = {ast.expr: EXPRESSIONS, ast.stmt: STATEMENTS, **_OTHER_NODES}.get(kind, own)
            new = copy.deepcopy(rng.choice(rng.choice((own, foreign, foreign))))
            if isinstance(holder, list):
                holder[key : key + 1] = rng.choice(([new], [new], [new, node], []))
            else:
                holder[key] = new
        try:
            text = ast.unparse(ast.fix_missing_locations(tree))
            compile(text, "<mutant>", "exec")
        except (SyntaxError, ValueError, IndexError, TypeError, AttributeError):
            continue
        return text


def outcome(program):
    """ "compiled", "refused", or a `Fault`. Nothing is run, since a mutant may loop for ever."""
    try:
        kernel_from(packed([program])).source("wgsl", *arguments(1))
    except (shoal.CompileError, shoal.UnsupportedError):
        return "refused"
    except Exception as error:
        if isinstance(error, ValueError) and type(error).__name__ == "LaunchShapeError":
            return "refused"  # it asks for an axis that the launch lacks
        place = traceback.extract_tb(error.__traceback__)[-1]
        symptom = f"{type(error).__name__} in {place.name}, line {place.lineno}"
        return Fault("compiler", program, symptom, traceback.format_exc(-3))
    return "compiled"


def outcomes(programs, each, seed):
    rng = random.Random(seed)
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        return [outcome(mutated(program, rng)) for program in programs for _ in range(each)]
