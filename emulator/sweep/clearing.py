"""Move old results out of a job's way, so that it starts afresh and nothing is lost.

Whatever a job then finds there after a kill is safe to resume from.
"""

import shutil
from itertools import count

from emulator.base.messages import warn
from emulator.io.member_files import files_by_member
from emulator.sweep.files import lock, open_lock
from emulator.sweep.folder import Job, Sweep
from emulator.sweep.spec import label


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
    return sweep.record(job.name).fingerprint == sweep.fingerprint(job)


def _set_aside(sweep: Sweep, job: Job) -> None:
    """The job's own files wait in `outdated` until it succeeds. Any others are kept for good."""
    if _is_current(sweep, job):
        return
    own = set(sweep.record(job.name).files)
    outdated = sweep.root / "outdated" / job.name
    numbered = (sweep.root / "kept" / f"{job.name}-{number}" for number in count(1))
    kept = next(folder for folder in numbered if not folder.exists())
    for file in sweep.in_the_way(job):
        place = (outdated if file in own else kept) / file
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(place, ignore_errors=True)
        shutil.move(sweep.root / file, place)
    if kept.exists():
        warn(f"Files that {label(job.parameters)} did not write were in its way. See {kept}.")
