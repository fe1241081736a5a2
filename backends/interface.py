"""What the rest of Shoal asks of a backend: a `Backend` record, which lists `Adapter`s, which open `Driver`s.

The runtime holds one lock around all calls to a driver and to what it made, and checks sizes against the target's
limits first. Commands take effect in the order given. A driver's own failures come out as `DeviceError`, and lack of
memory as `MemoryError`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.target import Target

Buffer: TypeAlias = Any  # a driver's own handle
Part: TypeAlias = tuple[Buffer, int, memoryview]  # the arguments of a `read`
Groups: TypeAlias = tuple[int, int, int]  # along x, y and z; each at least 1, and within `Limits.max_dispatch`
Place: TypeAlias = tuple[int, int]  # where memory is, as DLPack says it: a type of device, and a number
Binding: TypeAlias = dict[str, int | str]  # where a shader takes something, as `shoal compile --interface` writes it

HOST: Place = (1, 0)
CUDA = 2
DEFAULT_STREAM = 0  # CUDA's legacy default stream, which is also PyTorch's and CuPy's
ENTRY_POINT = "main_kernel"  # where the language leaves the choice to us
BUFFER_ADDRESS_BYTES = 8
BUFFER_ALIGNMENT = 16  # of a buffer's size; its address is aligned to at least this


@dataclass(frozen=True, eq=False)
class Shader:
    """Generated code, and what it takes. Its backend's `buffer_binding` and `params_binding` say where."""

    name: str  # the kernel's Python name, for labels
    source: str  # empty for the simulator
    kernel: Kernel  # as lowered for the target
    group_size: int
    writable: tuple[bool, ...]  # for each buffer; they are distinct, and there may be none
    param_bytes: int  # a multiple of 4, and at least 4
    inline_params: bool  # they go with the launch, rather than in a buffer
    subgroup_size: int  # above 1, the shader relies on full subgroups of this width
    source_files: tuple[str, ...] = ()  # the paths of the Python files that its comments cite, for `Backend.maps_lines`


class Program(Protocol):
    def launch(self, groups: Groups, buffers: Sequence[Buffer], params: bytes) -> None:
        """Queues one dispatch. This is the hot path."""


class Dispatch(NamedTuple):
    program: Program
    groups: Groups
    buffers: Sequence[Buffer]
    params: bytes


class Copy(NamedTuple):
    source: Buffer
    source_offset: int
    target: Buffer
    target_offset: int
    size: int


class Clear(NamedTuple):
    buffer: Buffer
    offset: int
    size: int


Command: TypeAlias = Dispatch | Copy | Clear


class Recording(Protocol):
    def replay(self, times: int) -> None:
        """Queues the commands that many times."""

    def release(self) -> None:
        """Frees what the recording holds, once queued replays are done with it."""


class BlobCache(Protocol):
    """Compiled code kept between processes. Neither call raises, and a damaged entry reads as missing."""

    def get(self, key: str) -> bytes | None:
        """`key` is any text that holds everything on which the blob depends."""

    def put(self, key: str, blob: bytes) -> None: ...


class Sharing(Protocol):
    """How other libraries in this process reach a driver's memory. The runtime does all the waiting."""

    @property
    def place(self) -> Place | None:
        """Where they see the buffers. None if it turns out that they can't, and then nothing else is called."""

    def address(self, buffer: Buffer) -> int | None:
        """Valid until the buffer is freed. None if it is of a kind that they can't see."""


class SharingWithHost(Sharing, Protocol):
    def borrow(self, memory: memoryview) -> Buffer:
        """A buffer that is this aligned memory, and keeps it until `Driver.free` is done with it."""


class SharingWithCuda(Sharing, Protocol):
    def allocate(self, size: int) -> Buffer:
        """As `Driver.allocate`, but of the kind that has an address."""


class SharingStreams(ABC):
    """The `Sharing` of a driver in CUDA's own context, which can use other libraries' memory and streams.

    Its commands go to the default stream unless told otherwise, and take effect in the order given on whichever
    streams. No method makes the host wait.
    """

    place: Place

    @abstractmethod
    def address(self, buffer: Buffer) -> int: ...

    @abstractmethod
    def buffer_at(self, address: int) -> Buffer:
        """A buffer that is the aligned memory there. It is never freed."""

    @abstractmethod
    def enter(self, stream: int, is_captured: bool) -> int:
        """Sends this thread's commands to the stream. `leave` takes the result."""

    @abstractmethod
    def leave(self, outer: int) -> None:
        """Undoes `enter`, except that a stream that is being captured keeps the commands until its capture ends."""

    @abstractmethod
    def is_captured(self, stream: int | None = None) -> bool:
        """Whether the stream, or else the one that gets this thread's commands, is being captured into a graph."""

    @abstractmethod
    def wait_for(self, stream: int) -> None:
        """Makes later commands follow what the stream has now."""

    @abstractmethod
    def wait_for_all(self) -> None:
        """The same for every stream. None may be being captured."""

    @abstractmethod
    def hold_back(self, stream: int) -> None:
        """Makes the stream's later work follow the commands so far."""

    @abstractmethod
    def keep(self, owner: object) -> None:
        """Holds the object until the commands so far are done, and a `collect` or a wait has seen that."""

    @abstractmethod
    def collect(self) -> None: ...


class Driver(Protocol):
    """One open device. Offsets and sizes are in bytes: multiples of 4, and sizes above 0.

    A driver that derives from this inherits `is_lost`, `recycle` and `read`.
    """

    target: Target
    sharing: Sharing | None

    @property
    def is_lost(self) -> bool:
        """Whether the device has been found to be reset or removed. Every wait then raises, and it can be reopened."""
        return False

    def allocate(self, size: int) -> Buffer:
        """A buffer with arbitrary contents. The runtime pools them."""

    def recycle(self, buffer: Buffer) -> None:
        """Notes that a pooled buffer's contents no longer count as written. Only the simulator cares."""
        return

    def free(self, buffer: Buffer) -> None:
        """Frees the buffer, once queued commands are done with it."""

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        """Uploads bytes. The caller may change `data` as soon as this returns."""

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        """Waits for everything queued, and downloads bytes."""
        self.read_all(((buffer, offset, into),))

    def read_all(self, parts: Sequence[Part]) -> None:
        """Several reads, which cost one round trip if they are small."""

    def copy(self, source: Buffer, source_offset: int, target: Buffer, target_offset: int, size: int) -> None:
        """Copies between two different buffers."""

    def clear(self, buffer: Buffer, offset: int, size: int) -> None:
        """Fills with zeros."""

    def compile(self, shader: Shader, cache: BlobCache) -> Program: ...

    def precompile(self, shader: Shader, cache: BlobCache) -> None:
        """Does what it can of a later `compile` of this shader. It is called without the runtime's lock."""
        return

    def start_compiler(self) -> None:
        """Does the work that a first `compile` does whatever its shader. It too is called without the lock."""
        return

    def record(self, commands: Sequence[Command]) -> Recording:
        """Prepares commands for replay without running them. The caller keeps their buffers alive."""

    def timed(self, dispatch: Dispatch) -> Callable[[], tuple[int, int]]:
        """Queues a dispatch. After `synchronize`, the result gives its start and end on the device's clock, in ns."""

    def synchronize(self) -> None:
        """Waits for everything queued. Ctrl-C interrupts the wait, and leaves the driver usable."""


@dataclass(frozen=True)
class Adapter:
    """A device that could be opened."""

    name: str
    kind: str  # as `Target.kind`
    discrete: bool  # it has memory of its own
    open: Callable[[], Driver]
    driver: str = ""  # its name and version, by which it is checked once; empty if it needs no check
    is_deprecated: bool = False  # its maker has abandoned this API, so another backend is preferred
    place: Place | None = None  # of the other libraries' tensors that it runs on in place, and is the default for


@dataclass(frozen=True, eq=False)
class Backend:
    """All that code outside a backend's folder knows of it. `registry.py` lists them."""

    name: str  # as in a device's spec
    language: str  # as `Target.language`
    suffixes: tuple[str, ...]  # of files in that language
    adapters: Callable[[], list[Adapter]]  # loads the driver, or raises `DeviceError` to say what to install
    emit: Callable[[Kernel, Target, bool], str]  # the source of a lowered kernel, given `Shader.inline_params`
    offline_target: Target  # for source that is generated without a device
    buffer_binding: Callable[[int], Binding]  # of the buffer at that position
    params_binding: Callable[[Shader], Binding]
    address_bytes: int = 0  # that each buffer takes at the start of the parameters' block
    entry_point: Callable[[str], str] = lambda name: ENTRY_POINT  # given the kernel's Python name
    maps_lines: bool = False  # its driver tells profilers which Python line each instruction came from
    install: Mapping[str, str] = field(default_factory=dict)  # by system, the command for a driver that needs no GPU
