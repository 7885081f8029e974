"""The files that we save and open again. A released format never changes."""
