"""The simulator's `Backend` record. It interprets IR, so it has no shader text."""

from dataclasses import replace

from shoal.backends.interface import Adapter, Backend
from shoal.dsl.target import Target


def _adapters() -> list[Adapter]:
    from shoal.backends.sim.driver import SimDriver

    return [Adapter("NumPy simulator", "sim", discrete=False, open=SimDriver)]


SIM = Backend(
    name="sim",
    language="ir",
    suffixes=(".ir",),
    adapters=_adapters,
    emit=lambda kernel, target, inline_params: "",
    # The IR is printed before lowering, so no feature is relied on yet.
    offline_target=replace(
        Target("ir").portable(), features=frozenset({"f64", "i64", "atomic_i64", "atomic_order", "atomic_seq_cst"})
    ),
    buffer_binding=lambda position: {},
    params_binding=lambda shader: {},
)
