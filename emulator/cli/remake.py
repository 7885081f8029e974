"""The command that makes output again from its own record."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import emulator
from emulator.base.messages import log
from emulator.cli import base
from emulator.cli.generate import report, running_options


@click.command(cls=base.Command)
@click.argument("original", type=base.PATH, metavar="OUTPUT")
@click.argument("models", type=base.PATH, nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "-o", "--output", type=base.PATH, required=True, metavar="AGAIN", help="Where to write it."
)
@click.option(
    "--members",
    type=base.MEMBERS,
    help="A count from member 0, or ids: 7-7 is member 7. Default: those of OUTPUT.",
)
@click.option("--weather", type=base.PATH, help="The weather that made its days.")
@running_options
def remake(original: Path, models: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Make OUTPUT of `emulator generate` again, bit for bit, from its record and its MODEL.

    OUTPUT is a member's file, a folder, a Zarr store or a file of means.

    \b
    Examples:
      emulator remake out/member_0007.nc model.h5 -o again.nc
      emulator remake out model.h5 --members 1000-1999 -o more
    """
    count = options["members"]
    if isinstance(count, int) and count:
        log.warning(
            f"--members {count} is a count, from member 0. For member {count} alone, give "
            f"--members {count}-{count}."
        )
    with ExitStack() as open_files:
        emulators = [open_files.enter_context(emulator.open(model)) for model in models]
        report(emulator.remake(original, emulators, output, **options))
