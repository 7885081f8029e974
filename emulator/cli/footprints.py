"""Tell a sweep what a command would read and write, without running it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import click

from emulator.cli.base import inputs_of, outputs_of
from emulator.cli.flags import gather_sources
from emulator.cli.generate import check_source
from emulator.core.messages import EmulatorError, listing
from emulator.drivers.alignment import check_levels
from emulator.drivers.reading import read_each
from emulator.generate.call import MOST_MEMBERS
from emulator.generate.remake import place_of
from emulator.generate.writers.finding import outputs_at
from emulator.generate.writers.member_files import description_of
from emulator.generate.writing import layout_asked, split_options
from emulator.io import catalogue
from emulator.io.downloads import is_url
from emulator.io.stations import power
from emulator.sweep.creation import Footprint


def inspect(program: click.Group, words: list[str], original: Callable[[Path], Path]) -> Footprint:
    """Parse the words after `emulator`. `original` says where an input can be read meanwhile."""
    try:
        arguments = _parse(program, words)
        inputs = [Path(source) for source in inputs_of(arguments) if not _is_remote(source)]
        outputs = [] if arguments.get("dry_run") else outputs_of(arguments)
        footprint = Footprint(inputs, outputs)
        if "files" in arguments and "run" in arguments:
            gather_sources(dict(arguments))
        if words[0] == "generate":
            return _of_generate(footprint, arguments, original)
        if words[0] == "remake":
            return _of_remake(footprint, arguments, original)
        return footprint
    except click.UsageError as error:
        raise EmulatorError(error.format_message()) from error


def _is_remote(source: object) -> bool:
    """Tell a source that each job fetches for itself from one that the sweep must copy."""
    archives = (catalogue.PREFIX, power.PREFIX)
    return isinstance(source, str) and (is_url(source) or source.lower().startswith(archives))


def _parse(program: click.Group, words: list[str]) -> dict[str, Any]:
    name, *rest = words
    known = [key for key, value in program.commands.items() if not isinstance(value, click.Group)]
    if name not in known:
        raise EmulatorError(f"The command begins with {name!r}. List one of: {listing(known)}.")
    arguments = program.commands[name].make_context(name, rest, help_option_names=[]).params
    if arguments.get("overwrite") or arguments.get("resume"):
        raise EmulatorError("Leave out --overwrite and --resume: the sweep knows when to add them.")
    return arguments


def _of_generate(
    footprint: Footprint, arguments: dict[str, Any], original: Callable[[Path], Path]
) -> Footprint:
    if arguments["seed"] is None:
        raise EmulatorError("generate needs a --seed, or a restarted job would change its members.")
    check_source(arguments)
    destination, making = split_options(arguments["output"], arguments)
    layout = layout_asked(making)
    destination.check_holds(layout)
    outputs = [destination.path_of(labels) for labels in _labels(making, original)]
    if layout in ("mean", "regions"):
        return replace(footprint, outputs=_with_descriptions(outputs))
    members = making["members"]
    members = range(members) if isinstance(members, int) else members
    if not members or members[MOST_MEMBERS:]:
        raise EmulatorError("Give a job 1 to 1,000,000 --members. A lone number is a count.")
    return replace(footprint, outputs=outputs, members=members, format=destination.storage.format)


def _of_remake(
    footprint: Footprint, arguments: dict[str, Any], original: Callable[[Path], Path]
) -> Footprint:
    source = original(arguments["original"])
    places = [place_of(output, source, arguments["output"]) for output in outputs_at(source)]
    return replace(footprint, outputs=_with_descriptions(places))


def _with_descriptions(outputs: list[Path]) -> list[Path]:
    """Add the JSON file that goes with each CSV file."""
    return list(dict.fromkeys(file for path in outputs for file in (path, description_of(path))))


def _labels(making: Mapping[str, Any], original: Callable[[Path], Path]) -> list[dict[str, Any]]:
    """Return the labels of the ensembles that one `generate` writes."""
    axes: dict[str, Iterable[Any]] = {}
    if isinstance(making["models"], dict):
        axes["esm"] = making["models"]
    if making["warming"]:
        axes["warming"] = check_levels(making["warming"])
    key = making["each"]
    if key:
        if not making["driver"]:
            raise EmulatorError("--each needs a --driver file.")
        axes[key] = read_each(original(making["driver"]), key, select=making["select"])
    return [dict(zip(axes, labels, strict=True)) for labels in product(*axes.values())]
