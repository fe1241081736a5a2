"""A chat with a small language model, with every layer in Shoal: `python -m examples.chat`."""
