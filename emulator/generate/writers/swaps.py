"""Replace old output by new, so that not even a kill loses or mixes the two.

The new files are first written in the workspace, which is thrown away if the writer stops. Once
all are there, they leave it in one step for a folder `NAME.TAG.swap`, with a list of what to move.
Nobody throws that folder away: if its writer dies, the next one finishes the moves.

Claims keep the writers of different ensembles apart. Each writer first makes a workspace whose name
says what it writes, and only then looks for the others'. So of two that start together, at least
one sees the other.
"""

import glob
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from emulator.core.messages import EmulatorError, log, warn
from emulator.io.files import Workspace, cannot_write, shortened, workspace, workspaces

MOVES_FILE = "moves.json"
MEMBERS_FILE = "members.json"
IN_FOLDER = "members"  # the name of the workspaces that lie in the output itself
PARTS = "parts"  # in a claim, in place of an ensemble: several of them are being replaced
DRAFT = "swap"  # its name while it is still in the workspace


@dataclass(frozen=True)
class Swap:
    """A folder that holds `new`, the files yet to move in, and `old`, those moved out."""

    writer: Workspace  # whose folder holds the output

    @property
    def path(self) -> Path:
        return self.writer.folder / f"{self.writer.name}.{self.writer.tag}.swap"

    def finish(self) -> None:
        """Make the moves that are not yet made. All old files go before a new one comes."""
        try:
            moves = json.loads((self.path / MOVES_FILE).read_bytes())
            self._move_out(moves["old"])
            self._move_in(moves["new"])
            self._remove_emptied_folders(moves["old"])
            self.path.rename(self.writer.path / DRAFT)  # to be deleted with the workspace
        except (OSError, ValueError) as error:
            raise EmulatorError(
                f"{self.whereabouts()} The rest could not be moved ({error}). Remove the cause and "
                f"run again, or take what you need and remove {self.path.name}."
            ) from error

    def whereabouts(self) -> str:
        return (
            f"The output in {self.writer.folder} is only partly replaced. The files that it lacks "
            f"are in {self.path / 'new'} and {self.path / 'old'}."
        )

    def _move_out(self, dates: dict[str, int]) -> None:
        """A file with another date is a new one, or was put there since."""
        for name, date in dates.items():
            file = self.writer.folder / name
            aside = self.path / "old" / name
            if _date_of(file) == date and not os.path.lexists(aside):
                _move(file, aside)

    def _move_in(self, names: Sequence[str]) -> None:
        waiting = [name for name in names if (self.path / "new" / name).exists()]
        for name in waiting:
            if os.path.lexists(self.writer.folder / name):
                raise FileExistsError(f"another {name} is in the way")
        for name in waiting:
            _move(self.path / "new" / name, self.writer.folder / name)

    def _remove_emptied_folders(self, names: Iterable[str]) -> None:
        folders = {folder for name in names for folder in Path(name).parents[:-1]}
        for folder in sorted(folders, reverse=True):  # the innermost first
            with suppress(OSError):  # it holds new files, or the user's own
                (self.writer.folder / folder).rmdir()


def waiting_room(own: Workspace) -> Path:
    """Make the folder in which new files wait for `swap_in`."""
    for folder in (DRAFT, f"{DRAFT}/old", f"{DRAFT}/new"):
        (own.path / folder).mkdir()
    return own.path / DRAFT / "new"


def swap_in(own: Workspace, new: Sequence[str], outdated: Sequence[str]) -> None:
    """Move in the files named `new`, in order. Those of the same names go, and the `outdated`.

    The names are relative to the folder that holds the workspace.
    """
    if not own.exists():  # it was taken from us, and with it some of the new files
        raise FileNotFoundError(own.path)
    dates = {name: _date_of(own.folder / name) for name in [*outdated, *new]}
    old = {name: date for name, date in dates.items() if date is not None}
    (own.path / DRAFT / MOVES_FILE).write_text(json.dumps({"old": old, "new": list(new)}))
    swap = Swap(own)
    try:
        (own.path / DRAFT).rename(swap.path)
        swap.finish()
    except KeyboardInterrupt:
        if swap.path.exists():
            swap.finish()  # it takes a moment, and leaves one whole ensemble
        raise


def abandoned(folder: Path, name: str | None = None) -> list[Swap]:
    """Find the swaps in a folder whose writers have died: all, or those of `name`."""
    name = name and shortened(name)
    found = []
    for moves in folder.glob(f"{glob.escape(name or '')}*.swap/{MOVES_FILE}"):
        own_name, _, tag = moves.parent.stem.rpartition(".")
        writer = Workspace(folder, own_name, tag)
        if name in (None, own_name) and not writer.is_in_use():
            found.append(Swap(writer))
    return found


def warn_of_abandoned(folder: Path, name: str | None = None) -> None:
    """Tell a reader, who changes nothing, where the rest of the output is."""
    for swap in abandoned(folder, name):
        warn(f"{swap.whereabouts()} The next run that writes there puts it right.")


def finish_abandoned(folder: Path, name: str) -> None:
    for swap in abandoned(folder, name):
        with cannot_write(folder), workspace(folder, name) as own:
            # Where locks fail, its writer may still live. Under another name, it is out of reach.
            swap.path.rename(Swap(own).path)
            Swap(own).finish()
        log.warning(
            f"An earlier run ended while it replaced the output in {folder}. All its new members "
            "were written, and are now in place."
        )


def _move(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    file.rename(place)


def _date_of(file: Path) -> int | None:
    return file.lstat().st_mtime_ns if os.path.lexists(file) else None


class Claim(NamedTuple):
    """What a writer is about to write."""

    output: Path
    ensemble: str  # a checksum of its recipe, or PARTS
    members: Sequence[int] | Sequence[str]  # or the names of those parts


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
    elif is_rival or claim.ensemble == PARTS:
        raise _rival_in(claim.output)


def check_idle(output: Path) -> None:
    """Refuse an output that a writer is at work on, and tidy up after those that died."""
    for other in [*workspaces(output.parent, output.name), *workspaces(output, IN_FOLDER)]:
        if other.is_in_use():
            raise _rival_in(output)
        other.remove()


def _rival_in(output: Path) -> EmulatorError:
    return EmulatorError(
        f"Another writer is putting a different ensemble into {output}. "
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
