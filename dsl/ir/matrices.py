"""Tensor cores in the IR: hardware tiles (cooperative matrices, or MMA fragments) and the accesses that move them.

A hardware tile is a matrix spread over the registers of a subgroup. It is no value: statements change it in place, and
name it by an `i32` constant whose decimal digits are a serial number, its kind, and the base-2 logarithms of its sizes.
"""

from typing import NamedTuple, TypeGuard

from shoal.dsl.ir.nodes import Access, Atom, Const, Op, Statement
from shoal.dsl.scalars import BF16, F16, F32, I8, I32, Scalar

SUM_TYPES = {BF16: F32, F16: F32, I8: I32}  # of the operands that tensor cores take

# The forms of an `Access`, besides the plain one.
FRAGMENTS, TRANSPOSED_FRAGMENTS = "fragments", "transposed_fragments"  # PTX's `ldmatrix.x4`, without and with `.trans`
TILE_ROWS, TILE_COLUMNS = "tile_rows", "tile_columns"  # the arguments are a tile, and the vectors from line to line
# The operands of PTX's `wgmma`, which the tensor cores read from shared memory themselves, at any time until the
# product is waited for. The lines are cut into panels that are 8 vectors wide, and in a panel vector `v` of line `i`
# is at `8 * i + (v ^ i % 8)`: the 128-byte swizzle. The arguments are a tile, and the vectors from panel to panel. The
# subgroups of a warpgroup all give the same index, and take a quarter each of a left operand's 64 rows.
SWIZZLED_ROWS, SWIZZLED_COLUMNS = "swizzled_rows", "swizzled_columns"
PANEL_VECTORS, WARPGROUP_SUBGROUPS = 8, 4
SWIZZLE_BYTES = 1024  # the pattern repeats after these, and is one of addresses, so an array has to be aligned to them
WARPGROUP_COLUMNS = (64, 128, 256)  # of its totals and right operands
# PTX's `cp.async` is a load of four words from a buffer and their store to a shared vector, both in this form. Nothing
# else may use the words. They arrive by the time that "async_wait" lets the thread go on.
ASYNC = "async"
FRAGMENT_FORMS, SWIZZLED_FORMS = (FRAGMENTS, TRANSPOSED_FRAGMENTS), (SWIZZLED_ROWS, SWIZZLED_COLUMNS)
TILE_FORMS = (TILE_ROWS, TILE_COLUMNS, *SWIZZLED_FORMS)

# The operations on tiles, each with the roles of the tiles that its first operands name.
TILE_OPERATIONS = {
    "tile_fill": ("total",),
    "tile_multiply": ("total", "left", "right"),
    "mma": ("total",),
    "mma_bf16": ("total",),
    "mma_element": ("total",),
    "mma_set": ("total",),
    "wgmma": ("total", "right"),
    "wgmma_set": ("total",),
}

ASYNC_OPERATIONS = ("async_commit", "async_wait", "async_publish", "products_begin", "products_wait")

_KINDS = (
    ("total", F32),
    ("total", I32),
    ("left", F16),
    ("right", F16),
    ("left", I8),
    ("right", I8),
    ("left", BF16),
    ("right", BF16),
)


class Tile(NamedTuple):
    serial: int
    role: str
    element: Scalar
    rows: int
    columns: int

    def constant(self) -> Const:
        kind, sizes = _KINDS.index((self.role, self.element)), (self.rows.bit_length(), self.columns.bit_length())
        return Const(I32, self.serial * 1000 + kind * 100 + (sizes[0] - 1) * 10 + sizes[1] - 1)


def is_tile(atom: Atom) -> bool:
    return isinstance(atom, Const) and atom.type is I32 and atom.low >= 0 and atom.low // 100 % 10 < len(_KINDS)


def tile_of(atom: Atom) -> Tile:
    number = atom.low
    return Tile(number // 1000, *_KINDS[number // 100 % 10], 1 << number // 10 % 10, 1 << number % 10)


def is_tile_statement(statement: Statement) -> TypeGuard[Op | Access]:
    """Whether it changes or stores a hardware tile, or orders asynchronous work, and so gives no value."""
    if type(statement) is Access:
        return statement.form in TILE_FORMS
    return (
        type(statement) is Op
        and (statement.name in TILE_OPERATIONS or statement.name in ASYNC_OPERATIONS)
        and not statement.results
    )
