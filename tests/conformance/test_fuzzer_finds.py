"""Programs on which the differential fuzzer once caught a device out."""

from conformance.fuzzing import running

FINDS = {
    "Mesa cancels a conversion to f32 and back": "m[0] = u32(f32(a))\nm[1] = u32(i32(f32(i32(b))))",
    "Mesa narrows a comparison wrongly": "m[0] = u32(i64(popcount(a)) <= u32(3))\nm[1] = u32(i32(b) >= i64(255))",
    "the same in a loop's test": "for k in range(i64(2), min(i64(i32(a)), 3)):\n    m[0] += 1",
    "Mesa tests a counter before its step": "k = i32(0)\nwhile k * k < i32(a & 31):\n    k += 1\n    if k == 0:\n"
    "        break\nm[0] = k",
    "the same in a counted loop": "k = f32(6)\nfor _ in range(4):\n    k -= 4\n    if k > 3:\n"
    "        break\n    m[0] += 1",
}


def test_finds(shoal_device):
    programs = ["\n    ".join(["def program(m, a, b, c):", *body.splitlines(), "return c"]) for body in FINDS.values()]
    faults = running.faults_on(shoal_device, programs, [running.expected_of(program) for program in programs])
    assert not faults, str(faults[0])
