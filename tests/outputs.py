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


def stop():
    raise KeyboardInterrupt
