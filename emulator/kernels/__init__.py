"""Compiled code, and all that touches numba's internals. No statistics."""
