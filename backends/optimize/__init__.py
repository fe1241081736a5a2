"""IR-to-IR passes that make a kernel faster and leave its meaning alone."""
