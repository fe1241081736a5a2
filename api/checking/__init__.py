"""`compare`: differential testing of one call on every device.

- `api`: which devices run, and the verdict on each.
- `reachable_arrays`: finding the call's arrays, passed or captured, and putting copies in their places.
- `array_snapshots`: those copies, which overlap as the originals do.
- `isolated_run`: one run on them.
- `mismatches`: comparing two results.
- `report`: the table.
"""
