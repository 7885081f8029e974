"""POSIX shell scripts. They call `sweep run`, so a job leaves the same record however it starts."""

import shlex
from collections.abc import Sequence

from emulator.sweep.folder import Job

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


def job_script(job: Job) -> str:
    command = shlex.join(["emulator", *job.command])
    return JOB.format(command=command.replace("\n", "\n# "), name=job.name)


def array_script(jobs: Sequence[Job], header: str, most_tasks: int) -> str:
    """With more jobs than an array may have tasks, each task runs several in turn."""
    tasks = min(len(jobs), most_tasks)
    flags = [" ".join(f"--job {job.name}" for job in jobs[task::tasks]) for task in range(tasks)]
    cases = [f"  {task}) set -- {text} ;;" for task, text in enumerate(flags)]
    lines = [line.strip() for line in header.strip().splitlines()]  # Slurm ignores indented ones
    return ARRAY.format(last=tasks - 1, header="\n".join(lines), cases="\n".join(cases))
