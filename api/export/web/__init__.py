"""The ES modules that go unchanged into every export."""
