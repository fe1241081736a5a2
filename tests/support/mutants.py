"""Mutation testing of the sanitizer: breaks one barrier or atomic at a time, to see whether it notices.

A site is a call in the source. Its mutant is any kernel with every statement that came from there broken: a barrier is
removed, and an atomic becomes plain loads and stores. Mutants run on copies of the buffers of real launches, so any
code that uses the simulator serves as the workload.
"""

import ast
import contextlib
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from shoal.backends.sim.driver import SimDriver
from shoal.backends.sim.storage import SimBuffer
from shoal.dsl.diagnostics import ShoalError
from shoal.dsl.ir.nodes import ATOMICS, Access, For, If, Loop, Op, Var
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import BOOL

ROOT = Path(__file__).resolve().parents[2]
BARRIERS = ("barrier", "subgroup_barrier")

_TRIES_FOR_EACH_KERNEL = 3  # each with another number of groups
_MAX_TRIES = 300
_compile = SimDriver.compile


@dataclass(eq=False)
class Site:
    name: str  # which outlasts edits elsewhere in the file, as in "stdlib/group.py broadcast barrier 2"
    line: int
    tries: int = 0
    report: str = ""  # the first line of the simulator's error
    changed_results: bool = False

    @property
    def status(self):
        if self.report:
            return "reported"
        return "missed" if self.changed_results else "survived" if self.tries else "unreached"


def find_sites(paths, root=ROOT):
    """The sites in these files, by the file, line and column that the IR cites."""
    sites = {}
    for path in paths:
        seen = Counter()
        for function, call in _calls(ast.parse(path.read_bytes()), "<module>"):
            called = ast.unparse(call.func).removeprefix("shoal.")
            if called.rpartition(".")[2] == "barrier" or (called.startswith("atomic.") and called != "atomic.fence"):
                seen[function, called] += 1
                name = f"{path.relative_to(root).as_posix()} {function} {called} {seen[function, called]}"
                sites[os.path.realpath(path), call.lineno, call.col_offset] = Site(name, call.lineno)
    return sites


def sites_in(folders):
    """The sites under these folders, whose names start with the folder's."""
    return {
        place: site
        for folder in folders
        for place, site in find_sites(sorted(folder.rglob("*.py")), folder.parent).items()
    }


def _calls(node, function):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Call):
            yield function, child
        yield from _calls(child, child.name if isinstance(child, ast.FunctionDef) else function)


def mutated(body, victims):
    result = []
    for statement in body:
        if statement in victims:
            result += _plain(statement) if isinstance(statement, Access) else []
        elif isinstance(statement, If):
            then, otherwise = mutated(statement.then, victims), mutated(statement.otherwise, victims)
            result.append(replace(statement, then=then, otherwise=otherwise))
        elif isinstance(statement, Loop | For):
            result.append(replace(statement, body=mutated(statement.body, victims)))
        else:
            result.append(statement)
    return result


def _plain(atomic):
    kind, span = atomic.kind.removeprefix("atomic_"), atomic.span
    access = replace(atomic, order="relaxed")
    if kind in ("load", "store"):
        return [replace(access, kind=kind)]
    old, new = atomic.results[0] if atomic.results else Var(atomic.element), Var(atomic.element)
    if kind == "cas":
        matches = Var(BOOL)
        steps = [
            Op("eq", (matches,), (old, atomic.args[0]), span),
            Op("select", (new,), (matches, atomic.args[1], old)),
        ]
    else:
        steps = [Op("copy", (new,), atomic.args, span) if kind == "exchange" else Op(kind, (new,), (old, *atomic.args))]
    load, store = replace(access, kind="load", results=(old,), args=()), replace(access, kind="store", results=())
    return [load, *steps, replace(store, args=(new,))]


def simulate(driver, shader, groups, buffers, params):
    """The error, if any, and the buffers' bytes, from a launch on copies."""
    own = SimDriver(driver.target, shuffle_seed=None if driver._shuffler is None else 0)
    copies = [SimBuffer(len(buffer.data), tracked=True) for buffer in buffers]
    for copy, buffer in zip(copies, buffers, strict=True):
        copy.copy_from(buffer, 0, 0, len(buffer.data))
    _compile(own, shader).launch(groups, copies, params)
    try:
        own.synchronize()
    except ShoalError as error:
        return error, []
    return None, [copy.data for copy in copies]


class Hunt:
    """A mutation run. `witness(site, mutant, groups, buffers, params, error)` is told of each mutant's run."""

    def __init__(self, sites, witness=None):
        self.sites = sites
        self._witness = witness

    @contextlib.contextmanager
    def running(self):
        """Meanwhile, kernels compiled for any simulator try their mutants before they launch."""

        def compile_with_mutants(driver, shader, cache=None):
            program = _compile(driver, shader, cache)
            if driver._sanitize and (victims := self._victims(shader.kernel)):
                launch, grids = program.launch, set()

                def launch_mutants_first(groups, buffers, params):
                    if groups not in grids and (len(grids) < _TRIES_FOR_EACH_KERNEL or groups > max(grids)):
                        grids.add(groups)
                        self._try(victims, driver, shader, (groups, buffers, params))
                    launch(groups, buffers, params)

                program.launch = launch_mutants_first
            return program

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(SimDriver, "compile", compile_with_mutants)
            yield self

    def _victims(self, kernel):
        found = {}
        for statement in walk(kernel.body):
            if getattr(statement, "name", None) in BARRIERS or getattr(statement, "kind", None) in ATOMICS:
                span = statement.span
                if site := self.sites.get((os.path.realpath(span.filename), span.lineno, span.column)):
                    found.setdefault(site, set()).add(statement)
        return found

    def _try(self, victims, driver, shader, launch):
        alive = [site for site in victims if not site.report and site.tries < _MAX_TRIES]
        if not alive:
            return
        own_error, expected = simulate(driver, shader, *launch)
        if own_error:  # a test of some error
            return
        for site in alive:
            mutant = replace(shader, kernel=replace(shader.kernel, body=mutated(shader.kernel.body, victims[site])))
            error, actual = simulate(driver, mutant, *launch)
            site.tries += 1
            if error:
                site.report = f"{type(error).__name__}: {str(error).splitlines()[0]}"
            elif not all(map(np.array_equal, actual, expected)):
                site.changed_results = True
            if self._witness:
                self._witness(site, mutant, *launch, error)
