"""Several emulators as one object."""

from collections.abc import Mapping

from emulator.api.emulator import Emulator
from emulator.api.generating import Generating
from emulator.core.messages import EmulatorError, choice, listing
from emulator.generate.call import Call
from emulator.generate.combined import plan_combined
from emulator.generate.planning import ContentPlanner
from emulator.generate.request import Part
from emulator.model.store import Store


def combine(emulators: Mapping[str, Emulator]) -> "Combined":
    """Join emulators of several ESMs, given by name. Their results gain a dimension `esm`.

    A driver is aligned to each model, and each gets its own variability.
    """
    is_named = isinstance(emulators, Mapping) and all(
        name and isinstance(name, str) and isinstance(emulator, Emulator)
        for name, emulator in emulators.items()
    )
    if not (is_named and emulators):
        raise EmulatorError(
            'combine takes emulators by name, such as {"CESM2": emulator.load("cesm2.h5"), ...}.'
        )
    stores = {name: emulator._store for name, emulator in emulators.items()}
    annual = [name for name, store in stores.items() if store.header.months == 1]
    if 0 < len(annual) < len(stores):
        raise EmulatorError(
            f"Annual and monthly models cannot share a time axis, and only {listing(annual)} is "
            f"annual. Train the others with {choice('frequency', 'annual')}."
        )
    return Combined(stores)


class Combined(Generating):
    """Emulators of several ESMs, from `combine`."""

    def __init__(self, stores: dict[str, Store]) -> None:
        self._stores = stores

    def __repr__(self) -> str:
        return f"<Combined emulators of {listing(self._stores, 40)}>"

    def _plan(self, call: Call, plan_content: ContentPlanner) -> list[Part]:
        return plan_combined(self._stores, call, plan_content)
