"""What `examples.chat` and `examples.transcribe` share: a pretrained model's files, weights and tokens."""
