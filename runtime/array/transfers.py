"""Uploads, downloads, clears and copies, in the whole 32-bit words that drivers move."""

import numpy as np

from shoal.backends.interface import Buffer, Clear, Copy
from shoal.runtime.array.dtypes import HostArray
from shoal.runtime.device.error_buffer import ErrorBuffer
from shoal.runtime.device.hooks import IssuedCommand, active_hooks, hook_stack, issue, refuse_while_recording
from shoal.runtime.device.memory_pool import Storage

WORD = 4  # bytes


def whole_words(size: int) -> int:
    return size + -size % WORD


def bytes_of(data: HostArray) -> memoryview:
    """The memory of a C-contiguous array that isn't empty."""
    return np.frombuffer(data, np.uint8).data if data.dtype.kind == "V" else data.data.cast("B")


def upload(storage: Storage, offset: int, data: HostArray) -> None:
    """Writes a C-contiguous array at a word's start, and zeros in the rest of its last word."""
    if not data.nbytes:
        refuse_while_recording("a host array")
        return
    for hook in active_hooks() if hook_stack.get() else ():
        hook.uploading(storage, offset, whole_words(data.nbytes))
    raw, whole = bytes_of(data), data.nbytes & -WORD
    context = storage.device._context
    with context.lock:
        if whole:
            context.driver.write(storage.buffer_to_write, offset, raw[:whole])
        if whole < len(raw):
            last = memoryview(bytes(raw[whole:]).ljust(WORD, b"\0"))
            context.driver.write(storage.buffer_to_write, offset + whole, last)


def download(storage: Storage, offset: int, into: HostArray) -> None:
    """Fills a C-contiguous array with the bytes from `offset` on, after raising any error that a launch found."""
    device, size = storage.device, into.nbytes
    for hook in active_hooks() if hook_stack.get() else ():
        hook.read_back(storage, offset, size)
    if not size:
        device.synchronize()
        return
    with device._context.lock:
        read_bytes(device._error_buffer, storage.buffer, offset, bytes_of(into))


def read_bytes(errors: ErrorBuffer, buffer: Buffer, offset: int, into: memoryview, is_call: bool = False) -> memoryview:
    """`ErrorBuffer.read` for bytes that need not be whole words. It gives `into`."""
    skipped, size = offset % WORD, len(into)
    if skipped or size % WORD:
        words = np.empty(whole_words(skipped + size), np.uint8).data
        errors.read(buffer, offset - skipped, words, is_call)
        into[:] = words[skipped : skipped + size]
    else:
        errors.read(buffer, offset, into, is_call)
    return into


def clear(storage: Storage, offset: int, size: int) -> None:
    if size:
        context = storage.device._context
        with context.lock:
            if hook_stack.get():
                issue(storage.device, IssuedCommand(Clear(storage.buffer_to_write, offset, size), (storage,)))
            else:
                context.driver.clear(storage.buffer_to_write, offset, size)


def copy_words(source: Storage, source_offset: int, target: Storage, target_offset: int, size: int) -> None:
    """Copies between two storages of one device."""
    if size:
        with source.device._context.lock:
            fields = source.buffer, source_offset, target.buffer_to_write, target_offset, size
            if hook_stack.get():
                issue(source.device, IssuedCommand(Copy(*fields), (source, target)))
            else:
                source.device._context.driver.copy(*fields)
