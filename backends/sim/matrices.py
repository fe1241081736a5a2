"""Hardware tiles, kept whole: an array of one matrix for each subgroup. Fragments lie as the PTX ISA says."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from shoal.backends.sim.batch import Batch, Frame, LaneMask, Step
from shoal.backends.sim.cooperation import require_uniform, require_whole
from shoal.dsl.diagnostics import BoundsError, RaceError
from shoal.dsl.ir import matrices
from shoal.dsl.ir.matrices import Tile, tile_of
from shoal.dsl.ir.nodes import Access, Op
from shoal.dsl.ir.numpy_semantics import Values
from shoal.dsl.scalars import BF16, F32

_LANES = np.arange(32)
_GROUP, _THREAD = _LANES >> 2, _LANES & 3  # the ISA's groupID and threadID_in_group


def _read(batch: Batch, tile: Tile) -> Values:
    if tile not in batch.tiles:
        raise RaceError(f"read of an uninitialised {tile.role} tile")
    return batch.tiles[tile]


def _write(batch: Batch, tile: Tile, value: Values) -> None:
    shape = (batch.size // batch.subgroup_size, tile.rows, tile.columns)
    value = np.broadcast_to(value, shape).astype(tile.element.dtype)
    if (mask := batch.active.mask) is not None and tile in batch.tiles:
        value = np.where(mask[:: batch.subgroup_size, None, None], value, batch.tiles[tile])
    batch.tiles[tile] = value


def _accumulate(batch: Batch, total: Tile, left: Values, right: Values) -> None:
    wide = np.float64 if total.element.is_float else np.int64
    _write(batch, total, left.astype(wide) @ right.astype(wide) + _read(batch, total))


def _fill(batch: Batch, op: Op, value: Values) -> None:
    require_uniform(batch, op, value)
    _write(batch, tile_of(op.args[0]), value[:: batch.subgroup_size, None, None] if value.ndim else value)


def _multiply(batch: Batch, op: Op, *_: Values) -> None:
    total, left, right = map(tile_of, op.args)
    _accumulate(batch, total, _read(batch, left), _read(batch, right))


def _assembled(batch: Batch, registers: Sequence[Values], dtype: type[np.generic], outer: int) -> Values:
    """An operand of `mma`, with the summed axis last. Its registers go down the outer axis first, eight at a time."""
    each = 4 // np.dtype(dtype).itemsize
    matrix = np.empty((batch.size // 32, outer, 8 * each), dtype)
    for number, register in enumerate(registers):
        half, part = divmod(number, outer // 8)
        elements = np.ascontiguousarray(batch.per_lane(register)).view(dtype).reshape(-1, 32, each)
        for k in range(each):
            matrix[:, _GROUP + 8 * part, (_THREAD + 4 * half) * each + k] = elements[..., k]
    return matrix


def _mma(batch: Batch, op: Op, *registers: Values) -> None:
    total = tile_of(op.args[0])
    dtype = BF16.dtype.type if op.name == "mma_bf16" else np.float16 if total.element is F32 else np.int8
    left, right = _assembled(batch, registers[:4], dtype, 16), _assembled(batch, registers[4:], dtype, 8)
    _accumulate(batch, total, left, right.swapaxes(1, 2))


def _wgmma(batch: Batch, op: Op, _: Values, *registers: Values) -> None:
    total, right = map(tile_of, op.args[:2])
    _accumulate(batch, total, _assembled(batch, registers, right.element.dtype.type, 16), _read(batch, right))


def _places(number: Values) -> tuple[Values, Values]:
    """The row and the column of each lane's sum with this number."""
    return _GROUP + 8 * (number >> 1 & 1), 8 * (number >> 2) + 2 * _THREAD + (number & 1)


def _set_one(batch: Batch, op: Op, value: Values, number: Values) -> None:
    tile = tile_of(op.args[0])
    matrix = _read(batch, tile).copy()
    matrix[:, *_places(number)] = batch.per_lane(value).reshape(-1, 32)
    _write(batch, tile, matrix)


def _element(batch: Batch, op: Op, number: Values) -> Values:
    if any(batch.products):
        raise RaceError(f"read of a sum before its products were waited for\n{op.span.blamed().show()}")
    return _read(batch, tile_of(op.args[0]))[:, *_places(number)].ravel()


def _set(batch: Batch, op: Op, *sums: Values) -> None:
    tile = tile_of(op.args[0])
    matrix = np.empty((batch.size // 32, tile.rows, tile.columns), tile.element.dtype)
    for number, values in enumerate(sums):
        matrix[:, _GROUP + 8 * (number >> 1), 2 * _THREAD + (number & 1)] = batch.per_lane(values).reshape(-1, 32)
    _write(batch, tile, matrix)


TILE_OPERATIONS: dict[str, Callable[..., Values]] = {
    "tile_fill": _fill,
    "tile_multiply": _multiply,
    "mma": _mma,
    "mma_bf16": _mma,
    "mma_element": _element,
    "mma_set": _set,
    "wgmma": _wgmma,
    "wgmma_set": _set_one,
}


def tile_operation_step(op: Op, targets: list[int], args: list[int]) -> Step:
    def step(frame: Frame) -> None:
        require_whole(frame[0], op, "subgroup")
        value = TILE_OPERATIONS[op.name](frame[0], op, *[frame[arg] for arg in args[1:]])
        if targets:
            frame[targets[0]] = value

    return step


def async_store_step(store: Step, operands: Sequence[int], words: Sequence[int]) -> Step:
    """The copy may land at any time until it is waited for. So it writes NaNs at once, and the data only then."""

    def step(frame: Frame) -> None:
        batch = frame[0]
        lanes, late, early = batch.active, list(frame), list(frame)
        for slot in operands:
            late[slot] = frame[slot].copy()
        for slot in words:
            early[slot] = ~np.uint32(0)
        store(early)

        def finish() -> None:
            present, batch.active = batch.active, lanes
            store(late)
            batch.active = present

        batch.copies[-1].append(finish)

    return step


def async_operation_step(op: Op) -> Step:
    """The groups of a batch share one queue, so each has to commit and wait as often as the others until it ends."""

    def step(frame: Frame) -> None:
        queue = frame[0].products if op.name == "products_wait" else frame[0].copies
        require_whole(frame[0], op, "subgroup")
        if op.name in ("async_commit", "products_wait"):
            queue.append([])
        while op.args and len(queue) > op.args[0].low + 1:
            for finish in queue.pop(0):
                finish()

    return step


def fragments_step(access: Access, load_rows: Step, targets: list[int]) -> Step:
    """`load_rows` gives each lane the row that it names. Lanes 8m to 8m + 7 name those of matrix m."""
    meeting = Op("ldmatrix", (), (), access.span)

    def step(frame: Frame) -> None:
        batch = frame[0]
        require_whole(batch, meeting, "subgroup")
        load_rows(frame)
        rows = np.stack([batch.per_lane(frame[target]) for target in targets], -1).view(np.uint16).reshape(-1, 4, 8, 8)
        if access.form == matrices.TRANSPOSED_FRAGMENTS:
            rows = rows.swapaxes(2, 3)
        for number, target in enumerate(targets):
            frame[target] = np.ascontiguousarray(rows[:, number]).view(np.uint32).ravel()

    return step


def _check_races(batch: Batch, access: Access, lanes: LaneMask, places: Values) -> None:
    if batch.sanitizer:  # which lane moves which word is the hardware's choice
        for share in places.reshape(lanes.count, -1).T:
            batch.sanitizer.check(access, lanes, share, 1, access.kind == "load")


def _read_again(batch: Batch, access: Access, lanes: LaneMask, places: Values, words: Values) -> None:
    """`wgmma` may read its operands at any time until it is waited for, so they have to be the same then."""
    _check_races(batch, access, lanes, places)
    if (batch.storage[access.memory].view(words.dtype)[places] != words).any():
        problem = f"shared '{access.memory.name}' was written before the product that reads it was waited for"
        raise RaceError(f"{problem}\n{access.span.blamed().show()}")


def _swizzled_words(access: Access, starts: Values, subgroups: Values, lines: int, length: int) -> Values:
    """Where each subgroup's operand of `wgmma` lies, as the PTX ISA's canonical layouts say."""
    tile, panel, pitch = tile_of(access.args[0]), matrices.PANEL_VECTORS, access.args[1].low
    line, vector = np.arange(lines)[None, :, None], np.arange(length * tile.element.size // 16)[None, None, :]
    if tile.role == "left":
        quarter = subgroups[:, None, None] % matrices.WARPGROUP_SUBGROUPS
        if access.form == matrices.SWIZZLED_ROWS:
            line = line + quarter * lines
        else:
            vector = vector + quarter * vector.size
    plain = starts[:, None, None] + vector // panel * pitch + line * panel + vector % panel
    swizzled: Values = plain ^ plain // panel % panel
    return (swizzled[..., None] * 4 + np.arange(4)).reshape(len(starts), -1)


def tile_access_step(access: Access, index: int) -> Step:
    memory, tile, pitch = access.memory, tile_of(access.args[0]), access.args[1].low
    by_columns = access.form in (matrices.TILE_COLUMNS, matrices.SWIZZLED_COLUMNS)
    is_swizzled = access.form in matrices.SWIZZLED_FORMS
    lines, length = (tile.columns, tile.rows) if by_columns else (tile.rows, tile.columns)
    words = (np.arange(lines)[:, None] * pitch * memory.width + np.arange(length * tile.element.size // 4)).ravel()
    meeting = Op(f"{access.kind} of a tile", (), (), access.span)

    def step(frame: Frame) -> None:
        batch = frame[0]
        lanes, width = batch.active, batch.subgroup_size
        require_whole(batch, meeting, "subgroup")
        require_uniform(batch, meeting, frame[index])
        subgroups = lanes.indices[::width] // width
        starts = batch.per_lane(frame[index])[subgroups * width].astype(np.int64)
        if is_swizzled:
            places = _swizzled_words(access, starts, subgroups, lines, length)
        else:
            places = starts[:, None] * memory.width + words
        if places.min() < 0 or places.max() >= memory.length:
            raise BoundsError(f"{meeting.name} outside shared '{memory.name}'\n{access.span.blamed().show()}")
        places += batch.group_index[subgroups * width, None] * memory.length
        _check_races(batch, access, lanes, places)
        view = batch.storage[memory].view(np.dtype(np.uint32))
        if is_swizzled:
            batch.products[-1].append(partial(_read_again, batch, access, lanes, places, view[places]))
        if access.kind == "store":
            held = _read(batch, tile)[subgroups]
            held = np.ascontiguousarray(held.swapaxes(1, 2) if by_columns else held)
            view[places] = held.reshape(len(subgroups), -1).view(np.uint32)
        else:
            found = np.zeros((batch.size // width, lines, length), tile.element.dtype)
            found[subgroups] = view[places].view(found.dtype).reshape(-1, lines, length)
            _write(batch, tile, found.swapaxes(1, 2) if by_columns else found)

    return step
