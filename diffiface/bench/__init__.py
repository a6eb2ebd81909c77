"""Time derivatives on several backends, and compare two runs."""
