"""Random lowered IR, for the emitters' folding and placing of variables."""

import random

from support.drivers import kernel_of
from support.ir_programs import THREADS


class _RandomBody:
    """Nested control flow over variables that are first assigned in branches and loops, and read after them."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.lines = []
        self.count = 0
        self.mentioned = set()
        self.stores = 0

    def temporary(self, kind, text, named=False):
        self.count += 1
        name = f"%v{self.count}" if named else f"%{self.count}"
        self.lines.append(f"{name}: {kind} = {text}")
        return name

    def number(self, known, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.2:
            return rng.choice(known) if rng.random() < 0.85 else str(rng.choice([-(2**31), -3, 0, 5, 2**31 - 1]))
        a, choice = self.number(known, depth - 1), rng.random()
        if choice < 0.15:
            return self.temporary("i32", f"{rng.choice(['neg', 'not', 'copy'])} {a}")
        if choice < 0.3:
            return self.temporary("i32", f"{rng.choice(['native_shl', 'native_shr'])} {a}, {rng.randrange(6)}:u32")
        if choice < 0.35:
            return self.temporary("i32", "load i32 $state[%i * 4]")
        b = self.number(known, depth - 1)
        if choice < 0.45:
            return self.temporary("i32", f"select {self.test(known, depth - 1)}, {a}, {b}")
        return self.temporary("i32", f"{rng.choice(['add', 'sub', 'mul', 'and', 'or', 'xor', 'min', 'max'])} {a}, {b}")

    def test(self, known, depth=1):
        rng = self.rng
        if depth and rng.random() < 0.3:
            a, b = self.test(known, depth - 1), self.test(known, depth - 1)
            both = self.temporary("bool_", f"{rng.choice(['and', 'or', 'xor', 'eq'])} {a}, {b}")
            return self.temporary("bool_", f"not {both}") if rng.random() < 0.4 else both
        a, b = self.number(known, depth), self.number(known, depth)
        return self.temporary("bool_", f"{rng.choice(['lt', 'le', 'gt', 'ge', 'ne'])} {a}, {b}")

    def assign(self, variable, value):
        self.lines.append(f"{variable}{'' if variable in self.mentioned else ': mut i32'} = copy {value}")
        self.mentioned.add(variable)

    def observe(self, value):
        mixed = self.temporary("i32", f"mul {self.temporary('i32', 'load i32 $state[%i * 4]')}, 31")
        self.lines.append(f"store i32 $state[%i * 4], {self.temporary('i32', f'add {mixed}, {value}')}")

    def block(self, known, depth, variables):
        """Gives what is assigned at its end."""
        rng, known = self.rng, list(known)
        for _ in range(rng.randint(1, 3)):
            choice = rng.random() * (1 if depth else 0.5)
            if choice < 0.35:
                # The early value is used only after the assignment and the store that could spoil it.
                early, variable = self.number(known), rng.choice(variables)
                self.assign(variable, self.number(known))
                known.append(variable)
                self.observe(rng.choice(known))
                self.observe(early)
            elif choice < 0.5:
                known.append(self.temporary("i32", f"copy {self.number(known)}", named=True))
            elif choice < 0.75:
                known = self.branch(known, depth - 1, variables)
            else:
                known = self.loop(known, depth - 1, variables)
        return known

    def branch(self, known, depth, variables):
        self.lines.append(f"if {self.test(known)} {{")
        then = self.block(known, depth, variables) if self.rng.random() < 0.9 else known
        self.lines.append("} else {")
        choice = self.rng.random()
        otherwise = known
        if choice < 0.7:
            otherwise = (self.branch if choice < 0.3 and depth else self.block)(known, depth, variables)
        self.lines.append("}")
        return [variable for variable in then if variable in otherwise]

    def loop(self, known, depth, variables):
        rng = self.rng
        self.count += 1
        trips, carried, variables = f"%trips{self.count}", f"%carried{self.count}", [*variables, f"%m{self.count}"]
        if is_counted := rng.random() < 0.4:
            self.lines.append(f"for {trips}: i32 = 0 to {self.temporary('i32', f'and {rng.choice(known)}, 3')} {{")
            after = known
        else:
            self.assign(trips, "0")
            self.lines.append("loop {")
            after = self.block(known, 0, variables) if rng.random() < 0.5 else known
            name, arms = rng.choice([("ge", "break"), ("lt", "} else {\nbreak")])
            self.lines.append(f"if {self.temporary('bool_', f'{name} {trips}, 3')} {{\n{arms}\n}}")
        self.lines.append(f"if {self.temporary('bool_', f'eq {trips}, 0')} {{")
        self.assign(carried, self.number(after))
        self.lines.append("}")
        inside = self.block([*after, trips, carried], depth, variables)
        self.observe(carried)
        if rng.random() < 0.4:
            self.lines.append(f"if {self.test(inside)} {{\nbreak\n}}")
        if not is_counted:
            self.assign(trips, self.temporary("i32", f"add {trips}, 1"))
        self.lines.append("}")
        return after


def random_program(seed, parts=6):
    """A kernel that folds everything that it computes into its thread's element of one `i32` buffer."""
    body = _RandomBody(seed)
    for part in range(parts):
        seen = body.temporary("i32", "load i32 $state[%i * 4]", named=True)
        for value in dict.fromkeys(body.block(["%i", seen], 3, [f"%a{part}", f"%b{part}"])):
            body.observe(value)
    return kernel_of("\n".join(["buffer $state: i32", *body.lines]), THREADS)
