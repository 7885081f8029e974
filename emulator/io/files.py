"""Users' paths, and writing so that no kill, full disk or second writer leaves half a file.

A writer checks its target before any work is spent, works in a hidden folder of its own, and moves
only whole files out of it.
"""

import errno
import glob
import hashlib
import os
import re
import secrets
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from math import inf
from pathlib import Path
from typing import IO
from urllib.parse import quote

from zlib_ng.zlib_ng import crc32

from emulator.core.messages import EmulatorError, switch

URL = re.compile(r"\s*[a-z][\w+.:-]+:/", re.IGNORECASE)  # Path turns s3://bucket into s3:/bucket
LONGEST_NAME = 255  # bytes, on all usual file systems
LONGEST_PATH = 3500  # bytes. Linux allows 4,096, and we add folders and files.
LONGEST_OWN_NAME = 200  # which leaves room for the endings that we add
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zmetadata")
NETCDF_STARTS = (b"CDF\1", b"CDF\2", b"CDF\5", b"\x89HDF")
LOCK_FILE = ".lock"

# The netCDF library crashes when two threads are in it, even for different files.
netcdf_lock = threading.RLock()


# Names.


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. `Path.expanduser` would raise on a file that is named like `~old.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def real_path(path: Path) -> Path:
    """Follow links. `Path.resolve` would raise on those that run in a circle."""
    return Path(os.path.realpath(path))


def local_file(source: str | os.PathLike[str]) -> Path:
    """Return the path of an existing file, or refuse it."""
    if "://" in str(source):
        raise EmulatorError(f"{source} is not a local file. Download it first.")
    path = user_path(source)
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on long names)
        raise EmulatorError(f"There is no file {source}.")
    if path.is_dir():
        raise EmulatorError(f"{source} is a folder and no file. Name one file in it.")
    return path


def is_zarr_store(path: Path) -> bool:
    """Tell whether a folder is a store of either format, ours or not."""
    return any((path / marker).is_file() for marker in ZARR_MARKERS)


def file_safe(text: str) -> str:
    """Turn a user's text into part of a file name. Different texts stay different."""
    quoted = quote(text, safe="=,+")
    if len(quoted) <= LONGEST_OWN_NAME:
        return quoted
    # Quoted, a letter takes up to twelve bytes. So a long text keeps its letters, of any script.
    return shortened("".join(one if one.isalnum() else quote(one, safe="=,+") for one in text))


def shortened(name: str) -> str:
    """Let a checksum stand for the end of a name that is too long."""
    encoded = os.fsencode(name)
    if len(encoded) <= LONGEST_OWN_NAME:
        return name
    end = f"~{hashlib.sha256(encoded).hexdigest()[:16]}"
    return encoded[: LONGEST_OWN_NAME - len(end)].decode(errors="ignore") + end


# Checks, before any work is spent.


def check_name(path: Path) -> None:
    """Refuse a name that no file can have here."""
    if URL.match(path.as_posix()):
        url = path.as_posix().replace(":/", "://", 1)
        raise EmulatorError(
            f"{url} is a URL, and output goes only to files. Write to a folder on a disk, and "
            "copy it from there."
        )
    if "\0" in str(path) or any(len(os.fsencode(name)) > LONGEST_NAME for name in path.parts):
        raise EmulatorError(
            f"Cannot write {str(path)!r}: a name may have up to {LONGEST_NAME} bytes, and no null. "
            "Choose another."
        )
    if len(os.fsencode(path.absolute())) > LONGEST_PATH:
        raise EmulatorError(
            f"Cannot write {path!s:.80}...: a path may have up to {LONGEST_PATH:,} bytes. Choose a "
            "shorter one."
        )
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise EmulatorError(
                f"Cannot write {path}: its symbolic links run in a circle. Remove that link, or "
                "choose another name."
            ) from None


def check_netcdf_path(path: Path) -> None:
    """The netCDF library takes only UTF-8, and reads a backslash as the end of a folder's name."""
    if re.search(r"[\\\ud800-\udfff]", path.absolute().as_posix()):
        raise EmulatorError(
            f"Cannot write {str(path)!r}: netCDF takes no path with a backslash, or with bytes "
            "that are not UTF-8. Choose another."
        )


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse a file that could not or must not be written, before any work is spent on it."""
    check_name(path)
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise EmulatorError(f"{path} is {kind}. Give the name of a file.")
    if path.exists() and not overwrite:
        raise EmulatorError(
            f"{path} exists. Choose another name, or replace it with {switch('overwrite')}."
        )
    folder = nearest_existing(path.parent)
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise EmulatorError(f"Cannot write {path}: {folder} is no writable folder. Choose another.")


def check_apart(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs under any name, or lies in an input store."""
    check_name(output)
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
    check_name(output)
    if output.exists() and output.resolve().name in {Path(file).name for file in files}:
        raise EmulatorError(
            f"{output} has the name of an input of the training, and saving would replace it. "
            "Choose another name."
        )


def free_space(path: Path) -> tuple[float, float]:
    """Return the bytes and the files that can be added at `path`.

    A mount that does not count them makes up numbers, by which none is in use: 0 of 0, or all.
    """
    folder = nearest_existing(path)
    disk = shutil.disk_usage(folder)
    files = os.statvfs(folder) if hasattr(os, "statvfs") else None  # Windows has none
    free_files = files.f_favail if files and files.f_favail < files.f_files else inf
    return disk.free if disk.total else inf, free_files


def nearest_existing(path: Path) -> Path:
    return next(one for one in (path, *path.absolute().parents) if one.exists())


# Writing one file.


@contextmanager
def replacing(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write to. If the block succeeds, that file becomes `path`.

    Without `overwrite`, a file that another writer has finished meanwhile is left as it is.
    """
    check_name(path)
    target = path.resolve()  # through a link, as a plain write would go
    with cannot_write(path):
        remove_dead_workspaces(target.parent, target.name)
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


# Workspaces.
#
# A workspace is `.NAME.TAG.partial`, and holds a file that is locked while its writer lives. So the
# next writer can tell work under way from what a killed one left.
#
# Locks can fail, as across the nodes of some clusters, and a living writer may then be taken for
# dead. That is safe: once its workspace is gone, it has nothing to move out, and stops with an
# error.


@dataclass(frozen=True)
class Workspace:
    """The hidden folder in which one writer works."""

    folder: Path  # that holds it
    name: str  # of what is being written
    tag: str  # unique, and without dots

    @property
    def path(self) -> Path:
        return self.folder / f".{self.name}.{self.tag}.partial"

    def exists(self) -> bool:
        """Tell whether it is still as its writer made it."""
        return (self.path / LOCK_FILE).exists()

    def is_in_use(self) -> bool:
        try:
            with (self.path / LOCK_FILE).open("rb") as file:
                return try_lock(file, shared=True) is Lock.BUSY
        except OSError:
            return False

    def remove(self) -> None:
        """Take it from its writer in one step, then delete it."""
        taken = Workspace(self.folder, self.name, secrets.token_hex(4)).path
        with suppress(OSError):  # another writer was quicker
            self.path.rename(taken)
            shutil.rmtree(taken, ignore_errors=True)


@contextmanager
def workspace(folder: Path, name: str, purpose: str = "") -> Iterator[Workspace]:
    """Hold a new workspace. Other writers can read its `purpose` from the start of its tag."""
    own = Workspace(folder, shortened(name), purpose + secrets.token_hex(4))
    try:
        own.path.mkdir(parents=True)
        with (own.path / LOCK_FILE).open("wb") as file:
            try_lock(file)
            yield own
    finally:
        own.remove()


def workspaces(folder: Path, name: str) -> list[Workspace]:
    """Find those of all writers of `name`, living or not."""
    name = shortened(name)
    found = []
    for path in folder.glob(f".{glob.escape(name)}.*.partial"):
        tag = path.name.removeprefix(f".{name}.").removesuffix(".partial")
        if "." not in tag and path.is_dir():  # with a dot it belongs to a longer name
            found.append(Workspace(folder, name, tag))
    return found


def remove_dead_workspaces(folder: Path, name: str, purpose: str = "") -> None:
    for earlier in workspaces(folder, name):
        if earlier.tag.startswith(purpose) and not earlier.is_in_use():
            earlier.remove()


class Lock(Enum):
    TAKEN = auto()
    BUSY = auto()  # another holds it
    UNSUPPORTED = auto()  # by this system or file system


def try_lock(file: IO[bytes], shared: bool = False) -> Lock:
    """Lock a file without waiting. It is freed when it is closed, or its holders are killed."""
    try:
        import fcntl  # Windows has none

        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return Lock.BUSY
    except (ImportError, OSError):
        return Lock.UNSUPPORTED
    return Lock.TAKEN


def crc_of_rest(file: IO[bytes]) -> int:
    """Return the CRC-32 of an open file, from where it stands to its end."""
    checksum = 0
    while piece := file.read(2**20):
        checksum = crc32(piece, checksum)
    return checksum
