"""The names that policies and their fields had in release 2ecb020, which sweeps on the command line still accept."""

from __future__ import annotations

from collections.abc import Iterable

POLICIES = {
    "matmul_cores": "matmul_mma",
    "matmul_direct": "matmul_skinny",
    "matmul_serial": "matmul_cpu",
    "tally": "histogram",
}

# As `former:present`. After a dot comes the place in a tuple.
_SCAN = (
    "run:vector_width loads:accesses polls:max_polls stride:status_bytes staged:staging_bytes spans:max_spans "
    "shortest_span:min_span"
)
_TILED = "rows:tile_m columns:tile_n depth:tile_k band:band_height"
_FIELDS = {
    "attention": "threads:prefill.0 items:prefill.1 depth:prefill.2 lone_threads:decode.0 lone_items:decode.1 "
    "lone_depth:decode.2 few:max_decode_queries piece:max_unsplit_keys groups:wanted_groups",
    "column_scan": "rows:loads piece:chunk enough:min_columns longest:max_unsplit",
    "kernels": "most_statements:max_statements most_accesses:max_accesses",
    "linear": "depth:loads narrowest:min_k_threads busy:wanted_threads few:max_inputs",
    "matmul_cpu": "rows:cache_block.0 columns:cache_block.1 depth:cache_block.2 held:register_block",
    "matmul_skinny": "teams:k_threads deep_lines:k_major_lines flat_bytes:mn_major_bytes flat_run:mn_major_k_step "
    "thin:max_thin turns:min_steps longest_piece:max_k_per_split",
    "normalize": "widest:max_row_threads held:max_in_registers depth:loads columns:min_strided_rows",
    "reduce": "run:vector_width batches:max_batches alone:max_unsplit one_pass:one_pass_threads "
    "thread_line:max_thread_row subgroup_line:max_subgroup_row column_items:solo_items column_piece:solo_chunk",
    "segmented_reduce": "rows:loads short:max_lane_segment share:subgroup_elements",
    **dict.fromkeys(("scan", "keyed_scan", "reduce_by_key", "select"), _SCAN),
    **dict.fromkeys(("matmul", "matmul_mma"), _TILED),
}


def present_fields(policy: str, record: object, fields: Iterable[tuple[str, object]]) -> dict[str, object]:
    """The fields under their present names. One that is now an item of a tuple changes that item of `record`'s."""
    renamed = dict(pair.split(":") for pair in _FIELDS.get(policy, "").split())
    changes: dict[str, object] = {}
    for name, value in fields:
        name, _, place = renamed.get(name, name).partition(".")
        if place:
            items = changes.get(name, getattr(record, name))
            assert isinstance(items, tuple)
            value = (*items[: int(place)], value, *items[int(place) + 1 :])
        changes[name] = value
    return changes
