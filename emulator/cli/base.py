"""What all commands share: how they report, how they stop, and how flags are spelled."""

import atexit
import gc
import logging
import signal
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, TypeVar

import click

from emulator.core.messages import (
    EmulatorError,
    EmulatorWarning,
    byte_size,
    log,
    show_progress,
    warn,
)
from emulator.core.years import parse_span
from emulator.io.files import check_apart, user_path

# Which files a command reads and writes, as the types of its parsed arguments tell.


class Pattern(str):
    """Text that names input: a file, a folder or a glob. Its reader expands it."""


def outputs_of(arguments: Mapping[str, Any]) -> list[Path]:
    return [value for value in _leaves(arguments.get("output")) if isinstance(value, Path)]


def inputs_of(arguments: Mapping[str, Any]) -> list[Path | Pattern]:
    """Return every path and pattern among the arguments but those of -o."""
    others = [value for name, value in arguments.items() if name != "output"]
    found = [value for value in _leaves(others) if isinstance(value, Path | Pattern)]
    return list(dict.fromkeys(found))


def _files_in(source: Path | Pattern) -> list[Path]:
    if isinstance(source, Path):
        return [source]
    from emulator.io.runs.sources import expand

    try:
        return [item for item in expand(source) if isinstance(item, Path)]
    except EmulatorError:
        return []  # the command says what is wrong with it, after checking its other arguments


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        for branch in tree:
            yield from _leaves(branch)
    else:
        yield tree


# How a command reports and stops.

F = TypeVar("F", bound=Callable[..., Any])
REPEATED = "emulator.repeated_flags"  # a key of click's `meta`
LONGEST_SPAN = 2_000_000  # more members than a request may have, so it is still refused


class Command(click.Command):
    """Shows notes and warnings on stderr, and bad input as one message, without a traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Also find the repeated flags of which click silently keeps only the last value."""
        ctx.meta[REPEATED] = []  # a flag's own callback may add to it
        rest = super().parse_args(ctx, list(args))
        _, _, in_order = self.make_parser(ctx).parse_args(list(args))
        ctx.meta[REPEATED] += [
            flag.opts[-1]
            for flag, count in Counter(in_order).items()
            if count > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag)
        ]
        return rest

    def invoke(self, ctx: click.Context) -> Any:
        from emulator.core.threads import thread_limit

        try:
            with _reporting(), _stopping_tidily(), thread_limit(ctx.params.get("threads")):
                for flag in ctx.meta[REPEATED]:
                    warn(f"{flag} is given more than once, and only its last value is used.")
                self.check_files(ctx.params)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (EmulatorError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory. {error} Ask for less at a time.") from error

    def check_files(self, arguments: dict[str, Any]) -> None:
        """Refuse an output that would replace one of the command's inputs, or lie in one."""
        if outputs := outputs_of(arguments):
            files = [file for source in inputs_of(arguments) for file in _files_in(source)]
            for output in outputs:
                check_apart(output, files)


def program() -> click.Group:
    """Return the group of all commands, to a command that runs or inspects the others."""
    root = click.get_current_context().find_root().command
    assert isinstance(root, click.Group)
    return root


def report_file(path: Path, err: bool = False) -> None:
    click.echo(f"Wrote {path} ({byte_size(path.stat().st_size)}).", err=err)


class _Echo(logging.Handler):
    """Says each thing once, though 600 drivers may each give rise to it."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Note: " if record.levelno > logging.INFO else ""
        self.say(prefix + record.getMessage())

    def say(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            click.echo(text, err=True)


@contextmanager
def _reporting() -> Iterator[None]:
    echo = _Echo()
    earlier_level = log.level
    earlier_progress = show_progress.set(True)
    log.addHandler(echo)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", EmulatorWarning)
            warnings.showwarning = lambda message, *_, **__: echo.say(f"Warning: {message}")
            yield
    finally:
        log.removeHandler(echo)
        log.setLevel(earlier_level)
        show_progress.reset(earlier_progress)


@contextmanager
def _stopping_tidily() -> Iterator[None]:
    """Treat SIGTERM, which Slurm sends at the time limit, as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


# How flags are spelled.


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """A flag's type, from a function that raises ValueError and an example of what it takes."""

    def __init__(self, parse: Callable[[str], Any], name: str, example: str) -> None:
        self.parse = parse
        self.name = name
        self.example = example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except ValueError:
            self.fail(f"{value!r} is not of the form {self.example}.", param, ctx)


class _PathFromHome(click.Path):
    """A shell leaves the `~` of `--output=~/model.h5` as it is."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(user_path(value), param, ctx)


def _period(text: str) -> tuple[int, int]:
    years = parse_span(text)
    return years[0], years[-1]


def _members(text: str) -> int | range | list[int]:
    if text.strip().isdecimal():
        return int(text)
    spans = [parse_span(part) for part in text.split(",")]
    if len(spans) == 1:
        return spans[0]
    return [member for span in spans for member in span[:LONGEST_SPAN]]


def _degrees_or_file(count: int, text: str) -> Path | tuple[float, ...]:
    """Read so many numbers between commas, unless the text names a file."""
    if "," not in text or user_path(text).exists():
        return user_path(text)
    degrees = tuple(map(float, text.replace("−", "-").split(",")))
    if len(degrees) != count:
        raise ValueError(text)
    return degrees


def _pair(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    if not key.strip():
        raise ValueError(text)
    return key.strip(), value.strip()


def _named_files(text: str) -> tuple[str, Pattern]:
    name, files = _pair(text)
    return name, Pattern(files)


# A flag that names files has one of these types. By them `inputs_of` knows what a command reads.
PATH = _PathFromHome(path_type=Path)
FILES = Parsed(Pattern, "FILES", "a file, a folder or a glob")
NAMED_FILES = Parsed(_named_files, "NAME=FILES", "NAME=FILES")
REGION = Parsed(
    partial(_degrees_or_file, 4),
    "S,N,W,E|MASK",
    "35,60,-10,30 (south, north, west, east) or mask.nc",
)
PLACE = Parsed(
    partial(_degrees_or_file, 2), "LAT,LON|FILE", "40.47,-101.75 (north, east) or stations.csv"
)

PERIOD = Parsed(_period, "FIRST-LAST", "1850-1900")  # as (first, last)
MEMBERS = Parsed(_members, "COUNT|FIRST-LAST", "100 (a count), 100-199 or 3,7 (ids)")
PAIR = Parsed(_pair, "KEY=VALUE", "KEY=VALUE")


def _as_dict(_: click.Context, __: click.Parameter, pairs: Any) -> dict[str, str] | None:
    if len(dict(pairs)) < len(set(pairs)):
        raise click.BadParameter("one key is given two values. Give each key once.")
    return dict(pairs) or None


def _as_names(_: click.Context, __: click.Parameter, lists: Any) -> list[str] | None:
    return [name.strip() for text in lists for name in text.split(",")] or None


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Make one decorator of several, whose flags `--help` lists in this order."""

    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def pairs_option(flag: str, metavar: str, help: str) -> Callable[[F], F]:
    """A KEY=VALUE flag that may be repeated, and arrives as a dict or None."""
    return click.option(
        flag, type=PAIR, multiple=True, callback=_as_dict, metavar=metavar, help=help
    )


variables_option = click.option(
    "--variables", multiple=True, callback=_as_names, metavar="NAMES", help="Only these: tas,pr."
)
region_option = click.option("--region", type=REGION, help="A box in degrees, or a netCDF mask.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing output.")
threads_option = click.option(
    "--threads", type=click.IntRange(1), help="Default: the cores that this job was given."
)


# Start and end the program quickly. This is only for a process that runs nothing else.

# Wherever these are installed, xarray imports them just to ask whether an array is one of theirs.
# That takes longer than a small command's own work. Commands need none of them, but for a cluster.
OTHER_ARRAYS = ("cupy", "dask", "distributed", "pint", "sparse")


class _WithoutOtherArrays(PathFinder):
    """Finds what Python does, as if those were not installed.

    A None in `sys.modules` would not do, as xarray takes any entry there for the imported package.
    """

    @classmethod
    def find_spec(cls, fullname: str, *args: Any, **options: Any) -> ModuleSpec | None:
        return None if fullname in OTHER_ARRAYS else super().find_spec(fullname, *args, **options)


def prepare_process(arguments: Sequence[str]) -> None:
    # A full search for garbage walks all that the libraries loaded, to little purpose. So make
    # those rarer, and skip the last.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    uses_cluster = any(argument.partition("=")[0] == "--scheduler" for argument in arguments)
    if not uses_cluster and "xarray" not in sys.modules:
        sys.meta_path = [_WithoutOtherArrays if one is PathFinder else one for one in sys.meta_path]
