"""One arithmetic on every backend: the passes that turn the language's operations into those that emitters spell."""
