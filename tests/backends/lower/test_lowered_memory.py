import numpy as np
import pytest
from support.lowered import BARE, CPU, NATIVE, TARGETS, TYPED, TYPED_NATIVE, kernel_from, run

from shoal.backends.build import build
from shoal.backends.lower.queries import accesses, is_atomic, operation_names, structure, width
from shoal.dsl.ir.nodes import TRUE, If
from shoal.dsl.scalars import SCALARS

every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def random_bits(scalar, count, seed=0):
    data = np.random.default_rng(seed).integers(0, 2 if scalar.kind == "b" else 256, count * scalar.size, np.uint8)
    return data.view(scalar.dtype)


def usable(target):
    return [scalar for scalar in SCALARS if scalar.name != "f64" or target.has("f64")]


def assert_spellable(kernel, target):
    """What an emitter may rely on."""
    found = accesses(build(kernel, target, None).shader.kernel.body)
    for access in found if target.kind != "sim" else ():
        memory, size = access.memory, access.element.size
        assert access.guard == TRUE
        assert width(access) in (1, 2, 4) and width(access) * size <= 16
        assert size == 4 or (target.has("i64") if size == 8 else target.has("narrow_storage") and width(access) == 1)
        if target.has("typed_bindings"):
            assert access.element is memory.element and width(access) in (1, memory.width)
            assert access.stride % (size * width(access)) == access.offset % (size * width(access)) == 0
            assert len({is_atomic(other) for other in found if other.memory is memory}) == 1
            assert access.kind != "store" or width(access) == memory.width or target.has("component_stores")


@every_target
@pytest.mark.parametrize("count", [1, 2, 3, 4, 8, 16])
def test_wide_copies_keep_every_bit(target, count):
    for scalar in usable(target):
        names = [f"%v{k}" for k in range(count)]
        place = f"[%at * {scalar.size} + {count * scalar.size}]"
        kernel = kernel_from(
            f"buffer $x\nbuffer $y\n%at: i32 = mul %i, {count}\n"
            f"{', '.join(f'{name}: {scalar}' for name in names)} = load {scalar} $x{place}\n"
            f"store {scalar} $y{place}, {', '.join(names[::-1])}"
        )
        x, y = random_bits(scalar, 12 * count).reshape(12, count), random_bits(scalar, 12 * count, 1).reshape(12, count)
        expected = y.copy()
        expected[1:10] = x[1:10, ::-1]
        run(kernel, target, (9,), x=x, y=y)
        assert y.tobytes() == expected.tobytes(), scalar
        assert_spellable(kernel, target)


@every_target
@pytest.mark.parametrize("fields", ["i8 u8 i8", "i16 u16 i16", "u8 i8 i16 f32 i64", "i8 u8", "u8 u8 u8 u8 i8"])
def test_neighbouring_threads_update_struct_fields_in_place(target, fields):
    scalars = [next(scalar for scalar in SCALARS if scalar.name == name) for name in fields.split()]
    dtype = np.dtype([(f"f{k}", scalar.dtype) for k, scalar in enumerate(scalars)], align=True)
    lines = ["buffer $x", "buffer $sums", "%sum: mut i32 = copy 0"]
    for k, scalar in enumerate(scalars):
        place = f"{scalar} $x[%i * {dtype.itemsize} + {dtype.fields[f'f{k}'][1]}]"
        lines += [f"%a{k}: {scalar} = load {place}", f"%b{k}: {scalar} = add %a{k}, %a{k}", f"store {place}, %b{k}"]
        if scalar.size < 4:
            lines += [f"%c{k}: i32 = cast %a{k}", f"%d{k}: i32 = add %sum, %c{k}", f"%sum = copy %d{k}"]
    kernel = kernel_from("\n".join([*lines, "store i32 $sums[%i * 4], %sum"]))
    x, sums = np.zeros(37, dtype), np.zeros(37, np.int32)
    for k, scalar in enumerate(scalars):
        x[f"f{k}"] = np.arange(37) if scalar.is_float else random_bits(scalar, 37, k)
    before = x.copy()
    run(kernel, target, (37,), x=x, sums=sums)
    for name in dtype.names:
        np.testing.assert_array_equal(x[name], before[name] + before[name])
    narrow = [before[name].astype(int) for name in dtype.names if dtype[name].itemsize < 4]
    np.testing.assert_array_equal(sums, sum(narrow))
    assert_spellable(kernel, target)


@every_target
def test_whole_words_and_single_bytes_in_one_buffer(target):
    kernel = kernel_from("""
        buffer $x
        %at: i32 = mul %i, 8
        %a: u8, %b: u8, %c: u8, %d: u8 = load u8 $x[%at * 1]
        store u8 $x[%at * 1 + 4], %d, %c, %b, %a
        store u8 $x[%at * 1 + 1], %a
    """)
    x = np.arange(40, dtype=np.uint8).reshape(5, 8)
    expected = x[:, [0, 0, 2, 3, 3, 2, 1, 0]]
    run(kernel, target, (5,), x=x)
    np.testing.assert_array_equal(x, expected)
    assert_spellable(kernel, target)


@every_target
def test_one_buffer_has_vectors_scalars_and_two_types(target):
    kernel = kernel_from("""
        buffer $x
        %at: i32 = mul %i, 8
        %before: i32 = add %at, 3
        %a: f32, %b: f32, %c: f32, %d: f32 = load f32 $x[%before * 4 + 4]
        %e: i32, %f: i32 = load i32 $x[%at * 4]
        store i32 $x[%at * 4 + 8], %f
        store f32 $x[%at * 4], %d, %a
    """)
    x = np.arange(40, dtype=np.int32).reshape(5, 8)
    expected = x[:, [7, 4, 1, 3, 4, 5, 6, 7]]
    run(kernel, target, (5,), x=x)
    np.testing.assert_array_equal(x, expected)
    assert_spellable(kernel, target)


@every_target
def test_parameters_of_every_type(target):
    scalars = usable(target)
    lines = [f"param %p{scalar}: {scalar}\nparam %unused{scalar}: {scalar}" for scalar in scalars] + ["buffer $x"]
    lines += [f"store {scalar} $x[{k} * 8], %p{scalar}" for k, scalar in enumerate(scalars)]
    values = {f"p{scalar}": np.True_ if scalar.kind == "b" else random_bits(scalar, 1, 4)[0] for scalar in scalars}
    x = np.zeros(len(scalars), np.uint64)
    run(kernel_from("\n".join(lines)), target, (1,), x=x, **values)
    assert x.tobytes() == b"".join(value.tobytes().ljust(8, b"\0") for value in values.values())


@every_target
def test_a_false_guard_gives_zero_and_touches_nothing(target):
    kernel = kernel_from("""
        buffer $x
        buffer $y
        buffer $out
        %far: i32 = mul %i, 1000000
        %ok: bool_ = lt %i, 1
        %a: i32 = load i32 $x[%far * 4] if %ok
        %b: i32 = load i32 $x[%far * 32 + 28] if %ok
        %c: i32 = atomic_add i32 $y[%far * 4], 1 if %ok
        store i32 $y[%far * 4 + 4], %a if %ok
        store i32 $y[%far * 4 + 8], %b if %ok
        store i32 $out[%i * 12], %a, %b, %c
    """)
    y, out = np.array([5, 0, 0], np.int32), np.ones((3, 3), np.int32)
    run(kernel, target, (3,), x=np.arange(1, 9, dtype=np.int32), y=y, out=out)
    assert (y.tolist(), out.tolist()) == ([6, 1, 8], [[1, 8, 5], [0, 0, 0], [0, 0, 0]])
    assert_spellable(kernel, target)


def test_a_guarded_load_is_clamped_only_where_an_empty_array_has_room():
    def branches(place):
        text = f"buffer $x\nbuffer $y\n%ok: bool_ = lt %i, 1\n%a: i32 = load i32 $x[{place}] if %ok\n"
        kernel = kernel_from(text + "store i32 $y[%i * 4], %a", heading="cooperative")
        return sum(isinstance(each, If) for each in structure(build(kernel, NATIVE, None).shader.kernel.body))

    assert (branches("%i * 32 + 12"), branches("%i * 32 + 16")) == (0, 1)


def test_constants_move_from_indices_to_offsets():
    text = "buffer $x\n%a: i32 = add %i, 3\n%b: i32 = add %i, -3\nstore i32 $x[%a * 4], 1\nstore i32 $x[%b * 4], 1"
    kernel = build(kernel_from(text), NATIVE, None).shader.kernel
    assert [access.offset for access in accesses(kernel.body)] == [12, 0]


@every_target
@pytest.mark.parametrize("space", ["buffer", "shared"])
@pytest.mark.parametrize(("name", "reference"), [("add", np.sum), ("min", np.min), ("max", np.max)])
def test_float_atomics(target, space, name, reference):
    place = "$cell[{} * 4]" if space == "buffer" else "$cell[{}]"
    kernel = kernel_from(
        f"""
        buffer $x
        buffer $out
        {"buffer $cell" if space == "buffer" else "shared $cell: f32[4]"}
        %column: i32 = and %i, 3
        %is_top: bool_ = lt %i, 4
        %v: f32 = load f32 $x[%i * 4]
        store f32 {place.format("%i")}, %v if %is_top
        barrier
        %is_rest: bool_ = not %is_top
        %old: f32 = atomic_{name} f32 {place.format("%column")}, %v if %is_rest
        barrier
        %total: f32 = load f32 {place.format("%i")} if %is_top
        store f32 $out[%i * 4], %total if %is_top
        """,
        (32,),
        "cooperative",
    )
    x = np.random.default_rng(0).integers(-50, 50, (8, 4)).astype(np.float32)
    x[0, 1], x[5, 2], x[3, 3] = np.nan, np.nan, -np.inf
    out = np.zeros(4, np.float32)
    run(kernel, target, (32,), x=x, out=out, cell=np.zeros(4, np.float32))
    np.testing.assert_array_equal(out, reference(x, axis=0))
    assert_spellable(kernel, target)


@every_target
def test_atomics_of_three_types_in_one_buffer_give_old_values(target):
    kernel = kernel_from("""
        buffer $x
        buffer $olds
        %signed: i32 = sub %i, 5
        %unsigned: u32 = cast %signed
        %0: i32 = atomic_min i32 $x[0], %signed
        %1: u32 = atomic_max u32 $x[1 * 4], %unsigned
        %2: f32 = atomic_add f32 $x[2 * 4], 1.0
        %3: f32 = atomic_exchange f32 $x[3 * 4], 2.0
        store f32 $olds[%i * 8], %2, %3
    """)
    x, olds = np.zeros(4, np.int32), np.zeros((10, 2), np.float32)
    run(kernel, target, (10,), x=x, olds=olds)
    assert (x[:2].tolist(), x[2:].view(np.float32).tolist()) == ([-5, -1], [10, 2])
    assert (sorted(olds[:, 0]), sorted(olds[:, 1])) == (list(range(10)), [0] + [2] * 9)
    assert_spellable(kernel, target)


@pytest.mark.parametrize(("target", "native"), [(NATIVE, True), (TYPED_NATIVE, True), (BARE, False), (TYPED, False)])
def test_float_addition_is_native_where_it_can_be(target, native):
    kernel = build(kernel_from("buffer $x\n%0: f32 = atomic_add f32 $x[0], 1.0"), target, None).shader.kernel
    assert ("atomic_cas" not in {access.kind for access in accesses(kernel.body)}) == native


@pytest.mark.parametrize("target", [BARE, CPU])
def test_subgroups_of_one(target):
    text = """
        buffer $x
        %u: u32 = cast %i
        %odd: bool_ = gt %i, 1
        %a: u32 = shuffle %u, 0
        subgroup_barrier
        %b: u32 = ballot %odd
        %c: u32 = ballot_equal %odd
        %d: u32 = subgroup_inclusive_sum %u
        store u32 $x[%i * 16], %a, %b, %c, %d
    """
    kernel, x = kernel_from(text, (4,), "cooperative"), np.zeros((4, 4), np.uint32)
    run(kernel, target, (4,), x=x)
    assert x.tolist() == [[i, i > 1, 1, i] for i in range(4)]
    assert not operation_names(build(kernel, target, None).shader.kernel.body) & {"shuffle", "subgroup_barrier"}
