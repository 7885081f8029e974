"""Make output again from the record that it holds."""

from collections.abc import Iterable
from functools import partial
from os import PathLike
from typing import Any

from emulator.api.combined import Combined
from emulator.api.emulator import Emulator
from emulator.api.weather import store_of
from emulator.core.messages import EmulatorError
from emulator.days.requests import restore_stage
from emulator.generate import remake as remaking
from emulator.generate.call import Members
from emulator.generate.writers.target import Running
from emulator.generate.writing import Written
from emulator.io.files import user_path
from emulator.model.store import Store


def remake(
    output: str | PathLike[str],
    emulators: Emulator | Combined | Iterable[Emulator],
    path: str | PathLike[str],
    *,
    members: Members | None = None,
    weather: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    scheduler: str | None = None,
    threads: int | None = None,
) -> list[Written]:
    """Write what `write` once wrote to `output` again, bit for bit, to `path`.

    output: a member's file, a folder, a Zarr store or a file of means. No driver, mask or list
        of places is needed, as its record holds them.
    emulators: the one that made it. If it came from several, a list or the result of `combine`.
    members: these in place of the output's own, as a count or ids.
    weather: the one that made its days, if it has days.

    The other arguments and the result are those of `Emulator.write`.
    """
    return remaking.remake(
        user_path(output),
        _stores_of(emulators),
        user_path(path),
        members,
        Running(overwrite, resume, scheduler, threads),
        partial(restore_stage, None if weather is None else store_of(weather)),
        other_inputs=[weather],
    )


def _stores_of(emulators: Emulator | Combined | Iterable[Emulator]) -> list[Store]:
    if isinstance(emulators, Combined):
        return list(emulators._stores.values())
    given = list(emulators) if isinstance(emulators, Iterable) else [emulators]
    if not all(isinstance(emu, Emulator) for emu in given):
        raise EmulatorError("remake takes an Emulator, or a list of them. Use emulator.load.")
    return [emu._store for emu in given]
