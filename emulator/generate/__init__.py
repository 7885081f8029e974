"""One request, a source that fills any block of it, and the ways to take the result."""
