"""IR in, running program out. Internal."""

__shoal_trusted__ = True  # see `dsl/trust.py`
