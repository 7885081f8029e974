"""Open all that the user gave, under names that tell it apart, and leave out our own output."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import xarray as xr

from emulator.base.messages import listing, track
from emulator.io.runs.names import from_attributes
from emulator.io.runs.reading import Reading
from emulator.io.runs.sources import (
    IN_MEMORY,
    Item,
    Source,
    distinct,
    expand,
    flatten,
    key_of,
    open_source,
    path_of,
)

# The paths, globs and objects of each run, or all under None if the reader is to find the runs.
Groups = Mapping[str | None, object]


def list_groups(sources: object) -> Groups:
    if isinstance(sources, Mapping) and not isinstance(sources, xr.Dataset):
        return {str(name): flatten(part) for name, part in sources.items()}
    return {None: flatten(sources)}


def _with_folders(path: Path, folders: int) -> str:
    return Path(*path.absolute().parts[-1 - folders :]).as_posix()


def _file_names(paths: set[Path]) -> dict[Path, str]:
    """Name each file with as few of its folders as tell it from the others."""
    names: dict[Path, str] = {}
    deepest = max((len(path.absolute().parts) for path in paths), default=0)
    for folders in range(deepest):
        tried = {path: _with_folders(path, folders) for path in paths - set(names)}
        counts = Counter(tried.values())
        names |= {path: name for path, name in tried.items() if counts[name] == 1}
    return {path: names.get(path, str(path)) for path in paths}


def _object_name(item: xr.Dataset | xr.DataArray) -> str:
    variables = [item.name] if isinstance(item, xr.DataArray) else item.data_vars
    fields = [name for name in variables if name and not str(name).endswith(("bnds", "bounds"))]
    labels = filter(None, from_attributes(item.attrs))
    return " ".join([f"{IN_MEMORY} of {listing(fields, 3)}", *labels])


def source_names(items: list[Item]) -> list[str]:
    """Return a different name for each item. Objects in memory are named by what they hold."""
    paths = [path_of(item) for item in items]
    files = _file_names({path for path in paths if path})
    are_several_objects = paths.count(None) > 1
    names = []
    for item, path in zip(items, paths, strict=True):
        if path:
            names.append(files[path])
        elif are_several_objects and not isinstance(item, Path):
            names.append(_object_name(item))
        else:
            names.append(IN_MEMORY)
    counts = Counter(names)
    return [
        name if counts[name] == 1 or path else f"{name} (number {place})"
        for place, (name, path) in enumerate(zip(names, paths, strict=True), 1)
    ]


def _without_our_output(
    searches: list[list[Item]], opened: dict[object, Source], reading: Reading
) -> list[Source]:
    """Skip generated files that a folder or glob turned up beside others."""
    wanted: list[Item] = []
    for found in searches:
        foreign = [item for item in found if not opened[key_of(item)].is_our_output]
        wanted += foreign or found
    kept = [opened[key_of(item)] for item in distinct(wanted)]
    for source in {opened[key_of(item)] for found in searches for item in found} - set(kept):
        reading.note(
            source.name, "skipped, as this package generated it. To train on it, name it outright."
        )
    return kept


def open_groups(groups: Groups, reading: Reading) -> dict[str | None, list[Source]]:
    """Open each file once, even if several runs hold it."""
    searches = {run: [expand(given) for given in flatten(part)] for run, part in groups.items()}
    items = distinct(item for run in searches.values() for found in run for item in found)
    named = list(zip(items, source_names(items), strict=True))
    opened = {key_of(item): open_source(item, name) for item, name in track(named, "Opening")}
    return {run: _without_our_output(found, opened, reading) for run, found in searches.items()}
