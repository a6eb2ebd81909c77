"""Reference derivatives from differences of plain calls, by which a backend is judged."""
