"""The kernel language: types, front end, IR and analyses. Internal; it knows no driver."""

__shoal_trusted__ = True  # see `dsl/trust.py`
