"""Downloads arrive whole and once, whatever the server and the cache do."""

import subprocess
import sys

import numpy as np
import pytest

from emulator import EmulatorError
from emulator.io import downloads
from emulator.io.downloads import fetch
from emulator.io.files import Lock

CONTENT = np.random.default_rng(0).bytes(3_000_000)


@pytest.fixture
def url(server):
    server.files["a.bin"] = CONTENT
    return f"{server.url}/a.bin"


def test_a_second_fetch_asks_nothing(server, url):
    assert fetch(url).path.read_bytes() == fetch(url).path.read_bytes() == CONTENT
    assert len(server.requests) == 1


@pytest.mark.parametrize("faults", [(503, 429, 500), ("drop",), ("flip",), ("cut",) * 4])
@pytest.mark.parametrize("has_ranges", [True, False])
def test_what_is_transient_is_tried_again(server, url, faults, has_ranges):
    server.has_ranges = has_ranges
    server.fail("a.bin", *(faults if has_ranges else faults[:3]))
    assert fetch(url).path.read_bytes() == CONTENT


@pytest.mark.parametrize(("status", "words"), [(404, "does not exist"), (403, "403.*On purpose")])
def test_what_is_lasting_is_refused_at_once(server, url, status, words):
    server.fail("a.bin", status)
    with pytest.raises(EmulatorError, match=f"a.bin .*{words}"):
        fetch(url)
    assert len(server.requests) == 1
    assert not list(downloads.downloads_folder().iterdir())


@pytest.mark.parametrize("later", [CONTENT, CONTENT[::-1]], ids=["same", "changed"])
def test_a_broken_download_goes_on_unless_the_file_has_changed(server, url, later):
    server.has_checksums = False
    server.fail("a.bin", "cut", *[503] * 3)
    with pytest.raises(EmulatorError, match=r"503.*what has arrived is kept"):
        fetch(url)
    server.files["a.bin"] = later
    assert fetch(url).path.read_bytes() == later
    assert (server.requests[-1][1] > 0) == (later == CONTENT)


@pytest.mark.parametrize("damage", [b"", b"[1]", CONTENT[:-1] + b"x"], ids=len)
@pytest.mark.parametrize("suffix", ["", ".receipt"])
def test_a_damaged_entry_is_fetched_again(url, damage, suffix):
    fetch(url).path.with_suffix(suffix).write_bytes(damage)
    assert fetch(url).path.read_bytes() == CONTENT


def test_what_fails_its_check_is_not_kept(url):
    with pytest.raises(EmulatorError, match="not what was asked for"):
        fetch(url, check=lambda path: int(path.read_bytes()))
    assert not list(downloads.downloads_folder().iterdir())


def test_an_old_copy_is_compared_with_the_server_and_serves_if_that_is_down(server, url, caplog):
    fetch(url)
    assert not fetch(url, max_age=0).is_stale
    assert server.requests[-1][2] == 304
    server.files["a.bin"] = b"new"
    assert fetch(url, max_age=0).path.read_bytes() == b"new"
    server.fail("a.bin", 503)
    assert fetch(url, max_age=0).is_stale
    assert "the cached copy is used" in caplog.text


def test_no_address_leads_out_of_the_cache_or_shows_its_secrets(server):
    server.files["x"] = b"1"
    host = server.url.removeprefix("http://")
    path = fetch(f"http://me:secret@{host}/a/../../x?token=secret").path
    assert path.parent == downloads.downloads_folder()
    assert "secret" not in path.name
    with pytest.raises(EmulatorError) as caught:
        fetch(f"http://me:secret@{host}/{'y' * 400}?token=secret")
    assert "secret" not in str(caught.value)


def test_two_processes_share_one_download(server, url):
    code = f"from emulator.io.downloads import fetch; print(fetch({url!r}).path.stat().st_size)"
    server.fail("a.bin", "cut")  # so that the first holds it for a while
    runs = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in "ab"]
    assert [int(run.communicate()[0]) for run in runs] == [len(CONTENT)] * 2
    assert len(server.requests) == 2


def test_it_works_where_files_cannot_be_locked(server, url, monkeypatch):
    monkeypatch.setattr(downloads, "try_lock", lambda _: Lock.UNSUPPORTED)
    server.fail("a.bin", "cut")
    assert fetch(url).path.read_bytes() == CONTENT


def test_a_cache_that_cannot_be_written_names_the_remedy(url, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EMULATOR_DOWNLOADS", str(tmp_path / "file/below"))
    with pytest.raises(EmulatorError, match="another folder in the variable EMULATOR_DOWNLOADS"):
        fetch(url)
