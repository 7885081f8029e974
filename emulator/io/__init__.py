"""Readers and writers. Nothing here is public."""
