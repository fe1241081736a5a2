"""Sentence search with all-MiniLM-L6-v2, in Python and in a browser. See docs/guides/browser.md."""
