"""The primitives of PTX's `wgmma`, an asynchronous product by four subgroups whose operands stay in shared memory."""

from __future__ import annotations

from shoal.dsl.builtins.lanes import use_subgroups
from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.builtins.tiles import access_vectors, pending_batches, tile_argument, vectors_argument
from shoal.dsl.diagnostics import CompileError, UnsupportedError
from shoal.dsl.front.context import Context
from shoal.dsl.front.values import NONE, Value, compile_time, compile_time_int
from shoal.dsl.ir import matrices
from shoal.dsl.ir.nodes import Const
from shoal.dsl.scalars import I32, U32


def _use_warpgroups(context: Context, name: str) -> None:
    if not context.target.has("warpgroup_mma"):
        raise UnsupportedError(f"{name} needs PTX's wgmma, which this device lacks: shoal.matrix works everywhere")
    use_subgroups(context)


def describe_tile(tile: object, vectors: object, index: int, pitch: int, by_columns: bool) -> None:
    """Points an operand tile at swizzled shared memory, whose panels lie `pitch` vectors apart."""
    raise outside_kernel("describe_tile")


@compiles(describe_tile)
def _describe_tile(
    context: Context, tile: Value, vectors: Value, index: Value, pitch: Value, by_columns: Value
) -> Value:
    _use_warpgroups(context, "describe_tile")
    operand, memory, step = tile_argument(tile), vectors_argument(vectors), compile_time_int(pitch, "the pitch")
    if operand.role == "total" or operand.element.size != 2:
        raise CompileError(f"describe_tile takes an operand of 16 bits, not a {operand.role} tile of {operand.element}")
    period = matrices.SWIZZLE_BYTES // 16
    if (memory.element, memory.width) != (U32, 4) or memory.length // 4 % period or step % period or step <= 0:
        raise CompileError(f"describe_tile reads vectors of 4 u32, whose count and pitch are multiples of {period}")
    form = matrices.SWIZZLED_FORMS[bool(compile_time(by_columns, "a tile's layout"))]
    return access_vectors(context, "load", memory, index, (operand.constant(), Const(I32, step)), form)


def publish_shared() -> None:
    """A proxy fence: after the next barrier, products see what this thread has written or copied to shared memory."""
    raise outside_kernel("publish_shared")


@compiles(publish_shared)
def _publish_shared(context: Context) -> Value:
    _use_warpgroups(context, "publish_shared")
    context.builder.effect("async_publish")
    return NONE


def begin_products() -> None:
    """Starts a batch of the warpgroup's "tile_multiply"s."""
    raise outside_kernel("begin_products")


@compiles(begin_products)
def _begin_products(context: Context) -> Value:
    _use_warpgroups(context, "begin_products")
    context.builder.effect("products_begin")
    return NONE


def wait_for_products(pending: int) -> None:
    """Ends the batch, and waits for all but the latest `pending`. Sums may be read only when none is pending."""
    raise outside_kernel("wait_for_products")


@compiles(wait_for_products)
def _wait_for_products(context: Context, pending: Value) -> Value:
    _use_warpgroups(context, "wait_for_products")
    context.builder.effect("products_wait", pending_batches(pending, "wait_for_products"))
    return NONE
