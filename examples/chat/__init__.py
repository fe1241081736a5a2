"""A chat with a Llama, Mistral or Qwen2 model, with every layer in Shoal: `python -m examples.chat`."""
