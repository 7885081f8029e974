"""A web server on 127.0.0.1, which serves what a test gives it and fails as it is told to."""

import base64
import hashlib
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote


class Server:
    """Answers as Google's storage does: with ETags, ranges and checksums. Use it in `with`.

    files: {path: bytes, or a function from the query to bytes}. Other paths are sought in `folder`.
    requests: (path, the first byte that was asked for, the status) of each request so far.
    """

    def __init__(self, files=None, folder=None):
        self.files = dict(files or {})
        self.folder = folder
        self.requests = []
        self.has_ranges = self.has_checksums = self.has_etags = True
        self._faults = defaultdict(list)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def fail(self, pattern, *faults):
        """Meet the next requests whose path has `pattern` with these faults, one each.

        A fault is a status, "cut" (half of the body), "flip" (a wrong bit), or "drop" (no reply).
        """
        self._faults[pattern] += faults

    def next_fault(self, path):
        waiting = (own for pattern, own in self._faults.items() if own and re.search(pattern, path))
        return next(waiting, [None]).pop(0)

    def content(self, path, query):
        found = self.files.get(path)
        if path not in self.files and self.folder and Path(self.folder, path).is_file():
            return Path(self.folder, path).read_bytes()
        return found(query) if callable(found) else found


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server.owner
        path, _, query = self.path[1:].partition("?")
        path = unquote(path)
        fault = server.next_fault(path)
        status, first, headers, body = self._reply(server, server.content(path, query))
        if isinstance(fault, int):
            status, headers, body = fault, {"Content-Type": "text/plain"}, b"On purpose."
        server.requests.append((path, first, fault or status))
        if fault == "drop":
            return
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if fault == "flip":
            body = body[:-1] + bytes([body[-1] ^ 1])
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def _reply(self, server, body):
        if body is None:
            return 404, 0, {}, b""
        md5 = hashlib.md5(body)
        etag = f'"{md5.hexdigest()}"'
        headers = {"ETag": etag} if server.has_etags else {}
        if server.has_checksums:
            headers["x-goog-hash"] = f"md5={base64.b64encode(md5.digest()).decode()}"
        if self.headers["If-None-Match"] == etag:
            return 304, 0, headers, b""
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        if not (wanted and server.has_ranges and self.headers["If-Range"] in (None, etag)):
            return 200, 0, headers, body
        first = int(wanted[1])
        if first >= len(body):
            return 416, first, {}, b""
        headers["Content-Range"] = f"bytes {first}-{len(body) - 1}/{len(body)}"
        return 206, first, headers, body[first:]

    def log_message(self, *_):
        pass
