"""Fetch what a URL holds into the user's cache folder, once.

`fetch` is the package's only door to the network. It tries again after what is transient, and goes
on where a download broke, even in another process. Each URL has one file in the cache and, beside
it, a receipt with its checksum: a file that does not fit its receipt is fetched again. Processes
that share the cache wait for one another's downloads.
"""

import base64
import hashlib
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from math import inf
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from emulator.core.messages import EmulatorError, log, require
from emulator.core.scratch import cache_folder
from emulator.io.files import Lock, crc_of_rest, try_lock

FOLDER_VARIABLE = "EMULATOR_DOWNLOADS"
GOOGLE_STORAGE = "https://storage.googleapis.com/"
PAUSES = (0.5, 1, 2, 4, 8)  # seconds, after each failure in a row
LONGEST_PAUSE = 60  # seconds, whatever a server asks for
PATIENCE = 60  # seconds without a byte, after which a connection counts as broken
TRANSIENT = {408, 416, 425, 429, 500, 502, 503, 504}  # HTTP statuses
PIECE = 2**20  # bytes
BAR: dict[str, Any] = {"delay": 2, "leave": False, "disable": None}

Check = Callable[[Path], object]  # raises ValueError if a file is not what it should be


class Download(NamedTuple):
    path: Path  # in the cache: only to be read
    version: str  # the server's ETag or time of change, if it gave one
    is_stale: bool = False  # it was due to be compared with the server's, which did not answer


class NotFoundError(EmulatorError):
    """The server says that there is nothing at this address."""


class _TransientError(Exception):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause  # seconds, if the server asked for some


def is_url(text: str) -> bool:
    return bool(re.match(r"\w[\w+.-]+:(//|:)", text))


def plain_address(url: str) -> str:
    """Turn a file's URL into its path, and a public Google bucket's into one that all can read."""
    if url.startswith("file://"):
        from urllib.request import url2pathname

        return url2pathname(urlsplit(url).path)
    return re.sub("^gs://", GOOGLE_STORAGE, url)


def without_secrets(url: str) -> str:
    """Leave out the password and the query, which may be a token, for a message or a record."""
    return re.sub(r"(?<=//)[^/]*@", "", url.partition("?")[0])


def downloads_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or cache_folder() / "downloads")


def fetch(
    url: str,
    *,
    check: Check | None = None,
    max_age: float = inf,
    version: str = "",
) -> Download:
    """Return the cache's copy of a URL, fetching it if need be. Failures are EmulatorErrors.

    check: looks at what has just arrived. What it refuses is never kept.
    max_age: the seconds after which the server is asked whether the copy is still right. If it
        does not answer, the copy is used, with a note.
    version: keeps apart copies of one address that the caller knows to differ.
    """
    entry = _Entry(url, version)
    kept = entry.whole()
    if kept and entry.age() < max_age:
        return kept
    try:
        with entry.partial_file() as partial:
            if not kept and (meanwhile := entry.whole()):
                return meanwhile
            with closing(_Transfer(entry, partial, kept)) as transfer:
                return transfer.run(check)
    except (_TransientError, OSError) as error:
        name = without_secrets(url)
        if kept:
            log.warning("%s could not be checked (%s), so the cached copy is used.", name, error)
            return kept._replace(is_stale=True)
        if isinstance(error, OSError):
            raise EmulatorError(
                f"Cannot keep {name} in {downloads_folder()}: {error.strerror}. Make room, or name "
                f"another folder in the variable {FOLDER_VARIABLE}."
            ) from error
        raise EmulatorError(
            f"{name} could not be fetched ({error}). Check the address and the network, and try "
            "again: what has arrived is kept."
        ) from None


def is_cached(url: str, version: str = "") -> bool:
    """Tell quickly whether there is a copy. Only `fetch` finds out whether it is whole."""
    with suppress(OSError):
        entry = _Entry(url, version)
        return entry.receipt.exists() and entry.path.exists()
    return False


def forget(url: str, version: str = "") -> None:
    """Have the next `fetch` ask the server, as the copy has proved useless."""
    with suppress(OSError):
        _Entry(url, version).receipt.unlink()


class _Entry:
    """The files that the cache has for one URL. Nothing in a URL can lead out of the folder."""

    def __init__(self, url: str, version: str) -> None:
        self.url = url = plain_address(url)
        words = re.sub(r"[^A-Za-z0-9-]+", "_", without_secrets(url).partition("//")[2])[-150:]
        digest = hashlib.sha256(f"{url} {version}".encode(errors="replace")).hexdigest()[:24]
        self.path = downloads_folder() / f"{digest}_{words}"
        self.receipt = self.path.with_suffix(".receipt")

    def whole(self) -> Download | None:
        """Return the copy, if there is one and it is as it arrived."""
        with suppress(OSError, ValueError, TypeError):
            checksum, version = json.loads(self.receipt.read_bytes())
            if checksum == _checksum(self.path):
                return Download(self.path, version)
        return None

    def age(self) -> float:
        """Return the seconds since the server last vouched for the copy."""
        with suppress(OSError):
            return abs(time.time() - self.receipt.stat().st_mtime)
        return inf

    @contextmanager
    def partial_file(self) -> Iterator[IO[bytes]]:
        """Wait for the file that downloads of this URL append to, and hold it alone."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.path.with_suffix(".partial")
        while True:
            with path.open("a+b") as file:
                lock = try_lock(file)
                if lock is Lock.UNSUPPORTED:
                    break
                if lock is Lock.TAKEN and _is_at(file, path):  # its last holder may have moved it
                    try:
                        yield file
                    finally:
                        if _is_at(file, path) and not path.stat().st_size:
                            _remove(path)
                    return
            time.sleep(0.05)
        # Without locks nothing can be shared, so each download has a file of its own.
        path = self.path.with_suffix(f".{secrets.token_hex(4)}.partial")
        try:
            with path.open("a+b") as file:
                yield file
        finally:
            _remove(path)

    def keep(self, partial: IO[bytes], version: str) -> Download:
        path = Path(partial.name)
        checksum = _checksum(path)
        if os.name == "nt":  # which cannot rename an open file
            partial.close()
        _version_file(path).unlink(missing_ok=True)
        self.receipt.write_text(json.dumps([checksum, version]), "utf-8")
        path.replace(self.path)
        return Download(self.path, version)


def _version_file(partial: Path) -> Path:
    """Name the file that says of which version a partial download is the start."""
    return partial.with_suffix(".version")


def _remove(partial: Path) -> None:
    _version_file(partial).unlink(missing_ok=True)
    partial.unlink(missing_ok=True)


def _is_at(file: IO[bytes], path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _checksum(path: Path) -> int:
    with path.open("rb") as file:
        return crc_of_rest(file)


class _NotModifiedError(Exception):
    """The server vouches for the copy that we have."""


class _Transfer:
    """One download, with all its tries, into a file that may hold its start already."""

    def __init__(self, entry: _Entry, partial: IO[bytes], kept: Download | None) -> None:
        from tqdm import tqdm

        self.url = entry.url
        self.name = without_secrets(entry.url)
        self.entry = entry
        self.partial = partial
        self.path = Path(partial.name)
        self.kept = kept
        # It shows only on a terminal, and only once the download has taken a while.
        self.bar = tqdm(desc=self.name[-40:], unit="B", unit_scale=True, **BAR)
        self.md5 = ""  # of the whole, if the server states it
        self.version = ""  # of the bytes in `partial`
        with suppress(OSError, ValueError):
            self.version = _version_file(self.path).read_text("utf-8")

    def run(self, check: Check | None) -> Download:
        # Nobody should wait for a server when the cache has a copy.
        pauses = () if self.kept else PAUSES
        failures = furthest = refusals = 0
        while True:
            try:
                if urlsplit(self.url).scheme in ("http", "https"):
                    self._over_http()
                else:
                    self._over_other_protocol()
                self._verify(check)
                return self.entry.keep(self.partial, self.version)
            except _NotModifiedError:
                assert self.kept
                self.entry.receipt.touch()
                return self.kept
            except ValueError as error:
                self.partial.truncate(0)
                refusals += 1
                if refusals < 2:  # it may have been spoilt on its way
                    continue
                raise EmulatorError(
                    f"{self.name} is damaged, or is not what was asked for ({error})."
                ) from error
            except _TransientError as error:
                if (size := self._size()) > furthest:  # a weak line gets there in the end
                    failures, furthest = 0, size
                if failures >= len(pauses):
                    raise
                time.sleep(min(max(error.pause, pauses[failures]), LONGEST_PAUSE))
                failures += 1

    def _size(self) -> int:
        self.partial.flush()
        return os.fstat(self.partial.fileno()).st_size

    def _verify(self, check: Check | None) -> None:
        self.partial.flush()
        if self.md5:
            with self.path.open("rb") as file:
                md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
            if base64.b64encode(md5.digest()).decode() != self.md5:
                raise ValueError("it does not have the checksum that the server states")
        if check:
            check(self.path)

    def _over_http(self) -> None:
        aiohttp, fsspec = require("aiohttp", "remote"), require("fsspec", "remote")
        headers = {"Accept-Encoding": "identity"}  # or a range would count compressed bytes
        if self._size() and self.version:
            headers |= {"Range": f"bytes={self._size()}-", "If-Range": self.version}
        elif self.kept and self.kept.version:
            is_etag = self.kept.version.endswith('"')
            headers["If-None-Match" if is_etag else "If-Modified-Since"] = self.kept.version
        timeout = aiohttp.ClientTimeout(sock_connect=PATIENCE / 3, sock_read=PATIENCE)
        client = {"timeout": timeout, "trust_env": True}  # the environment may name a proxy
        try:
            fsspec.filesystem("http", client_kwargs=client).get_file(
                self.url, self, headers=headers, raise_for_status=self._begin
            )
        except (aiohttp.InvalidURL, aiohttp.ClientSSLError, aiohttp.TooManyRedirects) as error:
            raise EmulatorError(f"{self.name} cannot be fetched ({self._cause(error)}).") from None
        except (aiohttp.ClientError, TimeoutError, fsspec.FSTimeoutError) as error:
            raise _TransientError(self._cause(error)) from None

    def _cause(self, error: Exception) -> str:
        text = re.sub(r"\w+://\S+", lambda url: without_secrets(url[0]), str(error))
        return text or "no answer"

    async def _begin(self, response: Any) -> None:
        """Judge the head of the server's reply, before any of its body is written."""
        status, headers = response.status, response.headers
        answer = f"the server answers {status} {response.reason}"
        if status == 304 and self.kept:
            raise _NotModifiedError
        version = headers.get("ETag") or headers.get("Last-Modified") or ""
        is_the_rest = headers.get("Content-Range", "").startswith(f"bytes {self._size()}-")
        if status == 416 or (status == 206 and not (is_the_rest and version == self.version)):
            self.partial.truncate(0)
            raise _TransientError(answer)
        if status in TRANSIENT:
            pause = headers.get("Retry-After", "")
            raise _TransientError(answer, int(pause) if pause.isdecimal() else 0)
        if status in (404, 410):
            raise NotFoundError(f"{self.name} does not exist: {answer}.")
        if status not in (200, 206):
            # A service says what it did not like. A web page has nothing for a message.
            said = b"" if "html" in response.content_type else await response.content.read(400)
            reason = " ".join(said.decode(errors="replace").split())
            raise EmulatorError(f"{self.name} cannot be fetched: {answer}. {reason}".strip())
        if status == 200:
            self.partial.truncate(0)
        self.bar.n = self._size()
        self.bar.total = response.content_length and self._size() + response.content_length
        self.version = version
        _version_file(self.path).write_text(version, "utf-8")
        # Google states the checksum of the stored bytes, which are ours unless it inflates them.
        stated = re.search(r"md5=([\w+/=]+)", ",".join(headers.getall("x-goog-hash", [])))
        is_as_stored = headers.get("x-goog-stored-content-encoding", "identity") == "identity"
        self.md5 = stated[1] if stated and is_as_stored else ""

    def _over_other_protocol(self) -> None:
        fsspec = require("fsspec", "remote")
        self.partial.truncate(0)
        try:
            with fsspec.open(self.url, expand=False) as file:
                shutil.copyfileobj(file, self, PIECE)
        except FileNotFoundError:
            raise NotFoundError(f"{self.name} does not exist.") from None
        except Exception as error:  # each protocol's package has errors of its own
            raise EmulatorError(f"{self.name} cannot be fetched ({self._cause(error)}).") from None

    # fsspec takes whatever has these four for a file to write to.

    def write(self, piece: bytes) -> None:
        self.partial.write(piece)
        self.bar.update(len(piece))

    def close(self) -> None:
        self.bar.close()

    read = tell = None
