"""Keep the writers of different ensembles out of one folder or store.

Each writer first makes a workspace whose name says what it writes, and only then looks for the
others'. So of two that start together, at least one sees the other.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from emulator.base.messages import EmulatorError
from emulator.io.atomic import cannot_write
from emulator.io.workspaces import Workspace, workspace, workspaces
from emulator.io.writers.swaps import finish_abandoned

MEMBERS_FILE = "members.json"


class Claim(NamedTuple):
    """What a writer is about to write."""

    output: Path
    ensemble: str  # a checksum of its recipe
    members: Sequence[int]


@contextmanager
def claimed(claim: Claim, folder: Path, name: str) -> Iterator[Workspace]:
    """Hold a workspace for `name` in `folder`, while no other ensemble can go to the output."""
    with cannot_write(claim.output), workspace(folder, name, claim.ensemble) as own:
        try:
            (own.path / MEMBERS_FILE).write_text(json.dumps(list(claim.members)))
            for other in workspaces(folder, name):
                if other != own:
                    _make_way(claim, other)
            finish_abandoned(folder, name)
            yield own
        except (EmulatorError, OSError):
            _check_held(claim, own)  # if the workspace was taken from us, say that instead
            raise
        _check_held(claim, own)


def _make_way(claim: Claim, other: Workspace) -> None:
    """Refuse a living rival, and tidy up after a dead writer."""
    is_rival = not other.tag.startswith(claim.ensemble)
    if not (is_rival or _shares_members(claim, other)):
        return  # another task of a job array, which may live on a node whose locks we cannot see
    if not other.is_in_use():
        other.remove()
    elif is_rival:
        raise EmulatorError(
            f"Another writer is putting a different ensemble into {claim.output}. "
            "Wait for it, stop it, or write elsewhere."
        )


def _shares_members(claim: Claim, other: Workspace) -> bool:
    try:
        theirs = json.loads((other.path / MEMBERS_FILE).read_bytes())
    except (OSError, ValueError):
        return False  # it is only just starting
    return not set(theirs).isdisjoint(claim.members)


def _check_held(claim: Claim, own: Workspace) -> None:
    if not own.exists():
        raise EmulatorError(
            f"{claim.output} was removed, or taken over by another writer, while it was being "
            "written. Run one writer at a time, or give each its own output."
        )
