"""The one way into an emulator, for what no public name shows: its header and stored arrays."""

from dataclasses import replace

import emulator
from emulator.model.store import InMemory


def store_of(emu):
    return emu._store


def header_of(emu):
    return store_of(emu).header


def arrays_of(emu):
    """Return {name: (variable, month, cell, ...)} of an emulator that is in memory."""
    return store_of(emu).arrays


def altered(emu, arrays=None, **facts):
    """Return an emulator that training cannot make: with other arrays, or facts in its header."""
    header = replace(header_of(emu), **facts)
    arrays = arrays_of(emu) | (arrays or {})
    kept = {name: array for name, array in arrays.items() if name in header.format.arrays}
    return emulator.Emulator(InMemory(header, kept))
