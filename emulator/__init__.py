"""Learn from a few climate-model runs; generate thousands of new fields for any warming pathway."""

from importlib import import_module
from typing import TYPE_CHECKING

from emulator.core.messages import EmulatorError as EmulatorError
from emulator.core.messages import EmulatorWarning as EmulatorWarning
from emulator.core.version import __version__ as __version__

# Each public name, and the module that holds it. It is imported on first use, because xarray and
# numba take seconds, and `emulator --help` needs neither.
_HOMES = {
    "Emulator": "emulator.api.emulator",
    "Weather": "emulator.api.weather",
    "cmip6": "emulator.io.catalogue",
    "cmip6_models": "emulator.io.catalogue",
    "combine": "emulator.api.combined",
    "cross_validate": "emulator.validation",
    "load": "emulator.api.emulator",
    "load_weather": "emulator.api.weather",
    "open": "emulator.api.emulator",
    "remake": "emulator.api.remake",
    "train": "emulator.api.emulator",
    "train_weather": "emulator.api.weather",
    "validate": "emulator.validation",
}
_PACKAGES = ("interp", "plot", "validation")

if TYPE_CHECKING:  # The same names, for editors and type checkers, which cannot follow the table.
    from emulator import interp as interp
    from emulator import plot as plot
    from emulator import validation as validation
    from emulator.api.combined import combine as combine
    from emulator.api.emulator import Emulator as Emulator
    from emulator.api.emulator import load as load
    from emulator.api.emulator import open as open
    from emulator.api.emulator import train as train
    from emulator.api.remake import remake as remake
    from emulator.api.weather import Weather as Weather
    from emulator.api.weather import load_weather as load_weather
    from emulator.api.weather import train_weather as train_weather
    from emulator.io.catalogue import cmip6 as cmip6
    from emulator.io.catalogue import cmip6_models as cmip6_models
    from emulator.validation import cross_validate as cross_validate
    from emulator.validation import validate as validate
else:
    __all__ = ["EmulatorError", "EmulatorWarning", *_PACKAGES, *_HOMES]
    __all__.remove("open")  # A star import must not hide the built-in.

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return import_module(f"emulator.{name}")
        if name in _HOMES:
            return getattr(import_module(_HOMES[name]), name)
        raise AttributeError(f"module 'emulator' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "open", "__version__"]
