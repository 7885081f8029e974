"""Learn from a few climate-model runs; generate thousands of new fields for any warming pathway."""

from emulator.messages import EmulatorError, EmulatorWarning

__version__ = "0.1.0"
__all__ = ["EmulatorError", "EmulatorWarning"]
