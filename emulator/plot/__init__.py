"""Pictures, with matplotlib. Each function returns its Figure, and most can draw into an `ax`.

This package can be imported without matplotlib. Using one of its functions then says what to
install.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from emulator.core.messages import require

# Each function, and the module that holds it.
_HOMES = {
    "adjustment": "emulator.plot.charts",
    "by_region": "emulator.plot.maps",
    "fan": "emulator.plot.charts",
    "field": "emulator.plot.maps",
    "overview": "emulator.plot.charts",
    "probability": "emulator.plot.risk",
    "sizes": "emulator.plot.charts",
    "table": "emulator.plot.charts",
    "validation": "emulator.plot.panels",
    "warming_pattern": "emulator.plot.charts",
}

if TYPE_CHECKING:  # The same names, for editors and type checkers, which cannot follow the table.
    from emulator.plot.charts import adjustment as adjustment
    from emulator.plot.charts import fan as fan
    from emulator.plot.charts import overview as overview
    from emulator.plot.charts import sizes as sizes
    from emulator.plot.charts import table as table
    from emulator.plot.charts import warming_pattern as warming_pattern
    from emulator.plot.maps import by_region as by_region
    from emulator.plot.maps import field as field
    from emulator.plot.panels import validation as validation
    from emulator.plot.risk import probability as probability
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'emulator.plot' has no attribute {name!r}")
        require("matplotlib", "plot")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        """List only what can be fetched, since `help` and `inspect` fetch all that is listed."""
        return __all__ if find_spec("matplotlib") else []
