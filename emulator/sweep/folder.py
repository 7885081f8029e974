"""A sweep's folder: its jobs, and what each has done.

`manifest.json` lists the jobs, and `state/` holds each one's lock and last attempt. A job is done
if that attempt succeeded with the same command and inputs, and its files are there. Before a job
starts, old results are moved out of its way, so whatever it finds after a kill is safe to resume.
"""

import glob
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import IO

from emulator.core.messages import EmulatorError, listing, warn
from emulator.generate.writers.member_files import (
    description_of,
    files_by_member,
    files_described_by,
    member_file,
)
from emulator.io.files import Lock, is_zarr_store, replacing, try_lock
from emulator.sweep.spec import Row, check_known, label

SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
FORMAT = 1
OWN = ("manifest.json", "array.sh", "files", "jobs", "logs", "state", "outdated", "kept")
STATES = ("done", "running", "failed", "outdated", "pending")
Status = tuple[str, str]  # one of STATES, and any reason for it
DONE = ("done", "")


@dataclass(frozen=True)
class Job:
    """One command. Its paths are relative to the folder."""

    name: str
    parameters: Row
    command: list[str]
    inputs: list[str]  # files, folders and globs
    outputs: list[str] = field(default_factory=list)
    retry_flags: list[str] = field(default_factory=list)  # ["--resume"] if it writes members
    members: list[list[int]] = field(default_factory=list)  # [start, stop], if outputs are folders
    ending: str = ""  # of a member's last file

    @property
    def resumes(self) -> bool:
        """Whether it goes on from an earlier attempt. Any other job starts afresh."""
        return "--resume" in self.retry_flags

    def member_ids(self) -> list[int]:
        return [member for start, stop in self.members for member in range(start, stop)]

    def targets(self) -> list[str]:
        """Name the files and stores that the job must write."""
        if not self.members:
            return self.outputs
        names = [member_file(member, self.ending) for member in self.member_ids()]
        return [str(Path(output, name)) for output in self.outputs for name in names]


@dataclass
class Attempt:
    """A job's last attempt."""

    fingerprint: str = ""
    files: list[str] = field(default_factory=list)  # which it may replace
    done: bool = False
    message: str = "Stopped before it finished."


class Sweep:
    """A folder that `sweep create` wrote."""

    def __init__(self, root: Path) -> None:
        self.root = root
        try:
            manifest = json.loads((root / "manifest.json").read_bytes())
            if manifest["format"] != FORMAT:
                raise ValueError
            self.jobs = [Job(**job) for job in manifest["jobs"]]
            self.copies: set[str] = set(manifest["copies"])
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise EmulatorError(
                f"{root} has no manifest.json that this version can read. Name a folder that "
                "`emulator sweep create` wrote, or create a sweep in a new one."
            ) from error

    def select(self, where: Sequence[tuple[str, str]] = (), names: Sequence[str] = ()) -> list[Job]:
        """Return the jobs that have one of the given values of each given parameter."""
        if not self.jobs:
            raise EmulatorError(f"{self.root} is half written. Run `emulator sweep create` again.")
        unknown = set(names) - {job.name for job in self.jobs}
        if unknown:
            raise EmulatorError(f"There is no job {listing(unknown)}. See {self.root / 'jobs'}.")
        jobs = [job for job in self.jobs if not names or job.name in names]
        for key, value in where:
            check_known([key], self.jobs[0].parameters)
            values = dict.fromkeys(job.parameters[key] for job in self.jobs)
            if value not in values:
                raise EmulatorError(f"No job has {key}={value}. Give one of: {listing(values)}.")
            jobs = [job for job in jobs if (key, job.parameters[key]) in where]
        if not jobs:
            raise EmulatorError("No job has all of these values. Give fewer with --where.")
        return jobs

    def log(self, job: Job) -> Path:
        return self.root / "logs" / f"{job.name}.log"

    def last_attempt(self, name: str) -> Attempt:
        try:
            return Attempt(**json.loads((self.root / "state" / f"{name}.json").read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return Attempt()

    def save(self, name: str, attempt: Attempt) -> None:
        write(self.root / "state" / f"{name}.json", json.dumps(asdict(attempt), indent=1))

    def fingerprint(self, job: Job) -> str:
        """Hash the command and the content of its inputs. Dates do not survive a move."""
        files = [file for text in job.inputs for file in files_of(text, self.root)]
        content = [job.command, [[file, digest(self.root / file)] for file in files]]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def in_the_way(self, job: Job) -> list[str]:
        """Name what lies where the job writes: its targets, and all arrays of those members."""
        if job.members:
            targets = set(job.targets())
            files = self._member_files(job.outputs)
            return [str(file) for file in files if str(description_of(file)) in targets]
        # A folder that is remade may hold the user's own files too, so only its members count.
        found = []
        for output in job.outputs:
            path = self.root / output
            if path.is_dir() and not is_zarr_store(path):
                found += [str(file) for file in self._member_files([output])]
            elif path.exists():
                found.append(output)
        return found

    def written(self, job: Job) -> list[str]:
        """Name those of them that the job wrote, which are all but the user's own arrays."""
        files = self.in_the_way(job)
        descriptions = {description_of(self.root / file) for file in files}
        described = {file for one in descriptions for file in files_described_by(one)}
        return [file for file in files if file in job.outputs or self.root / file in described]

    def _member_files(self, folders: Sequence[str]) -> list[Path]:
        """Name the files of all members in these folders, whoever wrote them."""
        return [
            Path(folder, file.name)
            for folder in folders
            for files in files_by_member(self.root / folder).values()
            for file in files
        ]

    def outcome(self, job: Job) -> Status:
        """Return the status of a job that is not running."""
        attempt = self.last_attempt(job.name)
        if not attempt.fingerprint:
            return "pending", ""
        if attempt.fingerprint != self.fingerprint(job):
            return "outdated", "Its command or inputs changed."
        if not attempt.done:
            return "failed", attempt.message
        missing = [file for file in attempt.files if not (self.root / file).exists()]
        if missing:
            return "pending", f"Missing: {listing(missing, 3)}."
        return DONE

    def status(self, job: Job) -> Status:
        lock_file = self.root / "state" / f"{job.name}.lock"
        if lock_file.exists():
            with lock_file.open("rb") as file:
                if not lock(file, shared=True):
                    return "running", ""
        return self.outcome(job)

    def warn_of_strays(self) -> None:
        """Members that no job writes any more would pass for part of the ensemble beside them."""
        targets = {target for job in self.jobs for target in job.targets()}
        folders = {output for job in self.jobs if job.members for output in job.outputs}
        found = self._member_files(sorted(folders))
        strays = sorted(str(file) for file in found if str(description_of(file)) not in targets)
        if strays:
            warn(
                f"No job writes {listing(strays, 3)}, so nothing keeps them up to date. "
                "Move or delete them before you read their folder as one ensemble."
            )


def clear_way(sweep: Sweep, job: Job) -> None:
    """Set aside what is outdated among a job's files, and among the members beside them."""
    _set_aside(sweep, job)
    for neighbour in _neighbours(sweep, job):
        if _is_current(sweep, neighbour):
            continue
        with open_lock(sweep.root, neighbour.name) as held:
            if lock(held):  # or else it is starting, and does this itself
                _set_aside(sweep, neighbour)


def _neighbours(sweep: Sweep, job: Job) -> list[Job]:
    """Find the other jobs that have members in this job's folders. A folder holds one ensemble."""
    if not job.members:
        return []
    present = {member for output in job.outputs for member in files_by_member(sweep.root / output)}
    return [
        other
        for other in sweep.jobs
        if other.name != job.name
        and not set(other.outputs).isdisjoint(job.outputs)
        and not present.isdisjoint(other.member_ids())
    ]


def _is_current(sweep: Sweep, job: Job) -> bool:
    return sweep.last_attempt(job.name).fingerprint == sweep.fingerprint(job)


def _set_aside(sweep: Sweep, job: Job) -> None:
    """The job's own files wait in `outdated` until it succeeds. Any others are kept for good."""
    is_current = _is_current(sweep, job)
    if is_current and job.resumes:
        return
    own = set(sweep.written(job) if is_current else sweep.last_attempt(job.name).files)
    outdated = sweep.root / "outdated" / job.name
    numbered = (sweep.root / "kept" / f"{job.name}-{number}" for number in count(1))
    kept = next(folder for folder in numbered if not folder.exists())
    in_the_way = sweep.in_the_way(job)
    own &= set(in_the_way)
    for file in [*in_the_way, *_dropped_parts(sweep, job)]:
        place = (outdated if file in own else kept) / file
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(place, ignore_errors=True)
        shutil.move(sweep.root / file, place)
    if kept.exists():
        warn(f"Files that {label(job.parameters)} does not write were in its way. See {kept}.")


def _dropped_parts(sweep: Sweep, job: Job) -> list[str]:
    """Name the job's old files of levels, pathways or ESMs that nobody writes any more.

    Beside the new parts, they would pass for some of them.
    """
    roots = {_holder_of_parts(Path(output)) for output in job.outputs}
    old = map(Path, sweep.last_attempt(job.name).files)
    parts = [file for file in old if _holder_of_parts(file) in roots - {file}]
    outputs = {Path(output) for other in sweep.jobs for output in other.outputs} if parts else set()
    dropped = [file for file in parts if outputs.isdisjoint([file, file.parent])]
    return [str(file) for file in dropped if (sweep.root / file).exists()]


def _holder_of_parts(path: Path) -> Path:
    """Cut a path before its first KEY=VALUE."""
    return Path(*takewhile(lambda name: "=" not in name, path.parts))


def files_of(text: str, root: Path) -> Iterator[str]:
    """Name the files in a file, folder or glob, relative to `root`."""
    if os.path.lexists(root / text):
        matches = [text]
    else:
        matches = sorted(glob.glob(text, root_dir=root, recursive=True))  # noqa: PTH207
    for match in matches:
        if (root / match).is_dir():
            yield from _files_below(Path(match), root)
        else:
            yield str(Path(match))
            yield from (str(Path(match).with_name(name)) for name in _companions(root / match))


def _files_below(folder: Path, root: Path) -> Iterator[str]:
    for child in sorted((root / folder).iterdir()):
        if child.is_dir():
            yield from _files_below(folder / child.name, root)
        else:
            yield str(folder / child.name)


def _companions(file: Path) -> list[str]:
    """Name the files beside this one that are read with it, such as the rest of a shapefile."""
    others = [description_of(file)]
    if file.suffix.lower() == ".shp":
        endings = [*SHAPEFILE_PARTS, *map(str.upper, SHAPEFILE_PARTS)]
        others += [file.with_suffix(ending) for ending in endings]
    return [other.name for other in others if other != file and other.is_file()]


def digest(path: Path) -> str:
    """Hash a file, once for all the jobs that read it."""
    stat = path.stat()
    return _digest(path, version=(stat.st_ino, stat.st_size, stat.st_ctime_ns))


@cache
def _digest(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write(path: Path, text: str, executable: bool = False) -> bool:
    """Write a file unless it already holds `text`, and tell whether it was written."""
    content = text.encode(errors="surrogateescape")
    if path.exists() and path.read_bytes() == content:
        return False
    with replacing(path) as partial:
        partial.write_bytes(content)
        if executable:
            partial.chmod(partial.stat().st_mode | 0o111)
    return True


def open_lock(root: Path, name: str = "sweep") -> IO[bytes]:
    (root / "state").mkdir(parents=True, exist_ok=True)
    return (root / "state" / f"{name}.lock").open("ab+")


def lock(file: IO[bytes], shared: bool = False) -> bool:
    """Try to lock a file, and tell whether the caller may go on."""
    outcome = try_lock(file, shared)
    if outcome is Lock.UNSUPPORTED:
        warn("There are no file locks here. Do not start a job that is already running.")
    return outcome is not Lock.BUSY
