"""The command that lists what Pangeo's archive of CMIP6 holds."""

import textwrap

import click

import emulator
from emulator.cli import base
from emulator.cli.flags import catalogue_option
from emulator.core.messages import EmulatorError, listing


@click.command(cls=base.Command)
@click.argument("name", required=False)
@base.variables_option
@catalogue_option
def cmip6(name: str | None, variables: list[str] | None, catalogue: str | None) -> None:
    """List the CMIP6 models that have monthly tas and pr, or the runs of the model NAME.

    \b
    Example:
      emulator cmip6 MPI-ESM1-2-LR
      emulator train cmip6:MPI-ESM1-2-LR -o model.h5
    """
    from emulator.io.catalogue import VARIABLES, runs_of

    names = variables or VARIABLES
    if name is None:
        models = emulator.cmip6_models(names, catalogue)
        if models.empty:
            raise EmulatorError(f"No model has monthly {listing(names)}. Use CMIP6's own names.")
        click.echo(f"Members with monthly {listing(names)}, and the one that is taken by default:")
        click.echo(models.to_string(index=False))
        return
    runs = runs_of(emulator.cmip6(name, catalogue=catalogue), names)
    click.echo(f"Members of {name} with monthly {listing(names)}:")
    width = max(map(len, runs), default=0)
    for experiment, members in runs.items():
        start = f"{experiment:{width}} {len(members):4}  "
        indents = {"initial_indent": start, "subsequent_indent": " " * len(start)}
        click.echo(textwrap.fill(" ".join(members), 100, **indents))  # type: ignore[arg-type]
