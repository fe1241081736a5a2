"""`compare`: running one thing on every device, and saying whether they agree."""
