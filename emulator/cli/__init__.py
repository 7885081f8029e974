"""The command line. Modules here import the rest of the package only once a command runs."""

import sys
from typing import Any

import click

from emulator.cli.adjust import adjust
from emulator.cli.base import prepare_process
from emulator.cli.cmip6 import cmip6
from emulator.cli.demo import demo
from emulator.cli.generate import generate, remake
from emulator.cli.info import info
from emulator.cli.reduce import reduce
from emulator.cli.sweep import sweep
from emulator.cli.train import preindustrial, train
from emulator.cli.validate import cross_validate, validate
from emulator.cli.weather import weather
from emulator.core.version import __version__

CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


class _Program(click.Group):
    def __call__(self, *args: Any, **options: Any) -> Any:
        """A launcher calls the program with no arguments. Other callers keep their process."""
        if not args and options.keys() <= {"prog_name"}:
            prepare_process(sys.argv[1:])
        return super().__call__(*args, **options)


@click.group(
    cls=_Program,
    commands=[
        train,
        cmip6,
        adjust,
        weather,
        reduce,
        preindustrial,
        info,
        generate,
        remake,
        validate,
        cross_validate,
        sweep,
        demo,
    ],
    context_settings=CONTEXT,
)
@click.version_option(__version__, prog_name="climate-field-emulator")
def main() -> None:
    """Learn from a few climate-model runs, and generate new fields for any warming pathway.

    \b
    Example:
      emulator train runs/*.nc -o model.h5
      emulator generate model.h5 --driver pathway.csv --baseline 1850-1900 --members 100 -o out
    """


def reduce_main() -> None:
    """Run `emulator reduce` under its own name."""
    reduce.main(**CONTEXT)  # type: ignore[call-overload]
