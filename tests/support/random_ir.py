"""Seeded IR programs that mix what the structural passes rearrange: variables, branches, loops, checks and barriers."""

import itertools
import random


class RandomProgram:
    """Each thread reads `$x`, of `%n` elements, and writes one element of `$y`. `%a` and `%b` are parameters."""

    def __init__(self, seed, rank=1, barriers=False):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.barriers = barriers
        self.plain = not barriers and seed % 2  # nothing that prevents unroll-and-jam
        self.ids = ["%i", "%j"][:rank]
        self.lines = ["param %n: i32 in 0..2147483647", "param %a: i32", "param %b: i32", "buffer $x", "buffer $y"]
        self.lines += ["local $own: i32[3]", "shared $tile: i32[8]"]
        self.lines += ["%p: mut i32 = copy 1", "%q: mut i32 = copy %a", "%u: mut i32 = copy %b"]
        self.lines += ["for %fill: i32 = 0 to 3 {", "store i32 $own[%fill], 0", "}"]
        self.block(3, ["%a", "%b"], in_loop=False, uniform=barriers)
        total = self.op("add", self.op("mul", "%p", 31), self.op("xor", "%q", "%u"))
        if not self.plain:
            total = self.op("add", total, self.op("load i32", "$own[1]"))
        at = "%i" if rank == 1 else self.op("add", self.op("mul", "%i", "%nj"), "%j")
        self.lines.append(f"store i32 $y[{at} * 4], {total}")
        self.text = "\n".join(self.lines)

    def op(self, name, *args, to="i32", suffix=""):
        result = f"%t{next(self.numbers)}"
        self.lines.append(f"{result}: {to} = {name} {', '.join(map(str, args))}{suffix}")
        return result

    def index(self, known, uniform=False):
        pick = self.random.choice
        value = self.op("add", pick(known if uniform else self.ids * 2 + known), self.random.randint(-2, 3))
        if self.random.random() < 0.4:
            value = self.op(pick(["add", "add", "sub", "mul", "max"]), value, pick([*known, 2, -1]))
        return value

    def condition(self, known, uniform):
        pick = self.random.choice
        left = pick(["%u"] if uniform else ["%p", "%q"]) if self.random.random() < 0.3 else self.index(known, uniform)
        right = pick([*known, "%n", 0, 3, 150])
        test = self.op(pick(["lt", "le", "gt", "ge", "ne", "eq"]), *self.random.sample([left, right], 2), to="bool_")
        if self.random.random() < 0.3:
            return self.op(pick(["and", "or"]), test, self.condition(known, uniform), to="bool_")
        return test

    def load(self, known):
        index = self.index(known) if self.random.random() < 0.85 else self.op("and", "%p", 127)
        ok = self.op("lt", self.op("cast", index, to="u32"), self.op("cast", "%n", to="u32"), to="bool_")
        self.lines.append(f'report bounds "{{}}" ({index}) unless {ok}')
        return self.op("load i32", f"$x[{index} * 4]", suffix=f" if {ok}")

    def block(self, depth, known, in_loop, uniform):
        if uniform and depth == 3:  # so that most such programs have barriers under control flow
            self.random.choice([self.add_if, self.add_for, self.add_loop])(depth - 1, known, in_loop, uniform)
        for _ in range(self.random.randint(1, 4)):
            kinds = ["load", "load", "assign", "swap"] + ["if", "if", "for"] * bool(depth)
            if not self.plain:
                kinds += ["own"] + ["loop"] * bool(depth) + ["break"] * 2 * in_loop
                kinds += (["exchange"] * 5 + ["count"]) * uniform
            getattr(self, "add_" + self.random.choice(kinds))(depth - 1, known, in_loop, uniform)

    def mix(self, value):
        variable = self.random.choice(["%p", "%q"])
        self.lines.append(f"{variable} = copy {self.op('add', self.op('mul', variable, 3), value)}")

    def add_load(self, depth, known, *_):
        self.mix(self.load(known))

    def add_assign(self, depth, known, *_):
        self.mix(self.index(known))

    def add_swap(self, *_):
        saved = self.op("copy", "%p")
        self.lines += ["%p = copy %q", f"%q = copy {saved}"]

    def add_own(self, *_):
        self.mix(self.op("load i32", f"$own[{self.random.randrange(3)}]"))
        self.lines.append(f"store i32 $own[{self.random.randrange(3)}], %p")

    def add_count(self, *_):
        self.lines.append(f"%u = copy {self.op('sub', '%u', 1)}")

    def add_exchange(self, *_):
        mine = self.op("local_index")
        self.lines += [f"store i32 $tile[{mine}], %p", "barrier"]
        self.mix(self.op("load i32", f"$tile[{self.op('xor', mine, 1)}]"))
        self.lines.append("barrier")

    def add_break(self, depth, known, in_loop, uniform):
        self.lines += [f"if {self.condition(known, uniform)} {{", "break", "}"]

    def add_if(self, depth, known, in_loop, uniform):
        stays_uniform = uniform and self.random.random() < 0.7
        in_loop = in_loop and stays_uniform == uniform
        self.lines.append(f"if {self.condition(known, stays_uniform)} {{")
        self.block(depth, known, in_loop, stays_uniform)
        if self.random.random() < 0.5:
            self.lines.append("} else {")
            self.block(depth, known, in_loop, stays_uniform)
        self.lines.append("}")

    def add_for(self, depth, known, in_loop, uniform):
        counter = f"%c{next(self.numbers)}"
        self.lines.append(f"for {counter}: i32 = {self.random.randint(-1, 1)} to {self.random.choice([2, '%a'])} {{")
        self.block(depth, [*known, counter], True, uniform)
        self.lines.append("}")

    def add_loop(self, depth, known, in_loop, uniform):
        left = f"%left{next(self.numbers)}"
        self.lines += [f"{left}: mut i32 = copy %a", "loop {  @1"]
        self.lines += [f"if {self.op('le', left, 0, to='bool_')} {{", "break", "}"]
        self.lines.append(f"{left} = copy {self.op('sub', left, 1)}")
        self.block(depth, known, True, uniform)
        self.lines.append("}")


# Loops are the library's, so that they carry on after an error and every result is defined.
POSITIONS = '\n---\n@1 = "library.py" 1 0..1 "f" "" internal'
