"""Race-free kernels over strided and overlapping arrays, built as large launches are. The oracle runs each thread."""

import contextlib
import itertools
import random
from dataclasses import dataclass, replace
from typing import NamedTuple
from unittest import mock

import numpy as np
from conformance.fuzzing import oracle
from conformance.fuzzing.aggregates import STRUCTS_TEXT, fields_of
from conformance.fuzzing.expressions import INTEGERS
from conformance.fuzzing.faults import Fault, symptom_of
from conformance.fuzzing.programs import Writer

import shoal
from shoal.backends.optimize import launch_policy
from shoal.selftest.harness import kernel_from

_SHAPES = ((1,), (37,), (131,), (256,), (515,), (1100,), (5, 33), (9, 64), (19, 20), (3, 130), (2, 9, 17), (3, 1, 40))
_IDS = ("i", "j", "k")
_MARGIN = 2  # that an input may have past the launch, on each axis
_OTHER_SIGN = {"i": "u", "u": "i"}


class View(NamedTuple):
    """An argument: `text` indexes or reinterprets the allocation `base`, in NumPy and in Shoal alike."""

    base: int
    text: str
    of: str
    margin: int = 0


def _dtype(of):
    if of.startswith("vec"):
        return np.dtype((_dtype(fields_of(of)["x"]), len(fields_of(of))))
    if fields := fields_of(of):
        return np.dtype([(name, _dtype(part)) for name, part in fields.items()], align=True)
    return np.dtype(f"{of[0]}{int(of[1:]) // 8}")


def _scalar_arrays(array):
    """The array, or the arrays of its fields."""
    names = array.dtype.names
    return [leaf for name in names for leaf in _scalar_arrays(array[name])] if names else [array]


def _random_array(shape, of, rng):
    array = np.zeros(shape, _dtype(of))
    for leaf in _scalar_arrays(array):
        numbers = rng.integers(-(2**63), 2**63, leaf.shape) >> rng.choice((0, 32, 56), leaf.shape)
        leaf[...] = (numbers % 201 - 100) / 4 if leaf.dtype.kind == "f" else numbers
    return array


class _KernelWriter(Writer):
    """Inputs are read anywhere, and outputs are read and written only at the thread's own index."""

    def __init__(self, rng, floats):
        super().__init__(rng, floats)
        self.shape = self.pick(_SHAPES)
        self.ids = _IDS[: len(self.shape)]
        self.bases, self.inputs, self.outputs = [], {}, {}
        self._allocate_arguments()

    def _allocate(self, of, margin, copies):
        """A new allocation, and the texts of `copies` views of it, which interleave along the last axis."""
        is_plain = copies == 1 and self.pick((True, False))
        order = list(range(len(self.shape)))
        if not is_plain and self.pick((True, False, False)):
            self.rng.shuffle(order)
        extents, slices = [], []
        for axis in order:
            size, is_interleaved = self.shape[axis] + margin, copies > 1 and axis == order[-1]
            start, step = (0, 1) if is_plain else (self.pick((0, 0, 1, 3, 4)), self.pick((1, 1, 1, 2, 3)))
            step = copies if is_interleaved else step
            extents.append(start + size * step)
            slices.append([f"{start + is_interleaved * copy}::{step}" for copy in range(copies)])
        axes = [*map(order.index, range(len(order))), *[len(order)] * of.startswith("vec")]
        turned = f".transpose({str(axes)[1:-1]})" if order != sorted(order) else ""
        flipped = "[::-1]" if not is_plain and self.pick((True, False, False, False)) else ""
        self.bases.append((tuple(extents), of))
        texts = [f"[{', '.join(each)}]{turned}{flipped}" for each in zip(*slices, strict=True)]
        return [View(len(self.bases) - 1, text, of, margin) for text in texts]

    def _element_type(self):
        return self.pick((self.any_type(), self.any_type(), self.any_type(), self.aggregate_type()))

    def _allocate_arguments(self):
        inputs, outputs = [], []
        for _ in range(self.pick((1, 2))):
            inputs += self._allocate(self._element_type(), self.pick((0, _MARGIN)), 1)
        if self.pick((True, False)):
            inputs.append(inputs[0]._replace(text=f"{inputs[0].text}[::-1]"))
        for _ in range(self.pick((1, 1, 2))):
            first, *neighbours = self._allocate(self._element_type(), 0, self.pick((1, 1, 1, 2, 3)))
            outputs.append(first)
            for neighbour in neighbours:
                self.pick((inputs, outputs)).append(neighbour)
        if self.pick((True, False, False)):
            alias = outputs[0]
            if alias.of in INTEGERS and self.pick((True, False)):
                of = _OTHER_SIGN[alias.of[0]] + alias.of[1:]
                alias = alias._replace(text=f".view('{_dtype(of)}'){alias.text}", of=of)
            outputs.append(alias)
        self.inputs = {f"x{number}": view for number, view in enumerate(inputs)}
        self.outputs = {f"y{number}": view for number, view in enumerate(outputs)}

    def _own(self, name):
        return f"{name}[{', '.join(self.ids)}]"

    def _anywhere(self, name):
        """An element of an input, mostly at or near the thread's own index."""
        indices = []
        for axis, own in enumerate(self.ids):
            size = f"{name}.shape[{axis}]"
            near = (f"{own} + 1", f"{own} + 2") * bool(self.inputs[name].margin)
            clamped = f"max({own} - 1, 0)", f"min({own} + 1, {size} - 1)"
            far = f"{size} - 1 - {own}", f"{own} // 2", "0", "-1", f"({own} * s) % {size}"
            indices.append(self.pick((own,) * 6 + near * 3 + (self.pick(clamped), self.pick(far))))
        return f"{name}[{', '.join(indices)}]"

    def _elements(self):
        readable = [(self._anywhere(name), view.of) for name, view in self.inputs.items()]
        return readable * 2 + [(self._own(name), view.of) for name, view in self.outputs.items()]

    def elements_of(self, of):
        return [element for element, held in self._elements() if held == of]

    def element(self, depth):
        return self.scalar_within(*self.pick(self._elements()), 0)

    def leaf(self, of):
        return self._loaded(of, 0) if self.pick((True, False)) else super().leaf(of)

    def _unpacked(self, of, depth):
        """No name is hidden here, since it could be an index."""
        return self._loaded(of, depth)

    def call(self, depth):
        element, of = self.element(depth)
        return f"({element},)", (of,)

    def observe(self, value, of):
        name = self.pick(list(self.outputs))
        target, held = self.scalar_within(self._own(name), self.outputs[name].of, 0)
        self.line(f"{target} {'=' if held[0] == 'f' else '^='} {held}({value})")

    def statement(self):
        self.statements_left -= 1
        simple = (self._load, self._load, self._store, self._store, self._store, self._assign)
        nested = (self._if, self._uniform_loop, self._guard)
        self.pick(simple + nested if self.statements_left > 0 and self.indent < 3 else simple)()

    def _load(self):
        name, (element, of) = self.fresh(), self.element(0)
        self.line(f"{name} = {element}")
        self.bind(name, of)

    def _store(self):
        name = self.pick(list(self.outputs))
        self.line(self.change(self._own(name), self.outputs[name].of))

    def _uniform_loop(self):
        counter = self.fresh()
        self._loop(f"for {counter} in range({self.pick(('2', '-1, 2', 's & 3'))}):", counter, "i32")

    def _guard(self):
        axis = self.pick(range(len(self.ids)))
        own = self.ids[axis]
        edges = f"{own} < 1", f"{own} >= y0.shape[{axis}] - 1", f"{own} == 0 or {own} > s", self.condition(0)
        self.line(f"if {self.pick(edges)}:")
        self.line("    return")

    def kernel(self):
        arguments = self.inputs | self.outputs
        parameters = [f"{name}: Array[{view.of}]" if fields_of(view.of) else name for name, view in arguments.items()]
        self.line(f"def launch({', '.join(parameters)}, s):")
        self.line(f"    {', '.join(self.ids)}, = {', '.join(f'global_id({k})' for k in range(len(self.ids)))},")
        self.line("    v0 = u32(s)")
        self.scope, self.fixed = dict.fromkeys((*self.ids, "s"), "i32") | {"v0": "u32"}, {*self.ids, "s"}
        self.statements_left = self.pick((1, 2, 4))
        self.block(self.statements_left, self._store)
        return "\n".join(self.lines)


class _OracleArray:
    """A NumPy array whose elements are the oracle's values."""

    def __init__(self, array, of, rank):
        self.shape = tuple(map(oracle.i32, array.shape[:rank]))
        self._array, self._of = array, of

    def __getitem__(self, index):
        return _read(self._array[(*_plain(index), ...)], self._of)

    def __setitem__(self, index, value):
        _write(self._array[(*_plain(index), ...)], self._of(value))


def _plain(index):
    return map(oracle.plain, index if isinstance(index, tuple) else (index,))


def _part(array, name):
    return array[name] if array.dtype.names else array["xyzw".index(name), ...]


def _read(array, of):
    """A vector or struct stays tied to its memory, so that a store to one of its parts lands there."""
    if isinstance(of, oracle.Type):
        return oracle.Number(of, array.item())
    element = object.__new__(of)
    vars(element).update({name: _read(_part(array, name), part) for name, part in of.fields.items()})
    vars(element)["on_store"] = lambda name, value: _write(_part(array, name), value)
    return element


def _write(array, value):
    if isinstance(value, oracle.Number):
        array[...] = value.value
    else:
        for name, part in zip(value.fields, value, strict=True):
            _write(_part(array, name), part)


@contextlib.contextmanager
def _large_launches(small_groups):
    """Lowers the thresholds, so that a few hundred threads are rewritten as a million would be."""
    changes = {"large_launch": 1, "long_axis": 8, "plane_axes": (4, 8), "max_versioned": 400}
    if small_groups:
        changes |= {"group_size": 32, "plane": (2, 16), "single_plane": (4, 8), "block": 16}
    with mock.patch.dict(
        launch_policy.POLICIES, {kind: replace(own, **changes) for kind, own in launch_policy.POLICIES.items()}
    ):
        yield


@dataclass(frozen=True)
class Launch:
    text: str
    shape: tuple
    bases: list  # each allocation's contents before the launch
    views: list
    scalar: int
    checked: bool
    on_host: bool  # the kernel is given NumPy's arrays
    small_groups: bool
    expected: list = ()

    count = 1

    def _arguments(self, bases):
        return [eval(f"base{view.text}", {"base": bases[view.base]}) for view in self.views]

    def with_text(self, text):
        """The launch of another kernel, with the oracle's results."""
        bases, ids = [base.copy() for base in self.bases], []
        names = oracle.load(STRUCTS_TEXT + text, global_id=ids.__getitem__, Array=list)
        arrays = [
            _OracleArray(array, eval(view.of, names), len(self.shape))
            for array, view in zip(self._arguments(bases), self.views, strict=True)
        ]
        for index in itertools.product(*map(range, self.shape)):
            ids[:] = map(oracle.i32, index)
            names["launch"](*arrays, oracle.i32(self.scalar))
        return replace(self, text=text, expected=bases)

    def parts(self):
        return []

    def __str__(self):
        settings = f"checked={self.checked}, on_host={self.on_host}, small_groups={self.small_groups}"
        arrays = [f"# a{view.base}{view.text}, from {self.bases[view.base].shape} of {view.of}" for view in self.views]
        return "\n".join([f"# {self.shape} threads, s = {self.scalar}, {settings}", *arrays, self.text])

    def fault_on(self, device):
        try:
            with shoal.device(device), _large_launches(self.small_groups):
                bases = [base.copy() if self.on_host else shoal.asarray(base) for base in self.bases]
                kernel = kernel_from(STRUCTS_TEXT + self.text, checked=self.checked)
                kernel[self.shape](*self._arguments(bases), np.int32(self.scalar))
                results = list(map(np.asarray, bases))
        except Exception as error:
            return Fault(device, self, symptom_of(error), str(error)[:2000])
        for number, (result, wanted) in enumerate(zip(results, self.expected, strict=True)):
            for got, expected in zip(_scalar_arrays(result), _scalar_arrays(wanted), strict=True):
                if len(wrong := np.argwhere((got != expected) & ((got == got) | (expected == expected)))):
                    index = tuple(wrong[0].tolist())
                    return Fault(device, self, "wrong result", f"a{number}{index}: {got[index]}, not {expected[index]}")
        return None


def launch(seed, floats=("f32", "f16")):
    """A launch on which every device has to agree."""
    rng, data = random.Random(seed), np.random.default_rng(seed)
    while True:
        writer = _KernelWriter(rng, floats)
        bases = [_random_array(shape, of, data) for shape, of in writer.bases]
        views = [*writer.inputs.values(), *writer.outputs.values()]
        switches = [rng.random() < share for share in (0.7, 0.3, 0.7)]
        with contextlib.suppress(oracle.Unspecified):
            return Launch("", writer.shape, bases, views, rng.choice((2, 7, 99)), *switches).with_text(writer.kernel())
