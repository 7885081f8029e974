"""Run the command line, in this process where that will do: a new one takes seconds to compile."""

import resource
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

from click.testing import CliRunner

from emulator.cli import main


def invoke(line, *more):
    return CliRunner().invoke(main, [*shlex.split(line), *map(str, more)], catch_exceptions=False)


def run(line, *more):
    """Return what a command prints, which must succeed."""
    result = invoke(line, *more)
    assert result.exit_code == 0, result.output
    return result.output


def refused(line, *more):
    """Return the one message of a command that must fail."""
    result = invoke(line, *more)
    assert result.exit_code != 0, result.output
    assert result.stderr.count("Error:") == 1
    return " ".join(result.stderr.split())


@contextmanager
def heeding_ctrl_c():
    """A shell's background job ignores Ctrl-C, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def start(line, **options):
    command = [sys.executable, "-m", "emulator", *shlex.split(line)]
    with heeding_ctrl_c():
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


@contextmanager
def disk_full_after(size):
    """Make the system refuse to write past this many bytes of any file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(size), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def wait_until(condition, patience=120):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
