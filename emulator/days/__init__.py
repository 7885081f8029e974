"""Daily weather: a real record, fitted to each member's months."""
