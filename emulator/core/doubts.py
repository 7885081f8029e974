"""Input that would give a wrong number, unless it is meant.

Where such input has one right reading it is mended, and otherwise refused. If it can be meant, the
refusal names a key, which the user may pass in `accept=`. The model or output records its use.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from emulator.core.messages import EmulatorError, listing

CROP_LIMITS = "crop-limits"

# Each key of `accept=`, and what the user vouches for with it.
DOUBTS = {
    CROP_LIMITS: "days may stop at the crop model's limits, and rain beyond them fall a day later",
    "large-bias": "the observations really are that far from the ESM",
    "observed-warming": "the ESM is meant to have warmed as the real world did in between",
    "outside-domain": "the emulator's cells are meant to stand for ground outside its domain",
    "other-scale": "its values are on the model's own scale as they stand",
    "partial-steps": "only that part of each step is meant to be emulated",
    "odd-values": "these values are real, and are what their name and units say",
    "regional-mean": "a region's mean temperature is meant to stand for the globe's",
    "shared-mean": "that global mean is right for every run that it was given to",
    "unlike-runs": "runs whose climates differ are meant to be trained together",
}

Accept = str | Iterable[str] | None  # as the user gives it


@dataclass(frozen=True)
class Accepted:
    """The doubts that the user has accepted in one call, and those of them that arose."""

    keys: frozenset[str] = frozenset()
    used: set[str] = field(default_factory=set, compare=False)

    @classmethod
    def from_keyword(cls, accept: Accept) -> Self:
        keys = frozenset([accept] if isinstance(accept, str) else accept or ())
        if unknown := keys - DOUBTS.keys():
            raise EmulatorError(
                f"--accept (accept=) takes {listing(DOUBTS, len(DOUBTS))}, "
                f"not {listing(sorted(map(repr, unknown)))}."
            )
        return cls(keys)

    def refuse_unless(self, key: str, message: str) -> None:
        """Refuse unless `key` is accepted. `message` names the file, the cause and the remedy."""
        if key not in self.keys:
            raise EmulatorError(
                f'{message} If {DOUBTS[key]}, pass --accept {key} (accept=["{key}"]).'
            )
        self.used.add(key)
