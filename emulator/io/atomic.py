"""Write files so that a kill, a full disk or a second writer never leaves half of one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from emulator.base.messages import EmulatorError
from emulator.io.flags import switch
from emulator.io.paths import user_path
from emulator.io.workspaces import workspace, workspaces


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse a file that could not or must not be written, before any work is spent on it."""
    if path.is_dir():
        raise EmulatorError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise EmulatorError(
            f"{path} exists. Choose another name, or replace it with {switch('overwrite')}."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise EmulatorError(f"Cannot write {path}: {folder} is no writable folder. Choose another.")


def check_apart(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs under any name, or lies in an input store."""
    target = user_path(output).resolve()
    changed = [folder for folder in target.parents if folder.is_dir()]
    if target.exists():
        changed.append(target)
    for source in map(user_path, inputs):
        if source.exists() and any(source.samefile(path) for path in changed):
            raise EmulatorError(
                f"{source} is an input, and writing {output} would change it. "
                "Choose another name for the output."
            )


def check_not_learnt_from(output: Path, files: Iterable[str]) -> None:
    """Refuse to save a model or weather over its training data, whose names are all it keeps."""
    if output.exists() and output.resolve().name in {Path(file).name for file in files}:
        raise EmulatorError(
            f"{output} has the name of an input of the training, and saving would replace it. "
            "Choose another name."
        )


def file_safe(text: str) -> str:
    """Turn a user's text into part of a file name. Different texts stay different."""
    return quote(text, safe="=,+")


@contextmanager
def cannot_write(path: Path) -> Iterator[None]:
    """Report the system's refusals as errors that name the file."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not str(error).startswith("NetCDF:"):
            raise
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        raise EmulatorError(
            f"Cannot write {path}: {cause}. Check the free space and the permissions there."
        ) from error


@contextmanager
def replacing(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write to. If the block succeeds, that file becomes `path`.

    Without `overwrite`, a file that another writer has finished meanwhile is left as it is.
    """
    target = path.resolve()  # through a link, as a plain write would go
    with cannot_write(path):
        for earlier in workspaces(target.parent, target.name):
            if not earlier.is_in_use():
                earlier.remove()
        with workspace(target.parent, target.name) as own:
            partial = own.path / f"new{target.suffix}"
            yield partial
            publish(partial, target, overwrite)


def publish(file: Path, target: Path, overwrite: bool = True) -> None:
    """Flush a whole file to the disk, then give it its final name on the same file system."""
    with file.open("rb+") as written:
        os.fsync(written.fileno())
    if not overwrite:
        try:
            target.hardlink_to(file)  # unlike a rename, this fails if the name is taken
            return
        except OSError:  # it is taken, or this file system has no links
            check_target(target, overwrite)
    file.replace(target)
