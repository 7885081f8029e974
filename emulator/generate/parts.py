"""One call may ask for several ensembles, such as one for each pathway. Each is a *part*.

A part's request is an ordinary one, so it is generated, written and made again like any other.
"""

from typing import NamedTuple

from emulator.generate.request import Request
from emulator.model.store import Store

Labels = dict[str, str | float]


class Part(NamedTuple):
    """One ensemble: a model, what is asked of it, and what tells it from the other parts."""

    labels: Labels  # such as {"esm": "CESM2", "warming": 1.5}; empty for a call with one part
    store: Store
    request: Request
