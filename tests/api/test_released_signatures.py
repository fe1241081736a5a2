"""Every call that release 2ecb020 accepted is still accepted, with the same defaults.

`released_signatures.txt` has a line for each of its public names and for each public attribute of its objects. A
default that isn't a literal is `...`, unless it is a public name.
"""

import inspect
from pathlib import Path

from support.stored_samples import public_object, samples

import shoal

LINES = Path(__file__).with_name("released_signatures.txt").read_text().splitlines()
Parameter = inspect.Parameter
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parsed(parameters):
    return inspect.signature(eval(f"lambda {parameters}: None", {"shoal": shoal}))


def changes(old, new):
    """The parameters through which a call that fits the old signature could fail, or mean something else."""
    now, kinds = list(new.parameters.values()), {parameter.kind for parameter in new.parameters.values()}
    kept = set()
    for position, was in enumerate(old.parameters.values()):
        if was.kind in VARIADIC:
            if was.kind not in kinds:
                yield was.name
            continue
        if was.kind is Parameter.KEYWORD_ONLY:
            found = new.parameters.get(was.name)
        else:
            found = now[position] if position < len(now) else None
        fits = found and found.kind in (was.kind, Parameter.POSITIONAL_OR_KEYWORD)
        if not fits or (was.kind is not Parameter.POSITIONAL_ONLY and found.name != was.name):
            yield was.name
            continue
        kept.add(found.name)
        if was.default is not Parameter.empty:
            is_same = found.default is not Parameter.empty if was.default is ... else found.default == was.default
            if not is_same:
                yield was.name
    yield from (p.name for p in now if p.name not in kept and p.kind not in VARIADIC and p.default is Parameter.empty)


def test_the_comparison_finds_breaks():
    old = parsed("a, b=1, *, c=2")
    assert list(changes(old, parsed("a, b=1, c=2, d=3"))) == []
    for broken in ("b, a=1, *, c=2", "a, b=2, *, c=2", "a, *, b=1, c=2", "a, b=1", "a, b=1, *, c=2, d"):
        assert list(changes(old, parsed(broken))), broken


def test_every_released_name_and_call_still_works(sim_device):
    objects, broken = samples(), []
    for line in LINES:
        path, is_called, parameters = line.removesuffix(")").partition("(")
        sample, _, attribute = path.rpartition(">.")  # as in `<view iota>.shape`
        try:
            found = getattr(objects[sample[1:]], attribute) if sample else public_object(path)
        except AttributeError:
            broken.append(f"{path} is gone")
            continue
        if is_called:
            broken += [f"{path}: {name}" for name in changes(parsed(parameters), inspect.signature(found))]
    assert broken == []
