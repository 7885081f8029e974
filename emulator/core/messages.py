"""How the package speaks to its user: errors, warnings, notes and progress."""

import contextlib
import importlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, SupportsInt, TypeVar

T = TypeVar("T")

# `log.info` says what was understood. `log.warning`, which Python shows by default, says what
# was assumed, dropped or mended.
log = logging.getLogger("emulator")
show_progress = ContextVar("show_progress", default=False)


class EmulatorError(Exception):
    """Base of every error that bad input causes."""


class EmulatorWarning(UserWarning):
    """The result may not mean what it seems to."""


class Message(NamedTuple):
    """A note or warning that was held back."""

    text: str
    say: Callable[[str], None]  # gives a text in the way that this one was meant to be given


_held: ContextVar[list[Message] | None] = ContextVar("held_messages", default=None)


@contextlib.contextmanager
def holding_messages() -> Iterator[list[Message]]:
    """Collect this thread's notes and warnings in a list, in place of giving them."""
    messages: list[Message] = []
    token = _held.set(messages)
    try:
        yield messages
    finally:
        _held.reset(token)


def _hold_note(record: logging.LogRecord) -> bool:
    held = _held.get()
    if held is not None:
        held.append(Message(record.getMessage(), partial(log.log, record.levelno)))
    return held is None


log.addFilter(_hold_note)


def warn(message: str) -> None:
    """Issue an EmulatorWarning that points at the caller's line, not at ours."""
    held = _held.get()
    if held is not None:
        held.append(Message(message, warn))
        return
    ours = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__)
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(ours):
        frame = frame.f_back
        level += 1
    warnings.warn(message, EmulatorWarning, stacklevel=level)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Wrap `items` in a progress bar if the command line runs on a terminal."""
    if not show_progress.get():
        return items
    from tqdm import tqdm

    return tqdm(items, description, total, leave=False, disable=None)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EmulatorError(
            f"This needs {module}, which is not installed. Run: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """pip reads the extras from the installed package, wherever that came from."""
    return f'pip install "climate-field-emulator[{extra}]"'


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Join items for a message, and count those past `limit`."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(count: SupportsInt, noun: str) -> str:
    """Write '1 member' or '2,000 members'."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def byte_size(count: float) -> str:
    """Write a size in decimal units, such as '48.2 MB'."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} B"


# Keep notes and warnings readable when one call works through many pathways or models.

_PARTICULARS = re.compile(r"\([^()]*=[^()]*\)|-?\d+(\.\d+)?")  # labels and numbers


@contextmanager
def summarising_repeats(plural: str) -> Iterator[None]:
    """Of messages that differ only in their labels and numbers, give one and count the rest."""
    with holding_messages() as messages:
        yield
    groups: dict[str, list[Message]] = {}
    for message in messages:
        groups.setdefault(_PARTICULARS.sub("", message.text), []).append(message)
    for first, *others in groups.values():
        all_same = all(other.text == first.text for other in others)
        rest = "" if all_same else f" The like holds for {len(others)} more of the {plural}."
        first.say(first.text + rest)


@contextmanager
def speaking_of(name: str) -> Iterator[None]:
    """Put `name` before each message and error of the block."""
    try:
        with holding_messages() as messages:
            yield
    except EmulatorError as error:
        raise EmulatorError(f"{name}: {error}") from error
    for message in messages:
        message.say(f"{name}: {message.text}")


# Name an option in a message, so that users of the command and of Python both recognise it.


def option(name: str, example: str = "", value: str = "") -> str:
    """Write `--first-year (first_year=)`. `example` follows the flag, and `value` the keyword."""
    flag = f"--{name.replace('_', '-')} {example}".rstrip()
    return f"{flag} ({name}={value})"


def choice(name: str, word: str) -> str:
    """Write `--format npy (format='npy')`."""
    return option(name, word, repr(word))


def switch(name: str) -> str:
    """Write `--resume (resume=True)`."""
    return option(name, value="True")
