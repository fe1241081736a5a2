"""Subgroup operations by Khronos's extensions, for GPUs that have no PTX."""

from shoal.backends.clike.forms import UNARY, Table, call
from shoal.backends.opencl.spellings import INLINE

EXTENSIONS = frozenset({"cl_khr_subgroup_shuffle", "cl_khr_subgroup_ballot"})
BARRIER = "sub_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
_TYPES = ("int", "uint", "float")
_SOURCES = {"shuffle_up": "-", "shuffle_down": "+"}  # which have an extension of their own, and need none

TABLE: Table = {
    "hardware_lane": call("(int)get_sub_group_local_id()", UNARY),
    "hardware_width": call("(int)get_max_sub_group_size()", UNARY),
    "shuffle": call("sub_group_shuffle({}, {})"),
    "shuffle_xor": call("sub_group_shuffle_xor({}, {})"),
    **{name: call(f"shoal_{name}_$T({{}}, {{}})") for name in _SOURCES},
    **{name: call(f"shoal_{name}({{}})") for name in ("ballot", "ballot_equal")},
    "subgroup_sum": call("sub_group_reduce_add({})"),
    "subgroup_inclusive_sum": call("sub_group_scan_inclusive_add({})"),
}

HELPERS = {
    **{
        f"shoal_{name}_{of}": f"""{INLINE} {of} shoal_{name}_{of}({of} x, uint delta) {{
    return sub_group_shuffle(x, (get_sub_group_local_id() {sign} delta) & (get_max_sub_group_size() - 1u));
}}"""
        for name, sign in _SOURCES.items()
        for of in _TYPES
    },
    # The word of the ballot that has the caller's bit.
    "shoal_ballot": f"""{INLINE} uint shoal_ballot(uint vote) {{
    uint4 words = sub_group_ballot(vote != 0u);
    uint lane = get_sub_group_local_id();
    return lane < 32u ? words.x : lane < 64u ? words.y : lane < 96u ? words.z : words.w;
}}""",
    "shoal_ballot_equal": (
        f"{INLINE} uint shoal_ballot_equal(uint vote) {{ return shoal_ballot(vote) ^ (vote ? 0u : ~0u); }}"
    ),
}
