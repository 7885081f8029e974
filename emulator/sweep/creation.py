"""Check a whole sweep, then write its folder.

Each combination of values becomes a job: a command, with the files that it reads and writes. The
folder gets copies of all inputs, so it can be moved to a cluster. Its shell scripts call
`sweep run`, so a job leaves the same record however it starts.
"""

import hashlib
import json
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import chdir
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from emulator.core.messages import EmulatorError
from emulator.generate.writers.member_files import last_ending
from emulator.io.files import check_name, real_path, replacing
from emulator.sweep.folder import FORMAT, OWN, Job, Sweep, digest, files_of, lock, open_lock, write
from emulator.sweep.spec import NAME, Row, Spec, fill, label, read_spec

JOB = """\
#!/bin/sh
# Written by `emulator sweep create`. Unless it is done, this runs:
# {command}
CDPATH='' cd -- "$(dirname -- "$0")/.." || exit
exec "${{EMULATOR:-emulator}}" sweep run . --job {name}
"""

ARRAY = """\
#!/bin/sh
#SBATCH --array=0-{last}
{header}
# Written by `emulator sweep create`. Submit it from its folder, or give that as its argument.
# Slurm runs a copy kept elsewhere, so look for the folder that holds the original.
[ $# -gt 0 ] || set -- "$(dirname -- "$0")" . "${{SLURM_SUBMIT_DIR:-.}}"
for folder in "$@" ''; do
  [ -f "$folder/manifest.json" ] && cmp -s -- "$0" "$folder/array.sh" && break
done
if [ -z "$folder" ]; then
  echo "This sweep is not here, or has changed. Submit it again: sbatch DIR/array.sh DIR" >&2
  exit 2
fi
case ${{SLURM_ARRAY_TASK_ID:-}} in
{cases}
  *) echo "SLURM_ARRAY_TASK_ID must be a number from 0 to {last}." >&2; exit 2 ;;
esac
exec "${{EMULATOR:-emulator}}" sweep run --jobs 1 "$@" -- "$folder"
"""


@dataclass(frozen=True)
class Footprint:
    """The paths that a command reads and writes."""

    inputs: list[Path]  # files, folders and globs
    outputs: list[Path]
    members: Sequence[int] = ()  # if each output is a folder or store of members
    format: str = ""  # of those members


# Only the command line knows its commands, so it supplies this. It is given a command's words,
# and a function that finds the original of an input whose copy does not exist yet.
Inspect = Callable[[list[str], Callable[[Path], Path]], Footprint]


def create(path: Path, root: Path, inspect: Inspect) -> tuple[int, int]:
    """Write or update the folder `root`. Return the numbers of jobs and of files written."""
    check_name(root)
    try:
        spec = read_spec(path)
        jobs, copies = _plan(spec, path.absolute().parent, root.resolve(), inspect)
        writers = _writers(jobs, copies)
    except EmulatorError as error:
        raise EmulatorError(f"{path}: {error}") from error
    is_new = not root.exists() or {child.name for child in root.iterdir()} <= {"state"}
    earlier = set() if is_new else Sweep(root).copies
    for place in copies.keys() - earlier:
        if (root / place).exists():
            raise EmulatorError(f"{root / place} is in the way of an input's copy. Move it.")
    changed = [place for place in copies if not _is_copy(root / place, copies[place])]

    with open_lock(root) as held:
        if not lock(held):
            raise EmulatorError(f"Jobs are running in {root}. Wait for them, or stop them.")
        if is_new or changed or earlier != copies.keys():
            _write_manifest(root, [], earlier | copies.keys())  # nothing runs on half the inputs
        for place in earlier - copies.keys():  # a glob or a folder would still find it
            (root / place).unlink(missing_ok=True)
        for place in changed:
            with replacing(root / place) as partial:
                shutil.copyfile(copies[place], partial)
        _forget_displaced(Sweep(root), writers)
        written = _write_scripts(root, spec, jobs) + _write_manifest(root, jobs, set(copies))
    Sweep(root).warn_of_strays()
    return len(jobs), len(changed) + written


def _is_copy(copy: Path, original: Path) -> bool:
    return copy.exists() and digest(copy) == digest(original)


def _originals(text: str, matched: Path | None, home: Path, root: Path) -> dict[str, Path]:
    """Return {a file's place in the folder: its original} for one input of a job.

    An entry of [files] has `matched` a file or folder. Any other input lies in `home`.
    """
    if matched and matched.is_dir():
        found = {str(Path(text, name)): matched / name for name in files_of(".", matched)}
    elif matched:
        names = files_of(matched.name, matched.parent)  # with its companions
        found = {str(Path(text).with_name(name)): matched.with_name(name) for name in names}
    else:
        found = {name: home / name for name in files_of(text, home)}
    named = matched or home / text
    if not found:
        raise EmulatorError(f"There is no input {named}, or it is empty.")
    for source in (named, *found.values()):
        if root.is_relative_to(real_path(source)) or real_path(source).is_relative_to(root):
            raise EmulatorError(f"The input {source} overlaps {root}. Choose another -o.")
    return found


def _plan(
    spec: Spec, home: Path, root: Path, inspect: Inspect
) -> tuple[list[Job], dict[str, Path]]:
    """Return the jobs, and {a file's place in the folder: its original}."""
    find = cache(_originals)  # many jobs share an input
    jobs: list[Job] = []
    copies: dict[str, Path] = {}
    for row in spec.rows:
        try:
            job, originals = _make_job(spec, row, home, inspect)
            for text in job.inputs:
                for place, original in find(text, originals.get(text), home, root).items():
                    if copies.setdefault(place, original) != original:
                        raise EmulatorError(f"Two inputs would be copied to {place}. Rename one.")
        except EmulatorError as error:
            raise EmulatorError(f"For {label(row)}: {error}") from error
        jobs.append(job)
    return jobs, copies


def _make_job(spec: Spec, row: Row, home: Path, inspect: Inspect) -> tuple[Job, dict[str, Path]]:
    """Return a job, and the originals of its entries in [files]. `home` holds the spec."""
    places = {key: _place(key, pattern, row) for key, pattern in spec.files.items()}
    command = [fill(part, row | places) for part in spec.command]
    used = [key for key in places if any(f"{{{key}}}" in part for part in spec.command)]
    originals = {places[key]: home / fill(spec.files[key], row) for key in used}

    def original(path: Path) -> Path:
        place = _holder(path, originals)
        return originals[place] / path.relative_to(place) if place else home / path

    with chdir(home):  # some flags take a file if there is one, and text if not
        footprint = inspect(command, original)
    written_out = [_inside(path) for path in footprint.inputs if not _holder(path, originals)]
    for path in footprint.outputs:
        check_name(path)
    outputs = [_inside(path) for path in footprint.outputs]
    job = Job(_name(row), row, command, [*originals, *written_out], outputs)
    return _with_members(job, footprint), originals


def _with_members(job: Job, footprint: Footprint) -> Job:
    members = footprint.members
    if members:
        job = replace(job, retry_flags=["--resume"])
    if not members or footprint.format == "zarr":
        return job
    # Jobs may share a folder, as each writes only its own members.
    if isinstance(members, range):
        spans = [[members.start, members.stop]]
    else:
        spans = [[member, member + 1] for member in members]
    return replace(job, members=spans, ending=last_ending(footprint.format))


def _name(row: Row) -> str:
    """The values make a name readable, and their hash makes it unique."""
    pairs = sorted(row.items())
    readable = re.sub(r"[^\w.-]+", "_", "_".join(value for _, value in pairs), flags=re.ASCII)
    unique = hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:10]
    return f"{readable[:80].strip('._-') or 'job'}-{unique}"


def _place(key: str, pattern: str, row: Row) -> str:
    """Say where a match is copied. Its fixed folders are dropped, so it may come from anywhere."""
    parts = Path(pattern).parts
    varying = [position for position, part in enumerate(parts) if NAME.search(part)]
    kept = parts[varying[0] :] if varying else parts[-1:]
    return str(Path("files", key, *(fill(part, row) for part in kept)))


def _holder(path: Path, places: Iterable[str]) -> str | None:
    """Return the entry of [files] that a path is, or lies in."""
    if ".." in path.parts:
        return None
    return next((place for place in places if path.is_relative_to(place)), None)


def _inside(path: Path) -> str:
    if path.is_absolute() or ".." in path.parts or str(path).startswith("~") or not path.parts:
        raise EmulatorError(
            f"{path} is not a path inside the sweep's folder. Give a relative one without '..'; "
            "an input from elsewhere goes under [files]."
        )
    if path.parts[0] in OWN:
        raise EmulatorError(f"The sweep keeps its own files in {path.parts[0]}. Rename {path}.")
    return str(path)


def _writers(jobs: list[Job], copies: dict[str, Path]) -> dict[str, Job]:
    """Return each target's job, if no target is, holds or lies in another target or an input."""
    writers: dict[str, Job] = {}
    inputs = {*copies, *(text for job in jobs for text in job.inputs)}
    for job in jobs:
        for target in job.targets():
            other = writers.setdefault(target, job)
            if other is not job:
                raise EmulatorError(
                    f"Both {label(other.parameters)} and {label(job.parameters)} would write "
                    f"{target}. Put what tells them apart into -o. Jobs can share a folder, but no "
                    "Zarr store, if their --members are different ids, such as 0-99 and 100-199."
                )
    for path in (*writers, *inputs):
        for outer in map(str, (Path(path), *Path(path).parents)):
            writes_into_input = path in writers and outer in inputs
            lies_in_output = outer != path and outer in writers
            if writes_into_input or lies_in_output:
                raise EmulatorError(
                    f"{path} is or lies in {outer}, and a job writes one of them. "
                    "Keep each -o apart from the inputs and from the other outputs."
                )
    return writers


def _forget_displaced(sweep: Sweep, writers: dict[str, Job]) -> None:
    """A job whose files pass to another must not count as done, should it return to the spec."""
    for path in (sweep.root / "state").glob("*.json"):
        files = sweep.last_attempt(path.stem).files
        if any(writers[file].name != path.stem for file in files if file in writers):
            path.unlink()


def _write_scripts(root: Path, spec: Spec, jobs: list[Job]) -> int:
    scripts = {}
    for job in jobs:
        comment = shlex.join(["emulator", *job.command]).replace("\n", "\n# ")
        scripts[root / "jobs" / f"{job.name}.sh"] = JOB.format(command=comment, name=job.name)
    ours = f"*-{'[0-9a-f]' * 10}.sh"  # a job's name ends in ten digits of a hash
    for path in (root / "jobs").glob(ours):
        if path not in scripts:
            path.unlink()
    scripts[root / "array.sh"] = _array_script(jobs, spec.header, spec.tasks)
    return sum(write(path, text, executable=True) for path, text in scripts.items())


def _array_script(jobs: Sequence[Job], header: str, most_tasks: int) -> str:
    """With more jobs than an array may have tasks, each task runs several in turn."""
    tasks = min(len(jobs), most_tasks)
    flags = [" ".join(f"--job {job.name}" for job in jobs[task::tasks]) for task in range(tasks)]
    cases = [f"  {task}) set -- {text} ;;" for task, text in enumerate(flags)]
    lines = [line.strip() for line in header.strip().splitlines()]  # Slurm ignores indented ones
    return ARRAY.format(last=tasks - 1, header="\n".join(lines), cases="\n".join(cases))


def _write_manifest(root: Path, jobs: list[Job], copies: set[str]) -> bool:
    manifest = {"format": FORMAT, "jobs": list(map(asdict, jobs)), "copies": sorted(copies)}
    return write(root / "manifest.json", json.dumps(manifest, indent=1) + "\n")
