"""An `Array` as a DLPack tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shoal.backends.interface import HOST, Place
from shoal.runtime.array.interop.dlpack import NO_STREAM, Tensor, of_numpy
from shoal.runtime.array.interop.external_memory import ExportedStorage, address_of, place_of
from shoal.runtime.array.interop.streams import meet, stream_from_dlpack, streams_of
from shoal.runtime.array.layout import reinterpreted
from shoal.runtime.device.hooks import refuse_while_recording
from shoal.runtime.device.pytorch import graph_break

if TYPE_CHECKING:
    from shoal.runtime.array.arrays import Array

NOT_GIVEN = object()


@graph_break
def export(array: Array, stream: Any, max_version: Any, wanted: Place | None, copy: bool | None) -> Any:
    """A capsule, whose tensor is ready on the consumer's stream. Only a device in CUDA's context doesn't wait."""
    has_stream, sharing = stream is not NOT_GIVEN, streams_of(array.device)
    stream = stream_from_dlpack(stream if has_stream else None)
    if not (sharing and stream != NO_STREAM and sharing.is_captured(stream)):
        refuse_while_recording("an export")
    if array.dtype.names:
        raise BufferError(f"DLPack has no type for {array._layout.element}: export its fields, as in a[name]")
    place = place_of(array.device)
    if wanted is None:
        # NumPy never asks where a tensor is, and takes only the host's. It is known by naming no stream.
        wanted = place if place and (has_stream or copy is False) else HOST
    wanted = (int(wanted[0]), int(wanted[1]))
    if wanted not in (place, HOST):
        raise BufferError(f"an array on {array.device} can't go to DLPack's device {wanted}: export it, then move it")
    if wanted != place:
        if copy is False:
            raise BufferError(f"{array.device} doesn't share its memory with the host, so only a copy can be exported")
        return of_numpy(array.numpy()).capsule(max_version, is_copy=True)
    is_reversed = any(stride < 0 for stride in array.strides)  # which PyTorch and JAX can't take
    if is_reversed and copy is False:
        raise BufferError("a reversed view can only be exported as a copy")
    is_copy = bool(copy or is_reversed)
    tensor = _exported(array.copy() if is_copy else array, wanted)
    if not sharing:
        array.device.synchronize()
    elif stream != NO_STREAM:
        meet(array.device, sharing, stream)
    return tensor.capsule(max_version, is_copy)


def _exported(array: Array, place: Place) -> Tensor:
    layout, storage = array._layout, array._storage
    if layout.element.dtype.shape:
        layout = reinterpreted(layout, layout.element.items[0])  # type: ignore[union-attr]
    address = address_of(storage) + layout.offset
    return Tensor(
        place, address, layout.element.dtype, layout.shape, layout.strides, True, ExportedStorage(storage, place)
    )
