"""Speech to text by Whisper, with the front end and every layer in Shoal: `python -m examples.transcribe`."""
