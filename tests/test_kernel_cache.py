"""Compiled kernels are kept between processes, and nothing stale or damaged is ever run."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numba
import pytest

from emulator.kernels.cache import SUFFIX, fingerprint, read_entry, write_entry

PARTS = """
from typing import NamedTuple
from numba import njit

FACTOR = 2
OFFSET = 0

class Span(NamedTuple):
    low: int
    high: int

@njit
def scaled(value):
    return FACTOR * value
"""
CALLER = """
import kept_parts
from kept_parts import scaled
from emulator.kernels.compiling import kernel

@kernel
def width(span):
    return scaled(span.high - span.low) + kept_parts.OFFSET

def result():
    return width(kept_parts.Span(1, 4))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EMULATOR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def install(tmp_path, cache, monkeypatch):
    """Return a function that imports the two modules afresh from a new folder."""

    def forget():
        sys.modules.pop("kept_parts", None)
        sys.modules.pop("kept_caller", None)

    def install(parts=PARTS):
        site = tmp_path / f"site{len(list(tmp_path.glob('site*')))}"
        site.mkdir()
        (site / "kept_parts.py").write_text(parts)
        (site / "kept_caller.py").write_text(CALLER)
        monkeypatch.syspath_prepend(site)
        forget()
        return importlib.import_module("kept_caller")

    yield install
    forget()


def outcome(module):
    """Return the kernel's result, and how it came by its machine code."""
    return module.result(), "loaded" if module.width.stats.cache_hits else "compiled"


def test_a_copy_elsewhere_with_other_comments_loads_the_kernel(install):
    assert outcome(install()) == (6, "compiled")
    assert outcome(install("# A remark\n\n" + PARTS)) == (6, "loaded")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("FACTOR * value", "FACTOR + value", 5),  # a kernel that it calls
        ("FACTOR = 2", "FACTOR = 3", 9),  # a constant of that kernel
        ("OFFSET = 0", "OFFSET = 1", 7),  # a constant reached through a module
        ("low: int\n    high: int", "high: int\n    low: int", -6),  # the order of fields
    ],
)
def test_a_change_in_another_file_is_never_missed(install, old, new, expected):
    assert outcome(install()) == (6, "compiled")
    assert outcome(install(PARTS.replace(old, new))) == (expected, "compiled")


def test_the_methods_of_a_class_that_writes_code_count_too(install):
    def digest(helper):
        parts = PARTS.replace("OFFSET = 0", f"class OFFSET:\n    def step(self): return {helper}")
        return fingerprint(install(parts).width, ())

    assert digest(1) == digest(1) != digest(2)


def test_an_upgrade_or_another_setting_of_numba_compiles_again(install, monkeypatch):
    kernel = install().width
    digests = {fingerprint(kernel, ())}
    monkeypatch.setattr(numba, "__version__", "99.0")
    digests.add(fingerprint(kernel, ()))
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    digests.add(fingerprint(kernel, ()))
    assert len(digests) == 3


def test_a_damaged_entry_is_not_even_unpickled_and_is_replaced(install, cache, monkeypatch):
    install().result()
    (entry,) = cache.iterdir()
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    with monkeypatch.context() as patch:
        patch.setattr("emulator.kernels.cache.pickle", unpickler := Mock())
        assert outcome(install()) == (6, "compiled")
    assert not unpickler.mock_calls
    assert outcome(install()) == (6, "loaded")


def test_any_flipped_bit_cut_or_swap_of_an_entry_is_noticed(cache):
    write_entry("a", b"machine\ncode")
    entry = cache / f"a{SUFFIX}"
    whole = entry.read_bytes()
    assert read_entry("a") == b"machine\ncode"
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            entry.write_bytes(damaged)
            assert read_entry("a") is None
    (cache / f"b{SUFFIX}").write_bytes(whole)
    assert read_entry("b") is None


def test_kernels_work_where_no_folder_can_be_made(install, cache):
    cache.write_text("a file is in the way, which stops even the superuser")
    assert outcome(install()) == (6, "compiled")
    assert outcome(install()) == (6, "compiled")


def test_a_full_disk_leaves_nothing_behind(cache, monkeypatch):
    def write_part(path, content):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(cache), "write_bytes", write_part)
    write_entry("a", b"code")
    assert not list(cache.iterdir())


def test_the_least_used_entries_go_and_other_files_stay(cache, monkeypatch):
    monkeypatch.setattr("emulator.kernels.cache.MOST_ENTRIES", 3)
    for age, name in enumerate("abc"):
        write_entry(name, b"code")
        os.utime(cache / f"{name}{SUFFIX}", (age, age))
    (cache / "notes.txt").touch()
    os.utime(cache / "notes.txt", (0, 0))
    read_entry("a")
    write_entry("d", b"code")
    assert {path.stem for path in cache.iterdir()} == {"a", "c", "d", "notes"}


def test_jobs_that_start_together_on_unlike_processors_share_a_folder(install, cache):
    module = install()
    site = Path(module.__file__).parent
    command = [sys.executable, "-c", "import kept_caller; print(kept_caller.result())"]
    processors = [{}, {}, {"NUMBA_CPU_NAME": "generic"}]
    jobs = [
        subprocess.Popen(command, cwd=site, env=os.environ | processor, stdout=subprocess.PIPE)
        for processor in processors
    ]
    assert [int(job.communicate()[0]) for job in jobs] == [6, 6, 6]
    assert len(list(cache.iterdir())) == 2  # one for each processor
    assert outcome(module) == (6, "loaded")
