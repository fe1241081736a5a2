"""A Vulkan queue, fed with batches of commands."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from shoal.backends.support.submission import BatchingStream
from shoal.backends.support.waiting import spin_seconds, wait_until
from shoal.backends.vulkan.barriers import BEFORE_HOST
from shoal.backends.vulkan.native import check, create, ffi, lib, struct
from shoal.backends.vulkan.physical import VulkanPhysicalDevice
from shoal.dsl.diagnostics import DeviceError

_MAX_IN_FLIGHT = 64
_NAP_NANOSECONDS = 50_000_000
_LOST = "Vulkan reports VK_ERROR_DEVICE_LOST"


class _Batch:
    """A command buffer and the fence that tells when it is free again."""

    def __init__(self, device: Any, commands: Any, lose: Callable[[str], DeviceError]) -> None:
        self.commands = commands
        self._lose = lose
        self.serial = 0
        self.fence = create("Fence", device)
        self.fences = ffi.new("VkFence[]", [self.fence])
        self._list = ffi.new("VkCommandBuffer[]", [commands])
        self.submission = struct("SubmitInfo", commandBufferCount=1, pCommandBuffers=self._list)
        self.status = partial(lib.vkGetFenceStatus, device, self.fence)
        self._block = partial(lib.vkWaitForFences, device, 1, self.fences, True, _NAP_NANOSECONDS)

    def is_done(self) -> bool:
        status: int = self.status()
        if status < 0:
            if status == lib.VK_ERROR_DEVICE_LOST:
                raise self._lose(_LOST)
            check(status, "run a kernel")
        return status == 0

    def nap(self, seconds: float) -> None:
        """The fence ends the nap, so it can be longer than asked."""
        self._block()


class VulkanStream(BatchingStream):
    def __init__(self, physical: VulkanPhysicalDevice, device: Any) -> None:
        super().__init__(grows_batches=physical.discrete)
        self.device = device
        self.commands: Any = None  # the open command buffer, if any
        self.bound: object = None  # the pipeline that is bound in it
        self.serial = 0  # of the latest batch to be opened
        queue = ffi.new("VkQueue *")
        lib.vkGetDeviceQueue(device, physical.queue_family, 0, queue)
        self._queue = queue[0]
        resettable = lib.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        self._pool = create("CommandPool", device, flags=resettable, queueFamilyIndex=physical.queue_family)
        self._once = struct("CommandBufferBeginInfo", flags=lib.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._spin = spin_seconds(physical.kind)
        self._open: _Batch | None = None
        self._ready: _Batch | None = None  # begun while waiting, and still empty
        self._in_flight: deque[_Batch] = deque()
        self._spare: list[_Batch] = []
        self._deferred: deque[tuple[int, Callable[[], object]]] = deque()

    def new_commands(self) -> Any:
        commands = ffi.new("VkCommandBuffer *")
        info = struct("CommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        check(lib.vkAllocateCommandBuffers(self.device, info, commands), "allocate a command buffer")
        return commands[0]

    def free_commands(self, commands: Any) -> None:
        self.defer(partial(lib.vkFreeCommandBuffers, self.device, self._pool, 1, [commands]))

    def begin(self) -> Any:
        """Opens a batch. Callers write `stream.commands or stream.begin()`."""
        batch = self._ready or self._prepare()
        self.serial = batch.serial = self.serial + 1
        self._ready, self._open, self.commands, self.bound = None, batch, batch.commands, None
        return batch.commands

    def _prepare(self) -> _Batch:
        if self.loss:
            raise DeviceError(self.loss)
        if len(self._in_flight) >= _MAX_IN_FLIGHT:
            self._await(self._in_flight[0])
        if not self._spare:
            self.retire()
        batch = self._spare.pop() if self._spare else _Batch(self.device, self.new_commands(), self.lose)
        check(lib.vkResetFences(self.device, 1, batch.fences), "reset a fence")
        check(lib.vkBeginCommandBuffer(batch.commands, self._once), "begin a command buffer")
        return batch

    def _submit_queued(self) -> None:
        if self._open:
            self._send(self._open, self._open.submission)

    def submit_with(self, recorded: Sequence[Any]) -> None:
        """Submits what is queued, and then finished command buffers."""
        buffers = ffi.new("VkCommandBuffer[]", [self.commands or self.begin(), *recorded])
        assert self._open
        self._send(self._open, struct("SubmitInfo", commandBufferCount=len(buffers), pCommandBuffers=buffers))

    def _send(self, batch: _Batch, submission: Any) -> None:
        lib.vkCmdPipelineBarrier(batch.commands, *BEFORE_HOST)
        result = 0
        self._open = self.commands = None
        try:
            result = lib.vkEndCommandBuffer(batch.commands)
        finally:
            if result == 0:
                self._in_flight += (batch,)
                result = lib.vkQueueSubmit(self._queue, 1, submission, batch.fence)
                if result < 0:
                    self._in_flight.pop()
        if result == lib.VK_ERROR_DEVICE_LOST:
            raise self.lose(_LOST)
        if result < 0:  # never a MemoryError, which would invite a retry although commands were lost
            raise DeviceError(f"Vulkan failed to submit commands: {ffi.string(ffi.cast('VkResult', result))}")

    def wait(self, serial: int) -> None:
        """Waits for the batch of that serial number, and those before it."""
        if self.loss:
            raise DeviceError(self.loss)
        if self._open and self._open.serial <= serial:
            self.submit()
        if self._in_flight and self._in_flight[0].serial <= serial:
            if not self._open and not self._ready:
                self._ready = self._prepare()  # while the device is busy, this is free
            while self._in_flight and self._in_flight[0].serial <= serial:
                self._await(self._in_flight[0])
                self._spare.append(self._in_flight.popleft())
        if self._deferred:
            self.retire()

    def synchronize(self) -> None:
        self.wait(self.serial)

    def _await(self, batch: _Batch) -> None:
        wait_until(batch.is_done, self._spin, batch.nap)

    def defer(self, release: Callable[[], object]) -> None:
        """Calls `release` once all that is now queued has run."""
        self._deferred.append((self.serial, release))
        self.retire()

    def retire(self) -> None:
        """Takes back finished batches, and releases what waited for them."""
        if self.loss:
            return
        while self._in_flight and self._in_flight[0].is_done():
            self._spare.append(self._in_flight.popleft())
        oldest = self._in_flight[0] if self._in_flight else self._open
        while self._deferred and (oldest is None or self._deferred[0][0] < oldest.serial):
            self._deferred.popleft()[1]()
