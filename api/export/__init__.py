"""`Recording.export`: a recording as a browser module. The module's own source is in `web/`."""
