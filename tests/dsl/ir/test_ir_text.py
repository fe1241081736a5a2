"""Printing, parsing and verifying IR."""

import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
from support.drivers import Blobs, download, kernel_of, shader_of, upload
from support.ir_control_flow import random_program
from support.ir_programs import cooperation_program
from support.targets import NVIDIA_OPENCL

from shoal.backends.sim.driver import SimDriver
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.ir.parser import MAX_NESTING, parse_kernel
from shoal.dsl.ir.printer import print_kernel

# Never edit this file: it stands for what users have stored.
VERSION_1 = Path(__file__).with_name("version_1.ir").read_text("utf-8")


def test_version_1_prints_as_it_was_written():
    assert print_kernel(parse_kernel(VERSION_1)) == VERSION_1


def test_version_1_means_what_it_meant():
    kernel, driver = parse_kernel(VERSION_1), SimDriver()
    assert kernel.name == 'every "form" \\ \n' and kernel.params[2].name == "Δt"
    assert kernel.body[2].span.blamed().line == "def demo(x, out):"
    assert kernel.body.pop().site.template == "{} and {:.2f}"
    buffers = upload(driver, np.zeros(8, np.uint32)), upload(driver, np.zeros(16, np.uint32))
    driver.compile(shader_of(kernel, driver.target), Blobs()).launch((1, 1, 1), buffers, b"\3" + bytes(15))
    assert download(driver, buffers[0], np.zeros(8, np.uint32)).tolist() == [2, 2, 9, 2, 2, 9, 2, 2]
    assert download(driver, buffers[1], np.zeros(8, np.uint32)).tolist() == [2, 0, 2, 1, 9, 2, 0, 0]


def test_other_line_endings_comments_and_a_byte_order_mark_are_read():
    assert (
        print_kernel(parse_kernel("\ufeff" + VERSION_1.replace("{\n", "{ # note\n").replace("\n", "\r\n"))) == VERSION_1
    )


def test_the_documented_sample_prints_as_it_was_written():
    page = (Path(__file__).parents[3] / "docs/internals/ir.md").read_text("utf-8")
    (sample,) = re.findall(r"```ir\n(.*?)```", page, re.DOTALL)
    assert print_kernel(parse_kernel(sample)) == sample


def test_printed_text_parses_back():
    for kernel in (random_program(7, parts=2), cooperation_program(NVIDIA_OPENCL)[0]):
        text = print_kernel(kernel)
        assert print_kernel(parse_kernel(text)) == text


def test_a_later_version_is_named():
    with pytest.raises(CompileError, match="version 2"):
        parse_kernel(VERSION_1.replace("shoal-ir 1", "shoal-ir 2"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%a: i32 = add %i, %missing", "hasn't been declared"),
        ("%a: i32 = add %i, %late: i32", "used before any definition"),
        ("%a: i32 = add %i, 1.0", "can't have the types"),
        ("%a: i32 = add %i", "2 operands"),
        ("%a: i32 = frobnicate %i", "isn't an operation"),
        ("%a: u8 = copy 256:u8", "doesn't fit"),
        ("%a: mut i32 = add %i, 1", "only a copy"),
        ("%a: i32 in 5..4 = copy %i", "can't be in"),
        ("%lid = copy 1", "defined twice"),
        ("break", "outside any loop"),
        ("store i32 $x[1:u32], 1", "index must be i32"),
        ("store i32 $x[0], 1 order release", "only an atomic"),
        ("%a: f32 = atomic_xor f32 $x[0], 1.0", "there is no atomic_xor"),
        ('report print "{0.__class__}" (%i) unless false', "one unnamed field"),
        ("%a: i32 = = 1", "unexpected"),
    ],
)
def test_a_fault_cites_its_line(line, message):
    with pytest.raises(CompileError, match=message) as caught:
        kernel_of(f"buffer $x\n{line}")
    assert line in str(caught.value)


def test_deep_nesting_is_an_error_and_not_a_crash():
    kernel_of("loop {\n" * (MAX_NESTING - 1) + "break\n" + "}\n" * (MAX_NESTING - 1))
    with pytest.raises(CompileError, match="nested"):
        kernel_of("loop {\n" * 3000 + "}\n" * 3000)


def mutate(text, rng):
    pieces = re.findall(r"[%$&@]?[\w.]+|\s+|.", text)
    odd = [
        "9" * 30,
        "9" * 5000,
        "-1",
        "0",
        "1e999",
        "0x" + "f" * 20,
        '"\\u{ffffff}"',
        "\0",
        "\ud800",
        "bool_",
        "f16",
        "{}",
    ]
    for _ in range(rng.randint(1, 2)):
        at, choice = rng.randrange(len(pieces)), rng.random()
        if choice < 0.5:  # a token of the same kind gets past the grammar
            alike = [p for p in pieces if (p[:1] == pieces[at][:1] or (p.isidentifier() and pieces[at].isidentifier()))]
            pieces[at] = rng.choice(alike)
        elif choice < 0.7:
            at = rng.choice([k for k, piece in enumerate(pieces) if piece[:1].isdigit()])
            pieces[at] = rng.choice(odd)
        else:
            pieces[at] = rng.choice(["", rng.choice(odd), rng.choice(pieces), pieces[at] * 2])
    lines = "".join(pieces).split("\n")
    if rng.random() < 0.3:
        lines.insert(rng.randrange(len(lines)), rng.choice([lines.pop, lines.__getitem__])(rng.randrange(len(lines))))
    return "\n".join(lines)


def test_mutated_text_gives_a_kernel_or_a_compile_error():
    rng, accepted, count = random.Random(0), 0, 2000 if os.environ.get("SHOAL_TEST_THOROUGH") == "1" else 500
    for _ in range(count):
        try:
            text = print_kernel(parse_kernel(mutate(VERSION_1, rng)))
        except CompileError as error:
            assert error.lineno >= 1 and str(error)
        else:
            accepted += 1
            assert print_kernel(parse_kernel(text)) == text
    assert count // 20 < accepted < count // 2
