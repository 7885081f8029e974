"""Read regions that are drawn as polygons: their names, and their outlines in degrees."""

import json
import os
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from emulator.core.arrays import Array
from emulator.core.grid import SAME_PLACE
from emulator.core.messages import EmulatorError, listing, log, require
from emulator.io.tables import local_file, read_text
from emulator.places.outlines import Outline, enclosed, jumps, polygons_in

TEXT_SUFFIXES = (".geojson", ".json")
SUFFIXES = (*TEXT_SUFFIXES, ".shp", ".gpkg")
PIECES = 200  # into which an edge as long as its whole shape is cut before it is unprojected


class Shapes(NamedTuple):
    names: list[str]
    outlines: list[Outline]  # valid, and within ±180° of longitude


class Layer(NamedTuple):
    """Shapes as their source has them."""

    source: str
    geometries: Array  # (features,) of shapely objects, or None
    columns: dict[str, Any]  # each (features,)
    crs: Any  # None where it is not stated


def read_shapes(source: Any, names: str | None = None) -> Shapes:
    """Read a file, a GeoDataFrame, GeoJSON, or {name: polygon or box}. `names` is a column."""
    layer = _layer(source)
    if not len(layer.geometries):
        raise EmulatorError(f"{layer.source} holds no shapes.")
    labels = choose_names(layer.source, layer.columns, len(layer.geometries), names)
    unproject = _Unprojection(layer)
    pieces: dict[str, list[Outline]] = {}
    for label, geometry in zip(labels, layer.geometries, strict=True):
        polygons = polygons_in(geometry)
        if not len(polygons) and geometry is not None and not geometry.is_empty:
            raise EmulatorError(
                f"{layer.source}: {label} is a {geometry.geom_type}, which has no area. Give "
                "polygons. For points, use --cells (cells=)."
            )
        pieces.setdefault(label, []).extend(unproject(label, polygon) for polygon in polygons)
    for way, guessed in unproject.guesses.items():
        log.warning(
            f"{layer.source}: edges of over 180° were taken to run {way} in "
            f"{listing(dict.fromkeys(guessed))}. To say otherwise, add a point along each."
        )
    return Shapes(list(pieces), [_joined(outlines) for outlines in pieces.values()])


def _joined(outlines: list[Outline]) -> Outline:
    return outlines[0] if len(outlines) == 1 else shapely.union_all(outlines)


class _Unprojection:
    """Turns a layer's polygons into outlines, and lists the ambiguous edges that it met."""

    def __init__(self, layer: Layer) -> None:
        self.source = layer.source
        self.guesses: dict[str, list[str]] = {}
        self.transformer = None
        self.is_projected = False
        if layer.crs not in (None, "EPSG:4326"):
            pyproj = require("pyproj", "regions")
            try:
                crs = pyproj.CRS(layer.crs)
                self.is_projected = not crs.is_geographic or crs.is_derived
                self.transformer = pyproj.Transformer.from_crs(
                    crs, "EPSG:4326", always_xy=True, force_over=not self.is_projected
                )
            except pyproj.exceptions.ProjError as error:
                raise EmulatorError(
                    f"{self.source}: its coordinates cannot be turned into degrees ({error}). "
                    "Save it with a known coordinate system, such as EPSG:4326."
                ) from error

    def __call__(self, label: str, polygon: Outline) -> Outline:
        if self.is_projected:  # An edge that is straight on the map bends in degrees.
            polygon = shapely.segmentize(polygon, polygon.envelope.length / 4 / PIECES or 1)
        shell, *holes = (self._enclosed(label, ring) for ring in shapely.get_rings(polygon))
        return shell.difference(shapely.union_all(holes)) if holes else shell

    def _enclosed(self, label: str, ring: Any) -> Outline:
        lon, lat = shapely.get_coordinates(ring).T
        if self.transformer:
            lon, lat = self.transformer.transform(lon, lat)
        if not (np.all(np.abs(lat) <= 90 + SAME_PLACE) and np.all(np.abs(lon) <= 360 + SAME_PLACE)):
            raise EmulatorError(
                f"{self.source}: {label} does not lie on the globe. Give longitude before "
                "latitude, in degrees, or state the projection (a shapefile's is its .prj file)."
            )
        lat = np.clip(lat, -90, 90)
        lengths = np.abs(np.diff(lon))
        if self.is_projected:
            return enclosed(lon, lat, lengths > 180)
        jumping = jumps(lon, lat)
        if np.any((lengths > 180) & (lengths < 360 - SAME_PLACE)):
            way = "the short way round" if jumping.any() else "as drawn"
            self.guesses.setdefault(way, []).append(label)
        return enclosed(lon, lat, jumping)


def _layer(source: Any) -> Layer:
    if isinstance(source, str | os.PathLike):
        path = local_file(source)
        return _read(path.name, _readable(path))
    if hasattr(source, "crs"):
        return _of_frame(source)
    if not isinstance(source, Mapping):
        source = source.__geo_interface__
    if isinstance(source.get("type"), str):
        return _read("The GeoJSON", json.dumps(source, default=str).encode())
    geometries = [_shape(str(name), shape) for name, shape in source.items()]
    return Layer("The regions", np.array(geometries, object), {"name": list(source)}, None)


def _of_frame(frame: Any) -> Layer:
    """Take a GeoDataFrame or a GeoSeries. An index of text, or one with a name, holds names."""
    columns = {
        str(title): frame[title].tolist()
        for title in getattr(frame, "columns", ())
        if frame[title].dtype != "geometry"
    }
    if frame.index.name is not None or frame.index.inferred_type == "string":
        columns = {str(frame.index.name or "name"): frame.index.tolist()} | columns
    return Layer(f"The {type(frame).__name__}", frame.geometry.to_numpy(), columns, frame.crs)


def _shape(name: str, shape: Any) -> Any:
    if isinstance(shape, shapely.Geometry):
        return shape
    edges = list(shape) if np.iterable(shape) else []
    is_box = len(edges) == 4 and all(isinstance(edge, Real) for edge in edges)
    if not (is_box and -90 <= edges[0] < edges[1] <= 90 and np.all(np.abs(edges) <= 360)):
        raise EmulatorError(
            f"The region {name} must be a shapely polygon, or a box (south, north, west, east) in "
            f"degrees with south < north, not {shape!r:.80}."
        )
    south, north, west, east = edges
    width = 360 if east - west >= 360 else (east - west) % 360
    west = west % 360 - 360
    return shapely.segmentize(shapely.box(west, south, west + width, north), 90)


def _readable(path: Path) -> str | bytes:
    """Return GeoJSON as UTF-8, or the name by which GDAL opens a file of shapes, zipped or not."""
    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        return read_text(path).encode()
    if suffix in SUFFIXES:
        return str(path.absolute())
    if suffix != ".zip":
        raise EmulatorError(
            f"{path.name} is neither a netCDF mask nor a file of shapes, whose name ends in one of "
            f"{listing([*SUFFIXES, '.zip'])}."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except zipfile.BadZipFile as error:
        raise EmulatorError(f"{path.name} is no zip file, or is cut short.") from error
    visible = [member for member in members if not Path(member).name.startswith(".")]
    shapefiles = [member for member in visible if member.lower().endswith(".shp")]
    found = shapefiles or [member for member in visible if member.lower().endswith(SUFFIXES)]
    if len(found) != 1:
        raise EmulatorError(
            f"{path.name} must hold one file of shapes, but holds {listing(found) or 'none'}. "
            "Unpack it, and name the file."
        )
    return f"/vsizip/{{{path.absolute()}}}/{found[0]}"


def _read(name: str, file: str | bytes) -> Layer:
    pyogrio = require("pyogrio", "regions")
    try:
        with warnings.catch_warnings():
            # GDAL mends both, and neither changes an outline.
            warnings.filterwarnings("ignore", "Several features with id|Non closed ring")
            layer = _only_layer(name, pyogrio.list_layers(file))
            about, _, geometries, columns = pyogrio.raw.read(file, layer=layer, force_2d=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise EmulatorError(
            f"{name} cannot be read as shapes ({error}). Is it cut short? A shapefile needs its "
            ".shx, .dbf and .prj files beside it."
        ) from error
    except UnicodeDecodeError as error:
        raise EmulatorError(
            f"{name}: its names are not in the encoding that it states. Save it again as UTF-8."
        ) from error
    titled = dict(zip(about["fields"], columns, strict=True))
    return Layer(name, shapely.from_wkb(geometries, on_invalid="fix"), titled, about["crs"])


def _only_layer(name: str, layers: Array) -> int:
    """Pick the position of the polygons among a file's layers, each a title and a kind."""
    drawn = [position for position, (_, kind) in enumerate(layers) if kind is not None]
    areal = [position for position in drawn if not re.search("Point|Line", layers[position, 1])]
    found = areal or drawn
    if len(found) != 1:
        raise EmulatorError(
            f"{name} must hold one layer of polygons, but holds "
            f"{listing(layers[found, 0]) or 'none'}. Save one by itself, or pass "
            "`geopandas.read_file(path, layer=...)`."
        )
    return found[0]


# The column that names the regions

# Titles of columns that hold names, the likeliest first.
_TITLES = (
    r"names?",
    r"regions?|label",
    r"name.*|.*name",
    r"acronym|abbrevs?|code|iso.*",
    r"id|.*_id",
)


def choose_names(
    source: str, columns: Mapping[str, Sequence[Any]], count: int, wanted: str | None
) -> list[str]:
    """Return a name for each of `count` shapes. Shapes that share a name are one region."""
    texts = {title: [_text(value) for value in values] for title, values in columns.items()}
    if wanted is not None:
        return _stated(source, texts, wanted)
    ranked = sorted(texts, key=_rank)
    usable = [title for title in ranked if _can_name(title, texts[title])]
    # A repeated name may be two places, such as two counties named Washington.
    distinct = [title for title in usable if len(set(texts[title])) == count]
    if distinct:
        say = log.info if distinct[0] == ranked[0] else log.warning
        say(f"{source}: regions are named by the column {distinct[0]}. {_choice(texts)}")
        return texts[distinct[0]]
    if usable and _rank(usable[0]) < len(_TITLES):
        names = texts[usable[0]]
        repeated = [name for name, times in Counter(names).items() if times > 1]
        log.warning(f"{source}: shapes that share a {usable[0]} were joined: {listing(repeated)}.")
        return names
    if count > 1:
        log.warning(f"{source} has no column of names, so its regions are numbered from 0.")
    return [str(number) for number in range(count)]


def _stated(source: str, texts: Mapping[str, list[str]], wanted: str) -> list[str]:
    alike = [title for title in texts if title.casefold() == str(wanted).casefold()]
    if not alike:
        raise EmulatorError(f"{source} has no column {wanted!r}. {_choice(texts)}")
    names = texts[wanted if wanted in texts else alike[0]]
    if not all(names):
        raise EmulatorError(
            f"{source}: shape {names.index('') + 1} has no {wanted}. {_choice(texts)}"
        )
    return names


def _choice(texts: Mapping[str, list[str]]) -> str:
    return f"--region-names (region_names=) can pick: {listing(texts, 20) or 'none'}."


def _rank(title: str) -> int:
    matches = (rank for rank, rule in enumerate(_TITLES) if re.fullmatch(rule, title, re.I))
    return next(matches, len(_TITLES))


def _can_name(title: str, texts: list[str]) -> bool:
    """Under an unknown title only words do: numbers are likelier an area or a population."""
    are_numbers = all(re.fullmatch(r"[-+.\de]+", text) for text in texts)
    return all(texts) and (_rank(title) < len(_TITLES) or not are_numbers)


def _text(value: Any) -> str:
    """Write a value as a name, which is empty for a missing one."""
    text = str(value).strip()
    if isinstance(value, str):
        return text
    return "" if text in ("None", "nan", "<NA>", "NaT") else text.removesuffix(".0")
