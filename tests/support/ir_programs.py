"""Programs in lowered IR that together use every construct that an emitter can write."""

from itertools import product

import numpy as np
from support.drivers import kernel_of

from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.scalars import BOOL, F32, F64, I32, I64, U32, U64, unsigned

THREADS = 64
_FIXED = {"b": BOOL, "i": I32, "u": U32, "f": F32}
_INTEGER = {"eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "neg", "min", "max", "and", "or", "xor", "not"}
_NATIVE = [name for name, operation in OPERATIONS.items() if name.startswith("native_")]
APPROXIMATE = {"div", "native_sqrt", "native_exp2", "native_log2", "native_sin", "native_cos", "native_rsqrt"}


def scalars_on(target):
    return [BOOL, I32, U32, F32, *([I64, U64] if target.has("i64") else []), *([F64] if target.has("f64") else [])]


def spelled_operations(target):
    """Each (name, operand types, result type) that lowering may leave for the target, of those with a reference."""
    scalars = scalars_on(target)
    for name, operation in OPERATIONS.items():
        takes, gives = operation.signature.split(">")
        for t, r in product(scalars if "T" in takes else [None], scalars if gives == "R" else [None]):
            if t and t.kind not in operation.kinds:
                continue
            is_spelled = {
                "cast": t is not r and not (t and r and t.is_float and not r.is_float),
                "bitcast": t is not r and r is not BOOL and t and r and t.size == r.size,
                "native_to_int": r and r.is_int,
                **dict.fromkeys(("popcount", "clz", "ctz"), t is U32),
                **dict.fromkeys(("copy", "select", "add", "sub", "mul", "div", "half_to_float", "float_to_half"), True),
                "byte_permute": target.has("ptx"),
                "mulhi": t is U32 and target.has("i64"),
                "dot4": target.has("int8_dot"),
            }.get(name, name in _NATIVE or (name in _INTEGER and not t.is_float))
            if is_spelled:
                letters = {**_FIXED, "T": t, "R": r}
                yield name, [letters[letter] for letter in takes], letters[gives]


def _domain(name, position, scalar, rng):
    """Operands for which every device has to give the reference's result."""
    if scalar is BOOL:
        return rng.random(THREADS) < 0.5
    if scalar.is_float:
        is_positive = name in APPROXIMATE or name == "native_to_int"
        return (rng.integers(1 if is_positive else -24, 25, THREADS) / 8).astype(scalar.dtype)
    if name in ("native_shl", "native_shr") and position:
        return rng.integers(0, 32, THREADS, np.uint32)
    if name == "half_to_float":
        return rng.integers(0x400, 0x7C00, THREADS, np.uint32)
    edges = [scalar.lowest, scalar.highest, scalar.wrap(-1), 1, 7, 0, 1 << 20]
    values = rng.integers(scalar.lowest, scalar.highest, THREADS, scalar.dtype)
    values[: THREADS // 2] = rng.choice(np.array(edges, scalar.dtype), THREADS // 2)
    if name == "bitcast":  # not a NaN or a denormal
        return values & ~scalar.dtype.type(3 << scalar.bits - 4) | scalar.dtype.type(1 << scalar.bits - 4)
    return values | 1 if name in ("native_div", "native_rem") and position else values


def _constant(value, scalar):
    return str(bool(value)).lower() if scalar is BOOL else f"{value.item()!r}:{scalar}"


def bits_of(values):
    """Any scalars as pairs of words."""
    wide = values.view(f"u{values.itemsize}").astype(np.uint64)
    return wide.view(np.uint32).reshape(-1, 2)


def _load(name, scalar, row):
    at = f"$inputs[%i * 8 + {row * THREADS * 8}"
    lines = [f"%{name}0: u32 = load u32 {at}]"]
    if scalar is BOOL:
        return [*lines, f"%{name}: bool_ = ne %{name}0, 0:u32"]
    if scalar.bits == 32:
        return [*lines, f"%{name}: {scalar} = {'copy' if scalar is U32 else 'bitcast'} %{name}0"]
    return [
        *lines,
        f"%{name}1: u32 = load u32 {at} + 4]".replace(f"{row * THREADS * 8} + 4", str(row * THREADS * 8 + 4)),
        f"%{name}2: u64 = cast %{name}0\n%{name}3: u64 = cast %{name}1",
        f"%{name}4: u64 = native_shl %{name}3, 32:u32\n%{name}5: u64 = or %{name}2, %{name}4",
        f"%{name}: {scalar} = {'copy' if scalar is U64 else 'bitcast'} %{name}5",
    ]


def store_bits(number, scalar, row):
    """Stores the temporary `%number`, using the next four numbers."""
    at, bits = row * THREADS * 8, U32 if scalar is BOOL else unsigned(scalar)
    how = "cast" if scalar is BOOL else "copy" if scalar is bits else "bitcast"
    lines = [f"%{number + 1}: {bits} = {how} %{number}"]
    if bits is U32:
        return [*lines, f"store u32 $out[%i * 8 + {at}], %{number + 1}"]
    return [
        *lines,
        f"%{number + 2}: u32 = cast %{number + 1}\n%{number + 3}: u64 = native_shr %{number + 1}, 32:u32",
        f"%{number + 4}: u32 = cast %{number + 3}",
        f"store u32 $out[%i * 8 + {at}], %{number + 2}\nstore u32 $out[%i * 8 + {at + 4}], %{number + 4}",
    ]


def operations_program(target, with_constants):
    """A kernel with a row of results for each operation; its input; and each row's label and right values.

    With constants, each operation comes once with each operand a constant, and once with all.
    """
    rng = np.random.default_rng(1)
    lines, rows, cases, loaded = ["buffer $inputs: u32", "buffer $out: u32"], [], [], {}
    for name, operands, result in spelled_operations(target):
        columns = []
        for position, scalar in enumerate(operands):
            key = scalar, position, _domain(name, position, scalar, np.random.default_rng(position)).tobytes()
            if key not in loaded:
                loaded[key] = f"%v{len(rows)}x", np.frombuffer(key[2], scalar.dtype)
                lines += _load(f"v{len(rows)}x", scalar, len(rows))
                rows.append(bits_of(loaded[key][1]))
            columns.append(loaded[key])
        everything = range(len(operands))
        for fixed in {*((k,) for k in everything), tuple(everything)} if with_constants else [()]:
            args, values = [], []
            for k, (variable, column) in enumerate(columns):
                value = column[rng.integers(THREADS // 2)]
                args.append(_constant(value, operands[k]) if k in fixed else variable)
                values.append(np.full(THREADS, value) if k in fixed else column)
            operation = OPERATIONS[name]
            with np.errstate(all="ignore"):
                wanted = operation.reference(*values, *([result.dtype] if operation.signature[-1] == "R" else []))
            number = 5 * len(cases)
            lines += [f"%{number}: {result} = {name} {', '.join(args)}", *store_bits(number, result, len(cases))]
            cases.append((name, f"{result} = {name} {', '.join(args)} of {operands}", wanted))
    return kernel_of("\n".join(lines), THREADS), np.array(rows), cases


def cooperation_program(target):
    """Atomics, barriers and subgroup operations whose results don't depend on timing. It takes two groups."""
    width, lines = target.subgroup_size, []
    declarations = ["buffer $x: u32", "buffer $out: u32", "buffer $swap: u32", "shared $tile: u32[64]"]
    lines += ["%v: u32 = load u32 $x[%i * 4]", "%other: i32 = xor %lid, 63", "%far: i32 = add %base, %other"]
    lines += ["store u32 $tile[%lid], %v", "store u32 $swap[%i * 4], %v", "barrier"]
    results = ["load u32 $tile[%other]", "load u32 $swap[%far * 4]", "load u32 $tile[5] uniform"]
    results += ["atomic_load u32 $x[%far * 4]"]
    if width > 1:
        lines += [f"%lane: i32 = and %lid, {width - 1}", "%low: u32 = and %v, 4:u32", "%odd: bool_ = ne %low, 0:u32"]
        lines += [f"%source: i32 = and %other, {width - 1}", "%0: u32 = and %v, 2:u32", "%1: bool_ = eq %0, 0:u32"]
        lines += ["%agree: u32 = ballot_equal %1", "%up: u32 = shuffle_up %v, 1", "%down: u32 = shuffle_down %v, 1"]
        lines += ["%has_below: bool_ = gt %lane, 0", f"%has_above: bool_ = lt %lane, {width - 1}"]
        lines += ["%f: f32 = cast %low", "%g: f32 = shuffle_xor %f, 1", "%seven: i32 = shuffle 7, %source"]
        lines += ["%hardware: i32 = hardware_lane", "%width: i32 = hardware_width", "subgroup_barrier"]
        results += ["shuffle %v, %source", "shuffle %v, 1", "shuffle_xor %v, 3", "ballot %odd", "subgroup_sum %v"]
        results += ["subgroup_inclusive_sum %v", f"and %agree, {2**width - 1}:u32", "select %has_below, %up, 0:u32"]
        results += ["select %has_above, %down, 0:u32", "bitcast %g", "cast %seven", "cast %hardware", "cast %width"]
        results += ["subgroup_uniform 3:u32"]
    for row, text in enumerate(results):
        lines += [f"%r{row}: u32 = {text}", f"store u32 $out[%i * 4 + {row * 512}], %r{row}"]
    arrays = [np.random.default_rng(2).integers(0, 2**32, 128, np.uint32), np.zeros((len(results), 128), np.uint32)]
    arrays.append(np.zeros(128, np.uint32))
    orders = ["relaxed", *(["acquire", "release", "acq_rel"] if target.has("atomic_order") else [])]
    orders += ["seq_cst"] if target.has("atomic_seq_cst") else []
    for t in (I32, U32, *((I64, U64) if target.has("atomic_i64") else ())):
        declarations.append(f"buffer $cells_{t}: {t}")
        arrays.append(np.full((16, 128), 5, t.dtype))
        lines += [f"%s{t}: i32 = bitcast %v", f"%w{t}: {t} = {'copy' if t is I32 else 'cast'} %s{t}"]
        cells = [
            f"$cells_{t}[%{by} * {t.size} + {row * 128 * t.size}]" for row, by in enumerate(["group"] * 6 + ["i"] * 10)
        ]
        for k, kind in enumerate(("add", "min", "max", "and", "or", "xor")):
            lines.append(f"%{kind}{t}: {t} = atomic_{kind} {t} {cells[k]}, %w{t} order {orders[k % len(orders)]}")
        shared = t.bits == 32 or target.has("shared_atomic_i64")
        declarations += [f"shared $own_{t}: {t}[64]"] if shared else []
        for k, cell in enumerate([cells[6], f"$own_{t}[%lid]"][: 1 + shared]):
            name, order = f"%{t}_{k}", f"order {orders[-1]}"
            lines += [
                f"atomic_store {t} {cell}, 9:{t} {order}",
                f"{name}a: {t} = atomic_cas {t} {cell}, 8:{t}, 1:{t}",
                f"{name}b: {t} = atomic_cas {t} {cell}, {name}a, %w{t} {order}",
                f"{name}c: {t} = atomic_exchange {t} {cell}, {name}b",
                f"{name}d: {t} = atomic_add {t} {cell}, {name}c {order}",
                f"{name}e: {t} = atomic_load {t} {cell} {order}",
                f"atomic_store {t} {cells[7 + 2 * k]}, {name}e",
                f"atomic_store {t} {cells[8 + 2 * k]}, {name}d",
            ]
    lines += [f"fence {k}" for k in range(len(orders)) if k]
    if target.has("atomic_f32_add"):
        declarations.append("buffer $total: f32")
        arrays.append(np.zeros(4, np.float32))
        lines.append("%before: f32 = atomic_add f32 $total[0], 0.5")
        if target.has("shared_atomic_f32_add"):
            declarations.append("shared $part: f32[64]")
            lines += ["store f32 $part[%lid], 1.0", "barrier", "%early: f32 = atomic_add f32 $part[3], 2.0", "barrier"]
            lines += ["%part: f32 = load f32 $part[3]", "%later: f32 = atomic_add f32 $total[%size + 4], %part"]
    return kernel_of("\n".join(declarations + lines), THREADS, f"cooperative subgroup_size {width}"), arrays
