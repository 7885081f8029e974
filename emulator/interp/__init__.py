"""Tables and the one interpolator that reads them in both directions: arrays in, arrays out."""

from emulator.interp.linear import interpolate

__all__ = ["interpolate"]
