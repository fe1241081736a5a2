"""Where the modules and names of release 2ecb020 are now, and the import finder that lets its pickles load.

Paths are under `shoal`. Keys are as the release had them and never change; update a value when its target moves again.
A class whose instances pickle their `__dict__`, as lazy views do, also needs `__setstate__` if an attribute is renamed.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Functions and classes that were renamed, or that left the rest of their module: "module.name" to "module.name".
MOVED_NAMES: dict[str, str] = {
    "dask.tasks.Job": "dask.tasks.ChunkJob",
    "runtime.pickling.restore_elementwise": "runtime.serialization.callables.restore_elementwise",
    "runtime.pickling.restore_kernel": "runtime.serialization.callables.restore_kernel",
    "runtime.tuning._Form": "runtime.jit.autotuner._TunedLaunches",
}

# Whole modules. No pickle names one of the backends'.
MOVED_MODULES = {
    "checking.comparison": "checking.api",
    "checking.differences": "checking.mismatches",
    "checking.members": "dsl.front.reachability",
    "checking.reach": "checking.reachable_arrays",
    "checking.runs": "checking.isolated_run",
    "checking.snapshots": "checking.array_snapshots",
    "cli.arguments": "cli.sample_arguments",
    "cli.caching": "cli.cache_command",
    "cli.comparing": "cli.compare_command",
    "cli.compiling": "cli.compile_command",
    "cli.interfaces": "cli.shader_interface",
    "cli.listing": "cli.devices_command",
    "cli.loading": "cli.user_file",
    "cli.results": "cli.command_result",
    "dask.grids": "dask.chunk_grid",
    "dsl.front.counting": "dsl.front.ranges",
    "dsl.front.flow": "dsl.front.control_flow",
    "dsl.front.merging": "dsl.front.joins",
    "dsl.front.places": "dsl.front.lvalues",
    "dsl.front.sizes": "dsl.front.size_limits",
    "dsl.front.text": "dsl.front.from_text",
    "dsl.front.trace": "dsl.front.guards",
    "dsl.garbage": "dsl.gc_pause",
    "dsl.ir.facts": "dsl.ir.value_ranges",
    "dsl.ir.references": "dsl.ir.numpy_semantics",
    "runtime.arrays": "runtime.array.arrays",
    "runtime.assignment": "stdlib.core.assignment",
    "runtime.blobs": "runtime.device.disk_cache",
    "runtime.creation": "stdlib.core.creation",
    "runtime.devices": "runtime.device.api",
    "runtime.discovery": "runtime.device.discovery",
    "runtime.display": "runtime.array.printing",
    "runtime.elements": "runtime.array.dtypes",
    "runtime.engine": "runtime.device.context",
    "runtime.export": "export",
    "runtime.export.bundle": "export.bundle",
    "runtime.export.contents": "export.buffer_usage",
    "runtime.export.coverage": "export.write_coverage",
    "runtime.export.folders": "export.output_folder",
    "runtime.export.messages": "export.messages",
    "runtime.export.ports": "export.ports",
    "runtime.export.shaders": "export.shaders",
    "runtime.export.steps": "export.steps",
    "runtime.export.web": "export.web",
    "runtime.families": "runtime.jit.specializations",
    "runtime.functions": "stdlib.numpy.manipulation",
    "runtime.grids": "runtime.jit.grids",
    "runtime.guards": "runtime.jit.guard_codegen",
    "runtime.inbox": "runtime.device.error_buffer",
    "runtime.inference": "runtime.jit.result_types",
    "runtime.interop": "runtime.array.interop",
    "runtime.interop.arguments": "runtime.jit.foreign_arguments",
    "runtime.interop.columns": "runtime.array.interop.dataframe_columns",
    "runtime.interop.exports": "runtime.array.interop.dlpack_export",
    "runtime.interop.foreign": "runtime.array.interop.foreign_arrays",
    "runtime.interop.imports": "runtime.array.interop.dlpack_import",
    "runtime.interop.regions": "runtime.array.interop.external_memory",
    "runtime.interop.tensors": "runtime.array.interop.dlpack",
    "runtime.kernels": "runtime.jit.kernels",
    "runtime.layout": "runtime.array.layout",
    "runtime.maps": "stdlib.core.broadcast_map",
    "runtime.observers": "runtime.device.hooks",
    "runtime.operators": "stdlib.algorithms.elementwise.array_operators",
    "runtime.parcels": "runtime.serialization.pickler",
    "runtime.picking": "stdlib.algorithms.indexing.advanced_indexing",
    "runtime.pickling": "runtime.serialization.formats",
    "runtime.plans": "runtime.jit.launcher",
    "runtime.pool": "runtime.device.memory_pool",
    "runtime.profiling": "runtime.device.profiling",
    "runtime.protocols": "runtime.array.numpy_protocols",
    "runtime.recording": "runtime.graph.recording",
    "runtime.shipping": "runtime.serialization.function_source",
    "runtime.signatures": "runtime.jit.argument_binding",
    "runtime.sources": "runtime.jit.generated_source",
    "runtime.staging": "runtime.jit.host_arrays",
    "runtime.transfers": "runtime.array.transfers",
    "runtime.trials": "runtime.jit.autotune_timing",
    "runtime.tuning": "runtime.jit.autotuner",
    "runtime.ufuncs": "stdlib.algorithms.elementwise.ufuncs",
    "stdlib.base": "stdlib.core",
    "stdlib.base.algebra": "stdlib.core.operator_traits",
    "stdlib.base.arguments": "stdlib.core.arguments",
    "stdlib.base.captures": "stdlib.core.captured_arrays",
    "stdlib.base.elements": "stdlib.core.element_ops",
    "stdlib.base.functions": "stdlib.core.callable_checks",
    "stdlib.base.moving": "stdlib.algorithms.transform.kernels",
    "stdlib.base.operands": "stdlib.core.operands",
    "stdlib.base.packing": "stdlib.core.packing",
    "stdlib.base.policies": "stdlib.core.policies",
    "stdlib.base.shapes": "stdlib.core.shapes",
    "stdlib.base.shortcuts": "stdlib.core.call_cache",
    "stdlib.base.sinks": "stdlib.core.outputs",
    "stdlib.base.spans": "stdlib.collectives.span_reduce",
    "stdlib.base.teams": "stdlib.collectives.reduce_scan",
    "stdlib.base.tiles": "stdlib.collectives.tile_load",
    "stdlib.base.views": "stdlib.core.views",
    "stdlib.counting": "stdlib.algorithms.histogram",
    "stdlib.counting.estimators": "stdlib.algorithms.histogram.estimators",
    "stdlib.counting.fitting": "stdlib.algorithms.histogram.dispatch",
    "stdlib.counting.functions": "stdlib.algorithms.histogram.api",
    "stdlib.counting.rules": "stdlib.algorithms.histogram.binning",
    "stdlib.counting.tally": "stdlib.algorithms.histogram.kernels",
    "stdlib.linear": "stdlib.algorithms.matmul",
    "stdlib.linear.cooperative": "stdlib.collectives.mma.cooperative_matrix",
    "stdlib.linear.direct": "stdlib.algorithms.matmul.skinny",
    "stdlib.linear.forms": "stdlib.collectives.mma.layouts",
    "stdlib.linear.fragments": "stdlib.collectives.mma.ptx_mma",
    "stdlib.linear.functions": "stdlib.algorithms.matmul.api",
    "stdlib.linear.panels": "stdlib.collectives.mma.tile_loads",
    "stdlib.linear.plans": "stdlib.algorithms.matmul.dispatch",
    "stdlib.linear.results": "stdlib.algorithms.matmul.epilogue",
    "stdlib.linear.rules": "stdlib.collectives.matrix_tiles.checks",
    "stdlib.linear.serial": "stdlib.algorithms.matmul.cpu",
    "stdlib.linear.shapes": "stdlib.algorithms.matmul.shapes",
    "stdlib.linear.threads": "stdlib.collectives.mma.simt",
    "stdlib.linear.tiled": "stdlib.algorithms.matmul.tiled",
    "stdlib.linear.totals": "stdlib.collectives.mma.accumulators",
    "stdlib.linear.tuning": "stdlib.algorithms.matmul.policies",
    "stdlib.mapping": "stdlib.algorithms.transform.api",
    "stdlib.moving": "stdlib.algorithms.indexing",
    "stdlib.moving.arranging": "stdlib.algorithms.indexing.gather_api",
    "stdlib.moving.choosing": "stdlib.algorithms.indexing.where_api",
    "stdlib.moving.copies": "stdlib.algorithms.transform.copies",
    "stdlib.moving.picking": "stdlib.algorithms.indexing.axis_views",
    "stdlib.moving.repeating": "stdlib.algorithms.indexing.repeat_api",
    "stdlib.moving.scattering": "stdlib.algorithms.indexing.scatter_api",
    "stdlib.moving.shuffling": "stdlib.algorithms.indexing.random_permutation",
    "stdlib.nn.attending": "stdlib.nn.attention_api",
    "stdlib.nn.attention_plans": "stdlib.nn.attention_dispatch",
    "stdlib.nn.codes": "stdlib.nn.quantized_layout",
    "stdlib.nn.lines": "stdlib.nn.norm_kernels",
    "stdlib.nn.normalizing": "stdlib.nn.norm_api",
    "stdlib.nn.online_softmax": "stdlib.nn.attention_kernels",
    "stdlib.nn.products": "stdlib.nn.gemv_kernels",
    "stdlib.nn.projecting": "stdlib.nn.linear_api",
    "stdlib.nn.quantizing": "stdlib.nn.quantization",
    "stdlib.nn.teamwork": "stdlib.collectives.all_reduce",
    "stdlib.numpy_dispatch": "stdlib.numpy.dispatch",
    "stdlib.numpy_recipes": "stdlib.numpy.mathematics",
    "stdlib.operators": "stdlib.core.named_operators",
    "stdlib.reducing": "stdlib.algorithms.reduce",
    "stdlib.reducing.engine": "stdlib.algorithms.reduce.dispatch",
    "stdlib.reducing.functions": "stdlib.algorithms.reduce.api",
    "stdlib.reducing.like_numpy": "stdlib.algorithms.reduce.numpy_api",
    "stdlib.reducing.passes": "stdlib.algorithms.reduce.kernels",
    "stdlib.reducing.segments": "stdlib.algorithms.reduce.segmented",
    "stdlib.reducing.spread": "stdlib.algorithms.reduce.variance",
    "stdlib.scanning": "stdlib.algorithms.scan",
    "stdlib.scanning.columns": "stdlib.algorithms.scan.strided_axis",
    "stdlib.scanning.engine": "stdlib.algorithms.scan.dispatch",
    "stdlib.scanning.functions": "stdlib.algorithms.scan.api",
    "stdlib.scanning.jobs": "stdlib.algorithms.scan.problems",
    "stdlib.scanning.look_back": "stdlib.algorithms.scan.look_back",
    "stdlib.scanning.marks": "stdlib.algorithms.scan.flags",
    "stdlib.scanning.passes": "stdlib.algorithms.scan.kernels",
    "stdlib.scanning.rows": "stdlib.algorithms.scan.span_scan",
    "stdlib.scanning.run_jobs": "stdlib.algorithms.scan.by_key_problems",
    "stdlib.scanning.runs": "stdlib.algorithms.scan.by_key",
    "stdlib.scanning.selections": "stdlib.algorithms.scan.select",
    "stdlib.sorting": "stdlib.algorithms.sort",
    "stdlib.sorting.arranging": "stdlib.algorithms.sort.dispatch",
    "stdlib.sorting.best": "stdlib.algorithms.search.top_k_api",
    "stdlib.sorting.checks": "stdlib.algorithms.sort_common.checks",
    "stdlib.sorting.columns": "stdlib.algorithms.sort_common.columns",
    "stdlib.sorting.digit_look_back": "stdlib.algorithms.radix_sort.onesweep_look_back",
    "stdlib.sorting.digits": "stdlib.collectives.radix_digits",
    "stdlib.sorting.distinct": "stdlib.algorithms.search.unique_api",
    "stdlib.sorting.merge_path": "stdlib.collectives.merge_path",
    "stdlib.sorting.merge_sort": "stdlib.algorithms.merge.merge_sort",
    "stdlib.sorting.merges": "stdlib.algorithms.merge.api",
    "stdlib.sorting.onesweep": "stdlib.algorithms.radix_sort.onesweep",
    "stdlib.sorting.order": "stdlib.core.ordering",
    "stdlib.sorting.radix": "stdlib.algorithms.radix_sort.dispatch",
    "stdlib.sorting.radix_portable": "stdlib.algorithms.radix_sort.upsweep_downsweep",
    "stdlib.sorting.radix_select": "stdlib.algorithms.search.radix_select",
    "stdlib.sorting.radix_serial": "stdlib.algorithms.radix_sort.cpu",
    "stdlib.sorting.searches": "stdlib.algorithms.search.binary_search",
    "stdlib.sorting.segments": "stdlib.collectives.merge_segments",
    "stdlib.sorting.sets": "stdlib.algorithms.merge.set_operations",
    "stdlib.sorting.sorts": "stdlib.algorithms.sort.api",
    "stdlib.sorting.sweep_tiles": "stdlib.algorithms.radix_sort.onesweep_tiles",
    "stdlib.sorting.tile_merge": "stdlib.algorithms.merge.kernels",
    "stdlib.sorting.tile_sort": "stdlib.collectives.group_merge_sort",
    "stdlib.sorting.tuning": "stdlib.algorithms.sort_common.policies",
}


def _forward(module: ModuleType) -> None:
    """Gives the module a `__getattr__` that looks up the release's names in the tables."""
    old, own_lookup = module.__name__.removeprefix("shoal."), vars(module).get("__getattr__")

    def lookup(name: str) -> Any:
        home, _, new_name = MOVED_NAMES.get(f"{old}.{name}", f"{MOVED_MODULES.get(old, '')}.{name}").rpartition(".")
        if home and not name.startswith("__"):
            return getattr(importlib.import_module(f"shoal.{home}"), new_name)
        if own_lookup:
            return own_lookup(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = lookup


class _ForwardingLoader(SourceFileLoader):
    """Runs a module that is still in its place. One that has moved has no source, and is left empty."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        _forward(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "shoal":
            return None
        if old in MOVED_MODULES:
            return ModuleSpec(name, _ForwardingLoader(name, ""), is_package=True)
        if any(moved.rpartition(".")[0] == old for moved in MOVED_NAMES) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _ForwardingLoader(name, str(spec.origin))
            return spec
        return None


sys.meta_path.insert(0, _Finder())
