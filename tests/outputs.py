"""Look into what was written, and step into a writer while it works."""

from pathlib import Path

from emulator.generate.monthly import MonthlySource

# For each format, a name and the keywords of `write`.
FORMATS = {
    "netcdf": ("out", {}),
    "npy": ("out", {"format": "npy"}),
    "zarr": ("out.zarr", {}),
}


def contents(root):
    """Return every file below a folder, hidden ones too, as {relative name: bytes}."""
    files = (path for path in Path(root).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def before_member(monkeypatch, member, action):
    """Call `action` once, when a writer on one thread is about to make this member."""
    draws = MonthlySource.draws
    pending = [action]

    def interrupted(self, members):
        if member in members and pending:
            pending.pop()()
        return draws(self, members)

    monkeypatch.setattr(MonthlySource, "draws", interrupted)


def fail_in_member(monkeypatch, member, error):
    """Let the member's first variable be written, and stop at its second."""
    fill = MonthlySource.fill
    reached = []
    before_member(monkeypatch, member, lambda: reached.append(member))

    def failing(self, pool, draws, outs, *rest, **options):
        if reached and 1 in outs:
            raise error
        fill(self, pool, draws, outs, *rest, **options)

    monkeypatch.setattr(MonthlySource, "fill", failing)


def limit_blocks(monkeypatch, size):
    """Make writers hold so many bytes at a time, as if the output were large."""
    monkeypatch.setattr("emulator.generate.source.BLOCK_BYTES", size)


def stop():
    raise KeyboardInterrupt
