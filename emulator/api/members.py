"""Which members are meant: their ids, their seed, and the kind of their variability."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, get_args

from emulator.api.options import Members, Variability
from emulator.base.messages import EmulatorError, listing, log
from emulator.domain.request import Request
from emulator.io.flags import option
from emulator.model.header import Header

MOST_MEMBERS = 1_000_000  # in one request
ID_LIMIT = 2**31
SEED_BITS = 63


@dataclass(frozen=True)
class Sampling:
    """The random part of a request, checked."""

    members: list[int]
    seed: int
    variability: str

    def applied_to(self, request: Request, header: Header, own: Iterable[object] = ()) -> Request:
        """Add the members to a request. With labels in `own`, their weather is its own."""
        _check_lengths(header, self.variability, request.years)
        attrs = request.attrs | {"seed": self.seed, "variability": self.variability}
        if header.fit_error and request.driver:
            attrs["uncertainty"] = int(request.uncertainty)
        seed = self.seed
        for label in own:
            seed = own_seed(seed, label)
            attrs["own_seed"] = seed
        return replace(
            request, attrs=attrs, members=self.members, seed=seed, variability=self.variability
        )


def check_sampling(members: Members, seed: int | None, variability: str) -> Sampling:
    """Check the three, and draw a seed if there is none."""
    ids = _member_ids(members)
    known = get_args(Variability)
    if variability not in known:
        raise EmulatorError(f"variability is one of {listing(known)}, not {variability!r}.")
    return Sampling(ids, check_seed(seed), variability)


def check_seed(seed: int | None) -> int:
    """Return the user's seed, or else one that is drawn and reported."""
    if seed is None:
        seed = secrets.randbits(SEED_BITS)
        log.warning(
            f"Drew the seed {seed}. Pass it as {option('seed')} to get these members again."
        )
    if not (is_whole(seed) and 0 <= seed < 2**SEED_BITS):
        raise EmulatorError(f"The seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    return int(seed)


def own_seed(seed: int, label: object) -> int:
    """Derive the seed of one pathway, level or ESM from the user's.

    It depends on the label and not on a position, so adding a pathway changes no other.
    """
    digest = hashlib.sha256(f"{seed}/{label}".encode()).digest()
    return int.from_bytes(digest[:8], "little") >> (64 - SEED_BITS)


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _member_ids(members: Any) -> list[int]:
    if is_whole(members):
        ids: range | list[Any] = range(members)
    elif isinstance(members, range):
        ids = members
    elif isinstance(members, Iterable):
        ids = list(members)
    else:
        ids = []
    if ids[MOST_MEMBERS:]:  # a slice, because `len` fails on a vast range
        raise EmulatorError(f"Ask for at most {MOST_MEMBERS:,} members at a time.")
    if not ids or not all(is_whole(member) and 0 <= member < ID_LIMIT for member in ids):
        raise EmulatorError(
            "members must be a count from 1, or ids from 0 to 2**31 - 1 such as "
            f"range(100, 200), not {members!r:.80}."
        )
    repeated = [member for member, count in Counter(ids).items() if count > 1]
    if repeated:
        raise EmulatorError(f"Member {listing(repeated)} is asked for twice. Give each id once.")
    return [int(member) for member in ids]


def _check_lengths(header: Header, variability: str, years: range) -> None:
    """The phase methods reshuffle a whole training run, so they give that many years."""
    lengths = {len(run.years) for run in header.runs}
    if variability != "multipliers" and lengths != {len(years)}:
        raise EmulatorError(
            f"Variability '{variability}' needs training runs of one length, and gives that "
            f"length. The runs have {listing(sorted(lengths))} years, and {len(years)} "
            f"were asked for. Cut them to match with {option('years')}, or use 'multipliers'."
        )
