"""IR-to-IR passes that leave only what a target can spell."""
