"""Run jobs as processes, record how each one ends, and report their status."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from emulator.core.messages import EmulatorError, listing, log, warn
from emulator.core.threads import available_cores
from emulator.sweep.folder import (
    DONE,
    STATES,
    Attempt,
    Job,
    Sweep,
    clear_way,
    files_of,
    lock,
    open_lock,
)
from emulator.sweep.spec import label

EMULATOR = [sys.executable, "-P", "-m", "emulator"]  # -P: nothing in the folder is a module
Entry = dict[str, Any]  # a job and its status, in values that fit in JSON


def run(
    root: Path, workers: int | None, where: Sequence[tuple[str, str]], names: Sequence[str]
) -> int:
    """Run the chosen jobs that are not done, and return how many failed."""
    Sweep(root)  # before a lock file is left in a folder that is no sweep
    with open_lock(root) as held:
        if not lock(held, shared=True):
            raise EmulatorError(f"{root} is being written. Try again when `sweep create` ends.")
        sweep = Sweep(root)
        chosen = sweep.select(where, names)
        jobs = [job for job in chosen if sweep.status(job) != DONE]
        workers = max(1, min(workers or available_cores(), len(jobs)))
        threads = max(1, available_cores() // workers)
        log.info(f"{len(chosen) - len(jobs)} done before, {len(jobs)} to run.")
        return _Runner(sweep, jobs, held, threads).run(workers)


@dataclass(eq=False)
class _StartedJob:
    job: Job
    process: "subprocess.Popen[bytes]"
    held: IO[bytes]  # the job's lock
    log_start: int  # where this attempt's output begins in the job's log


class _Runner:
    def __init__(self, sweep: Sweep, jobs: list[Job], held: IO[bytes], threads: int) -> None:
        self.sweep = sweep
        self.jobs = jobs
        self.held = held  # the sweep's lock
        self.threads = threads  # for each job
        self.running: list[_StartedJob] = []
        self.ended = 0
        self.failed = 0

    def run(self, workers: int) -> int:
        waiting = deque(self.jobs)
        try:
            while waiting or self.running:
                for _ in range(min(len(waiting), workers - len(self.running))):
                    job = waiting.popleft()
                    if not self._claim(job):
                        log.info(f"{label(job.parameters)} is running elsewhere; it can wait.")
                        waiting.append(job)
                time.sleep(0.05)
                for started in list(self.running):
                    if started.process.poll() is not None:
                        self._finish(started)
        finally:
            for started in self.running:
                started.process.terminate()
            for started in list(self.running):
                started.process.wait()
                self._finish(started)
        return self.failed

    def _claim(self, job: Job) -> bool:
        """Start a job, unless another runner holds it."""
        with ExitStack() as release:
            held = release.enter_context(open_lock(self.sweep.root, job.name))
            if not lock(held):
                return False
            try:
                if self.sweep.outcome(job) == DONE:
                    self._report(job, failure="")
                else:
                    self._start(job, held)
                    release.pop_all()  # the lock now lasts until `_finish`
            except (EmulatorError, OSError) as error:
                self._report(job, str(error))
        return True

    def _start(self, job: Job, held: IO[bytes]) -> None:
        sweep = self.sweep
        missing = [text for text in job.inputs if not any(files_of(text, sweep.root))]
        if missing:
            raise EmulatorError(f"Missing: {listing(missing)}. Run `emulator sweep create` again.")
        fingerprint = sweep.fingerprint(job)
        clear_way(sweep, job)
        sweep.save(job.name, Attempt(fingerprint, job.targets()))
        name, *arguments = job.command
        command = [name, "--resume", *arguments] if job.resumes else job.command
        # The job holds the locks too, since it may outlive a runner that is killed.
        locks = [held.fileno(), self.held.fileno()] if os.name == "posix" else []
        sweep.log(job).parent.mkdir(exist_ok=True)
        with sweep.log(job).open("ab", buffering=0) as file:
            file.write(os.fsencode(f"$ emulator {shlex.join(command)}\n"))
            log_start = file.tell()
            process = subprocess.Popen(
                [*EMULATOR, *command],
                cwd=sweep.root,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | {"EMULATOR_THREADS": str(self.threads)},
                pass_fds=locks,
            )
        self.running.append(_StartedJob(job, process, held, log_start))

    def _finish(self, started: _StartedJob) -> None:
        self.running.remove(started)
        sweep = self.sweep
        job = started.job
        with started.held:
            output = sweep.log(job).read_bytes()[started.log_start :].decode(errors="replace")
            attempt = sweep.last_attempt(job.name)
            attempt.message = _failure(started.process.returncode, output)
            attempt.files = sorted({*attempt.files, *sweep.written(job)})
            if not attempt.message:
                attempt.done = True
                shutil.rmtree(sweep.root / "outdated" / job.name, ignore_errors=True)
            sweep.save(job.name, attempt)
            _, failure = sweep.outcome(job)  # inputs may have changed, or outputs gone, meanwhile
        self._report(job, failure)
        for line in output.splitlines():
            if line.startswith("Warning: "):  # few people read the log of a job that is done
                warn(line.removeprefix("Warning: "))

    def _report(self, job: Job, failure: str) -> None:
        self.ended += 1
        if failure:
            self.failed += 1
        outcome = f"failed: {failure}" if failure else "done"
        log.info(f"[{self.ended}/{len(self.jobs)}] {label(job.parameters)} {outcome}")


def _failure(status: int, output: str) -> str:
    """Find out from a job's exit status and output why it failed, if it did."""
    if status == 0:
        return ""
    if status < 0:
        return f"Killed by signal {-status}, perhaps for want of memory or time."
    _, has_message, message = f"\n{output}".rpartition("\nError: ")
    if has_message:
        return message.strip()
    lines = output.strip().splitlines()
    if not lines:
        return f"Exit status {status}."
    return lines[-1].replace("Aborted!", Attempt.message)  # a traceback ends with its cause


def entries(root: Path, where: Sequence[tuple[str, str]]) -> list[Entry]:
    """Describe the chosen jobs, as `sweep status` reports them."""
    sweep = Sweep(root)
    found = []
    for job in sweep.select(where):
        state, message = sweep.status(job)
        about = {"name": job.name, "parameters": job.parameters, "outputs": job.outputs}
        found.append(about | {"state": state, "message": message, "log": str(sweep.log(job))})
    sweep.warn_of_strays()
    return found


def as_json(jobs: Sequence[Entry]) -> str:
    counts = {state: sum(job["state"] == state for job in jobs) for state in STATES}
    return json.dumps({"counts": counts, "jobs": jobs}, indent=2)


def as_text(jobs: Sequence[Entry]) -> str:
    """Count the states of all jobs and of those with each value, then list the failures."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    counts["all"].update(job["state"] for job in jobs)
    for parameter in jobs[0]["parameters"]:
        for job in jobs:
            counts[f"{parameter}={job['parameters'][parameter]}"][job["state"]] += 1
    width = max(map(len, counts))
    lines = [" " * width + "".join(f"{state:>10}" for state in STATES)]
    for title, count in counts.items():
        lines.append(title.ljust(width) + "".join(f"{count[state]:>10}" for state in STATES))
    for job in jobs:
        if job["state"] == "failed":
            lines += ["", f"{label(job['parameters'])} failed: {job['message']}"]
            lines += [f"  Log: {job['log']}"]
    return "\n".join(lines)
