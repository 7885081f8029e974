"""Turn a path as the user typed it into one that the system knows."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. `Path.expanduser` would raise on a file that is named like `~old.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
