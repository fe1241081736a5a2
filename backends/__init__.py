"""IR in, running program out. Internal."""
