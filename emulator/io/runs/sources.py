"""From paths, globs, folders, URLs and xarray objects to undecoded, unread Datasets."""

import glob
import os
import re
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, listing, require, track
from emulator.io.catalogue import LICENCES, Cmip6, licence_of, parse_cmip6
from emulator.io.cf.view import CFView
from emulator.io.downloads import (
    NotFoundError,
    fetch,
    is_cached,
    is_url,
    plain_address,
    without_secrets,
)
from emulator.io.files import is_zarr_store, netcdf_lock
from emulator.io.netcdf import Deflated, is_netcdf, open_store
from emulator.io.runs.names import MEMBER, from_attributes, from_name
from emulator.io.runs.reading import Reading
from emulator.io.stores import Decoded, Origin, Store

NETCDF_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".met", ".wth")  # that are sought in a folder
IN_MEMORY = "the xarray Dataset"
NO_RUN = "A station's record is no model run: give it to `adjust` or `emulator weather`."


class Url(str):
    """The address of a netCDF file or a Zarr store."""


# A string is a path, glob, folder or URL.
Given = str | Cmip6 | xr.Dataset | xr.DataArray | pd.DataFrame
Item = Path | Url | xr.Dataset | xr.DataArray  # one file, store or object


@dataclass(frozen=True, eq=False)
class Source(CFView):
    """A file, store or Dataset, with its attributes undecoded and its values unread.

    Its `name` is for messages: that of the file, with folders only if another file has it too.
    """

    path: Path | None  # of a URL, only its path, which may tell what it holds
    close: Callable[[], None] = lambda: None  # closes a file of ours, which xarray then reopens
    plain_file: Path | None = None  # if we opened it, so that its values are surely those in it
    origin: Origin | None = None  # where it was fetched from
    old_names: Mapping[str, str] = field(default_factory=dict)  # of the variables that we renamed
    tables: tuple[str, ...] = ()  # the files, if it was put together from station tables
    _users: list[None] = field(default_factory=list)  # one for each `in_use` block under way
    _deflated: dict[str, Deflated | None] = field(default_factory=dict)  # by name in the file

    @property
    def file_name(self) -> str:
        return self.path.name if self.path else ""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.name,) if self.path else self.tables

    @property
    def is_our_output(self) -> bool:
        return {"emulator_version", "model_hash"} <= set(self.data.attrs)

    def relabelled(self, name: str, new_name: str, **attrs: str) -> "Source":
        """Return the same values, with another name and some other attributes for one variable."""
        data = self.data.copy()
        if new_name != name:
            data = data.drop_vars(new_name, errors="ignore").rename_vars({name: new_name})
        data.variables[new_name].attrs = data.variables[new_name].attrs | attrs
        old_names = {**self.old_names, new_name: self.old_names.get(name, name)}
        return replace(self, data=data, old_names=old_names)

    def read_quickly(self, name: str, wanted: list[Array]) -> Array | None:
        """Return some positions along each of a variable's dimensions, if there is a quick way."""
        variable = self.data.variables[name]
        if not (self.plain_file and variable.encoding.get("zlib")):
            return None
        name = self.old_names.get(name, name)
        if name not in self._deflated:
            with netcdf_lock:
                self._deflated[name] = Deflated.find(self.plain_file, name, variable.shape)
        chunks = self._deflated[name]
        return chunks.read(wanted) if chunks else None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Lock the netCDF library, and name the file in any error that reading it raises.

        The outermost block closes the file, because each open one holds a cache of its chunks.
        """
        with netcdf_lock, _naming_errors(self.name):
            self._users.append(None)
            try:
                yield
            finally:
                self._users.pop()
                if not self._users:
                    self.close()


@contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        cause = getattr(error, "strerror", None) or error
        remedy = (
            NO_RUN
            if name.lower().endswith(TABLE_SUFFIXES)
            else "If it is damaged or its download was cut short, fetch it again; otherwise "
            "leave it out."
        )
        message = f"{name} cannot be read as netCDF or Zarr ({cause}). {remedy}"
        raise EmulatorError(message) from error


def _not_found(text: str) -> EmulatorError:
    hint = ""
    if text.startswith("power:"):
        hint = f" {NO_RUN}"
    elif re.fullmatch(r"[A-Za-z\d-]+", text) and licence_of(text) in LICENCES:
        hint = f" For that CMIP6 model, write cmip6:{text}."
    return EmulatorError(f"No file or folder matches {text!r}.{hint}")


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not is_zarr_store(path):
            yield from _walk(path)
        elif path.is_dir() or path.suffix.lower() in NETCDF_SUFFIXES:
            yield path


def _paths(text: str) -> Iterator[Path | Url]:
    if is_url(text := plain_address(text)):
        yield Url(text)
        return
    literal = os.path.expanduser(text)  # noqa: PTH111 (Path would turn "" into ".")
    # A name that exists is taken as it is, even if it has the brackets or stars of a glob.
    matches = [literal] if os.path.lexists(literal) else glob.glob(literal, recursive=True)  # noqa: PTH207
    if not matches:
        raise _not_found(text)
    found = []
    for path in map(Path, sorted(matches)):
        with _naming_errors(path.name):
            found += list(_walk(path)) if path.is_dir() and not is_zarr_store(path) else [path]
    if not found:
        raise EmulatorError(f"{text} holds no netCDF file (*.nc) or Zarr store.")
    yield from found


def flatten(sources: object) -> list[Given]:
    """List the paths, globs and xarray objects that the user gave, however they were nested."""
    if isinstance(sources, xr.Dataset | xr.DataArray | Cmip6):
        return [sources]
    if isinstance(sources, pd.DataFrame | pd.Series):
        return [pd.DataFrame(sources)]
    if isinstance(sources, str | os.PathLike):
        return [parse_cmip6(os.fspath(sources)) or os.fspath(sources)]
    if isinstance(sources, xr.DataTree):
        return [_labelled(node) for node in sources.subtree if node.data_vars]
    if isinstance(sources, Mapping) and _is_catalogue(sources):
        return list(sources.values())
    if isinstance(sources, Iterable) and not isinstance(sources, Mapping | bytes):
        return [given for source in sources for given in flatten(source)]
    raise EmulatorError(
        "Training data is a path, glob, folder, URL, Dataset or DataTree, a list of them, or "
        f"{{run name: those}}, not {type(sources).__name__}."
    )


def _is_catalogue(sources: Mapping[object, object]) -> bool:
    """Tell intake-esm's {"CMIP.Lab.Model.historical.Amon.gn": Dataset} from {run name: files}."""
    return bool(sources) and all(
        isinstance(data, xr.Dataset)
        and (
            "intake_esm_dataset_key" in data.attrs
            or from_attributes(data.attrs).experiment in str(key).split(".")[1:]
        )
        for key, data in sources.items()
    )


def _labelled(node: xr.DataTree) -> xr.Dataset:
    """Return a node's data, with the attributes above it. Its path says what they leave open."""
    data = node.to_dataset()
    data.attrs = dict(ChainMap(node.attrs, *(parent.attrs for parent in node.parents)))
    path = "_".join(part for part in node.path.split("/") if part and part not in data.data_vars)
    stated, named = from_attributes(data.attrs), from_name(path)
    rest = re.sub(rf"_?{MEMBER}|[^\w.+-]", "", path)[-40:].strip("_")
    labels = {
        "experiment_id": stated.experiment or named.experiment or rest,
        "variant_label": stated.member or named.member,
    }
    return data.assign_attrs({key: label for key, label in labels.items() if label})


def _key_of(item: Item) -> object:
    """Return what is equal for two spellings of one file, and for one object given twice."""
    if isinstance(item, Url):
        return item.rstrip("/")
    return os.path.realpath(item) if isinstance(item, Path) else id(item)


def distinct(items: Iterable[Item]) -> list[Item]:
    """Return each item once, the files in order of name."""
    ordered = sorted(items, key=lambda item: item.name if isinstance(item, Path) else "")
    return list({_key_of(item): item for item in ordered}.values())


def expand(sources: object) -> list[Item]:
    """List the files and xarray objects in `sources`, each once."""
    items: list[Item] = []
    for given in flatten(sources):
        if isinstance(given, Cmip6):  # those who can use one have turned it into its stores
            raise EmulatorError(
                f"{given} stands for a model's monthly runs, to train on or to validate against. "
                "It cannot serve here: give files, or the URLs of the stores that you mean."
            )
        if isinstance(given, pd.DataFrame):
            raise EmulatorError(
                "A DataFrame serves as observations. To train on one, make a Dataset of it, with "
                "time, lat and lon."
            )
        items += _paths(given) if isinstance(given, str) else [given]
    return distinct(items)


def path_of(item: Item) -> Path | None:
    """Return the item's file. xarray remembers that from which it opened a Dataset."""
    if isinstance(item, Path):
        return item
    if isinstance(item, Url):
        return Path("/", unquote(without_secrets(item).rpartition("//")[2]))
    return Path(str(item.encoding["source"])) if item.encoding.get("source") else None


def open_source(item: Item, name: str = "", decoded: Decoded | None = None) -> Source:
    """Open an item. Messages will call it `name`, which is by default that of its file."""
    path = path_of(item)
    name = name or (path.name if path else IN_MEMORY)
    if isinstance(item, xr.DataArray):
        return Source(name, item.to_dataset(name=item.name or "unnamed"), path)
    if isinstance(item, xr.Dataset):
        return Source(name, item, path, origin=item.encoding.get("origin"))
    if isinstance(item, Url):
        return replace(_open_url(item, name, decoded or Decoded()), path=path)
    with netcdf_lock, _naming_errors(name):
        if item.is_dir():
            require("zarr", "zarr")
            data = xr.open_dataset(item, engine="zarr", decode_cf=False, consolidated=False)
            return Source(name, data, item)
        return _open_netcdf(item, name)


def _open_url(url: Url, name: str, decoded: Decoded) -> Source:
    """Open a store where it lies, or fetch a file whole. Without an ending it may be either."""
    address = without_secrets(url)
    if not (address.lower().endswith(NETCDF_SUFFIXES) or is_cached(url)):
        try:
            with _naming_errors(name):
                store = Store(url)
                return Source(name, store.dataset(decoded), None, origin=store.origin)
        except NotFoundError:
            if address.endswith((".zarr", "/")):
                raise
    file = fetch(url, check=_check_is_netcdf, max_age=0)
    with netcdf_lock, _naming_errors(name):
        return replace(_open_netcdf(file.path, name), origin=Origin(address, file.version))


def _check_is_netcdf(path: Path) -> None:
    if not is_netcdf(path):
        raise ValueError("it is no netCDF file, and no Zarr store with consolidated metadata")


def _open_netcdf(path: Path, name: str) -> Source:
    with closing(open_store(path)) as store:
        # Nothing is ever looked up by label, and the indexes for that cost more than the rest.
        data = xr.open_dataset(
            store, engine="store", decode_cf=False, cache=False, create_default_indexes=False
        )
        source = Source(name, data, path, store.close, plain_file=path)
        _load_axes(source)
    return source


def _load_axes(source: Source) -> None:
    """Read the axes and their bounds while the file is open, to save opening it again for them."""
    variables = source.data.variables
    for name in source.names:
        if source.dims(name) == (name,):
            variables[name].load()
            bounds = source.bounds(name)
            if bounds and variables[bounds].ndim == 2:
                variables[bounds].load()


# Open all that the user gave, under names that tell it apart, and leave out our own output.

# The paths, globs and objects of each run, or all under None if the reader is to find the runs.
Groups = Mapping[str | None, object]


def list_groups(sources: object) -> Groups:
    is_xarray = isinstance(sources, xr.Dataset | xr.DataTree)
    if isinstance(sources, Mapping) and not (is_xarray or _is_catalogue(sources)):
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
        elif are_several_objects and not isinstance(item, Path | Url):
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
        foreign = [item for item in found if not opened[_key_of(item)].is_our_output]
        wanted += foreign or found
    kept = [opened[_key_of(item)] for item in distinct(wanted)]
    for source in {opened[_key_of(item)] for found in searches for item in found} - set(kept):
        reading.note(
            source.name, "skipped, as this package generated it. To train on it, name it outright."
        )
    return kept


def open_groups(groups: Groups, reading: Reading) -> dict[str | None, list[Source]]:
    """Open each file once, even if several runs hold it."""
    searches = {run: [expand(given) for given in flatten(part)] for run, part in groups.items()}
    items = distinct(item for run in searches.values() for found in run for item in found)
    named = list(zip(items, source_names(items), strict=True))
    decoded = Decoded()
    opened = {
        _key_of(item): open_source(item, name, decoded) for item, name in track(named, "Opening")
    }
    return {run: _without_our_output(found, opened, reading) for run, found in searches.items()}
