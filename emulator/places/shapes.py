"""Read regions that are drawn as polygons: their names, and their outlines in degrees.

Each kind of source first becomes a `Layer`, a table of geometries in their own coordinates.
"""

import json
import os
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
import shapely.geometry
from shapely.errors import ShapelyError

from emulator.core.arrays import Array
from emulator.core.grid import SAME_PLACE, box_width
from emulator.core.messages import EmulatorError, choice, listing, log, option, require
from emulator.io.files import local_file
from emulator.io.rows import read_text
from emulator.places.outlines import (
    FULL_WIDTH,
    MOST_CROSSINGS,
    Outline,
    areas,
    enclosed,
    is_tangled,
    jumps,
    polygons_in,
)

TEXT_SUFFIXES = (".geojson", ".json")
SUFFIXES = (*TEXT_SUFFIXES, ".shp", ".gpkg")
PIECES = 200  # into which an edge as long as its whole shape is cut before it is unprojected


class Shapes(NamedTuple):
    names: list[str]
    outlines: list[Outline]  # valid, and within ±180° of longitude

    @property
    def areas(self) -> Array:
        """The (regions,) steradians."""
        return areas(np.array(self.outlines, object))


class Layer(NamedTuple):
    """Shapes as their source has them."""

    source: str
    geometries: Array  # (features,) of shapely objects, or None
    columns: dict[str, Any]  # each (features,)
    crs: Any  # None where it is not stated
    ids: list[Any] | None = None  # (features,) what its source numbers them by, if it says
    is_clockwise: bool = False  # a shapefile's rings run that way
    is_typed: bool = False  # by hand, where an edge may jump the date line. A GIS draws it long.


def read_shapes(source: Any, names: str | None = None) -> Shapes:
    """Read a file, a GeoDataFrame, GeoJSON, or {name: polygon or box}. `names` is a column."""
    layer = _layer(source)
    if not len(layer.geometries):
        raise EmulatorError(f"{layer.source} holds no shapes.")
    labels = choose_names(layer, names)
    unproject = _Unprojection(layer)
    pieces: dict[str, list[Outline]] = {}
    for label, geometry in zip(labels, layer.geometries, strict=True):
        polygons = polygons_in(geometry)
        if not len(polygons) and geometry is not None and not geometry.is_empty:
            raise EmulatorError(
                f"{layer.source}: {label} is a {geometry.geom_type}, which has no area. Give "
                f"polygons. For points, use {option('cells')}."
            )
        pieces.setdefault(label, []).extend(unproject(label, polygon) for polygon in polygons)
    if unproject.jumped:
        log.warning(
            f"{layer.source}: edges of over 180° were taken to cross the date line in "
            f"{listing(dict.fromkeys(unproject.jumped))}. To say otherwise, add a point along each."
        )
    return Shapes(list(pieces), [_joined(outlines) for outlines in pieces.values()])


def _joined(outlines: list[Outline]) -> Outline:
    return outlines[0] if len(outlines) == 1 else shapely.union_all(outlines)


class _Unprojection:
    """Turns a layer's polygons into outlines, and lists those that jump the date line."""

    def __init__(self, layer: Layer) -> None:
        self.source = layer.source
        self.layer = layer
        self.jumped: list[str] = []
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
        outer, *inner = (self._degrees(label, ring) for ring in shapely.get_rings(polygon))
        shell = enclosed(*outer, self._jumps(label, *outer))
        holes = [_hole_in(shell, *ring) for ring in inner]
        return shell.difference(shapely.union_all(holes)) if holes else shell

    def _degrees(self, label: str, ring: Any) -> tuple[Array, Array]:
        lon, lat = shapely.get_coordinates(ring).T
        if self.transformer:
            lon, lat = self.transformer.transform(lon, lat)
        if not (np.all(np.abs(lat) <= 90 + SAME_PLACE) and np.all(np.abs(lon) <= 360 + SAME_PLACE)):
            raise EmulatorError(
                f"{self.source}: {label} does not lie on the globe. Give longitude before "
                "latitude, in degrees, or state the projection (a shapefile's is its .prj file)."
            )
        if is_tangled(np.unwrap(lon, period=360), lat):
            raise EmulatorError(
                f"{self.source}: {label} crosses itself more than {MOST_CROSSINGS:,} times. Give "
                "its points in their order along the border."
            )
        return lon, np.clip(lat, -90, 90)

    def _jumps(self, label: str, lon: Array, lat: Array) -> Array:
        lengths = np.abs(np.diff(lon))
        if self.is_projected:
            return np.asarray(lengths > 180)
        jumping = jumps(lon, lat, clockwise=self.layer.is_clockwise, may_jump=self.layer.is_typed)
        if jumping is None:
            edge = int(np.argmax(lengths))
            west, east = sorted(lon[edge : edge + 2])
            new, old = (west + 360, west) if west <= 0 else (east - 360, east)
            raise EmulatorError(
                f"{self.source}: {label} has an edge from {west:g} to {east:g}, which could run "
                "either way round the globe. If it spans the map, add a point in the middle of "
                f"each such edge. If it crosses the date line, write {new:g} for {old:g}."
            )
        if np.any(jumping & (lengths < FULL_WIDTH)):
            self.jumped.append(label)
        return jumping


def _hole_in(shell: Outline, lon: Array, lat: Array) -> Outline:
    """Read a hole's long edges in the way that keeps it within its shell."""
    is_long = np.abs(np.diff(lon)) > 180
    if not is_long.any():
        return enclosed(lon, lat, is_long)
    readings = [enclosed(lon, lat, is_long), enclosed(lon, lat, np.zeros_like(is_long))]
    return min(readings, key=lambda hole: (hole.is_empty, round(hole.difference(shell).area, 6)))


def _layer(source: Any) -> Layer:
    if isinstance(source, str | os.PathLike):
        return _of_file(local_file(source))
    if hasattr(source, "crs"):
        return _of_frame(source)
    if not isinstance(source, Mapping):
        source = source.__geo_interface__
    if isinstance(source.get("type"), str):
        return _of_geojson("The GeoJSON", json.dumps(source, default=str))
    names = Counter(map(_text, source))
    if alike := [repr(name) for name in source if names[_text(name)] > 1]:
        raise EmulatorError(f"The regions {listing(alike)} would get one name. Rename them.")
    geometries = np.array([_shape(str(name), shape) for name, shape in source.items()], object)
    return Layer("The regions", geometries, {"name": list(source)}, None, is_typed=True)


def _of_frame(frame: Any) -> Layer:
    """Take a GeoDataFrame or a GeoSeries. An index of text, or one with a name, holds names."""
    columns = {
        str(title): frame[title].tolist()
        for title in getattr(frame, "columns", ())
        if frame[title].dtype != "geometry"
    }
    if frame.index.name is not None or frame.index.inferred_type == "string":
        columns = {str(frame.index.name or "name"): frame.index.tolist()} | columns
    ids = frame.index.tolist() if frame.index.inferred_type == "integer" else None
    return Layer(f"The {type(frame).__name__}", frame.geometry.to_numpy(), columns, frame.crs, ids)


def _shape(name: str, shape: Any) -> Any:
    if isinstance(shape, shapely.Geometry):
        return shape
    edges = list(shape) if np.iterable(shape) else []
    is_box = len(edges) == 4 and all(isinstance(edge, Real) for edge in edges)
    is_box = is_box and -90 <= edges[0] < edges[1] <= 90 and bool(np.all(np.abs(edges) <= 360))
    if not (is_box and box_width(*edges[2:])):
        raise EmulatorError(
            f"The region {name} must be a shapely polygon, or a box (south, north, west, east) in "
            f"degrees with south < north and some width, not {shape!r:.80}."
        )
    south, north, west, east = edges
    width = box_width(west, east)
    west = west % 360 - 360
    return shapely.segmentize(shapely.box(west, south, west + width, north), 90)


def _of_file(path: Path) -> Layer:
    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        return _of_geojson(path.name, read_text(path))
    if suffix in SUFFIXES:
        return _of_gis_file(path.name, str(path.absolute()))
    if suffix != ".zip":
        raise EmulatorError(
            f"{path.name} is neither a netCDF mask nor a file of shapes, whose name ends in one of "
            f"{listing([*SUFFIXES, '.zip'])}."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            member = _only_member(path, archive.namelist())
            if member.lower().endswith(TEXT_SUFFIXES):
                return _of_geojson(path.name, archive.read(member))
    except zipfile.BadZipFile as error:
        raise EmulatorError(f"{path.name} is no zip file, or is cut short.") from error
    return _of_gis_file(path.name, f"/vsizip/{{{path.absolute()}}}/{member}")


def _only_member(path: Path, members: list[str]) -> str:
    visible = [member for member in members if not Path(member).name.startswith(".")]
    shapefiles = [member for member in visible if member.lower().endswith(".shp")]
    found = shapefiles or [member for member in visible if member.lower().endswith(SUFFIXES)]
    if len(found) != 1:
        raise EmulatorError(
            f"{path.name} must hold one file of shapes, but holds {listing(found) or 'none'}. "
            "Unpack it, and name the file."
        )
    return found[0]


def _of_geojson(name: str, text: str | bytes) -> Layer:
    """GDAL is not asked, since it drops faulty features and parts, and makes up ids."""
    try:
        whole = json.loads(text, object_hook=_with_geometry, strict=False)
        whole = whole if isinstance(whole, dict) else {"geometry": whole}
        features = whole.get("features", [whole])
        geometries = [feature["geometry"] for feature in features]
        if not all(isinstance(geometry, shapely.Geometry | None) for geometry in geometries):
            raise ValueError("a geometry lacks its type or its coordinates")
        rows = [feature.get("properties") or {} for feature in features]
        titles = dict.fromkeys(title for row in rows for title in row)
        columns = {title: [row.get(title) for row in rows] for title in titles}
        crs = (whole.get("crs") or {}).get("properties", {}).get("name")
    except (ValueError, TypeError, LookupError, AttributeError, ShapelyError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise EmulatorError(
            f"{name} cannot be read as shapes ({cause}). Is it cut short? It must be GeoJSON, "
            "whose features each have a geometry."
        ) from error
    ids = [feature.get("id") for feature in features]
    if all(isinstance(each, str) for each in ids) and not _only_count(ids):
        columns.setdefault("id", ids)
    crs = None if str(crs).endswith("CRS84") else crs
    return Layer(name, shapely.force_2d(np.array(geometries, object)), columns, crs, ids)


def _with_geometry(entry: dict[str, Any]) -> Any:
    """Convert each geometry as soon as it is parsed, since lists of numbers take far more room."""
    if "geometries" in entry:
        return shapely.GeometryCollection(entry["geometries"])
    is_geometry = "type" in entry and isinstance(entry.get("coordinates"), list)
    return shapely.geometry.shape(entry) if is_geometry else entry


def _of_gis_file(name: str, file: str) -> Layer:
    pyogrio = require("pyogrio", "regions")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Non closed ring")  # closing it changes no outline
            layer = _only_layer(name, pyogrio.list_layers(file))
            key = pyogrio.read_info(file, layer=layer)["fid_column"]
            about, ids, geometries, columns = pyogrio.raw.read(
                file, layer=layer, force_2d=True, return_fids=True
            )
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
    # A GeoPackage's key is a column like any other, unless it only counts the rows.
    only_counts = key in ("", "fid") and np.array_equal(ids - bool(key), np.arange(len(ids)))
    return Layer(
        name,
        shapely.from_wkb(geometries, on_invalid="fix"),
        titled,
        about["crs"],
        ids=None if only_counts else ids.tolist(),
        is_clockwise=file.lower().endswith(".shp"),
    )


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
_OF_CODES = re.compile(r"(id|code|number)$|^(fips|huc)", re.I)  # the last resort


def choose_names(layer: Layer, wanted: str | None) -> list[str]:
    """Return a name for each shape. Shapes that share a name are one region."""
    source = layer.source
    count = len(layer.geometries)
    texts = {title: [_text(value) for value in values] for title, values in layer.columns.items()}
    ids = [_text(value) for value in layer.ids or [None]]
    only_counts = _only_count(ids)
    if wanted is not None:
        return _stated(source, {"id": ids} | texts if any(ids) else texts, wanted)
    ranked = sorted(texts, key=_rank)
    usable = [title for title in ranked if _can_name(title, texts[title])]
    # A repeated name may be two places, such as two counties named Washington.
    distinct = [title for title in usable if len(set(texts[title])) == count]
    if distinct:
        say = log.info if distinct[0] == ranked[0] else log.warning
        say(f"{source}: regions are named by the column {distinct[0]}. {_choice(texts)}")
        return texts[distinct[0]]
    if usable and _rank(usable[0]) < len(_TITLES):
        return _shared_names(source, texts, usable[0])
    if any(ids) and not only_counts:
        return _of_ids(source, ids)
    if ranked and _rank(ranked[0]) < len(_TITLES) and any(texts[ranked[0]]):
        return _stated(source, texts, ranked[0])  # which names a shape that lacks one
    # Numbers from 0 would pass for the values of such a column, and a join would be wrong.
    for title in sorted(ranked, key=lambda title: not _OF_CODES.search(title)):
        if len(set(texts[title])) == count > 1 and all(map(str.isdecimal, texts[title])):
            log.warning(f"{source}: regions are named by the column {title}. {_choice(texts)}")
            return texts[title]
    if count > 1 and not only_counts:
        log.warning(f"{source} has no column of names, so its regions are numbered from 0.")
    return [str(number) for number in range(count)]


def _only_count(ids: list[Any]) -> bool:
    """Tell the ids that GeoPandas gives to any table: the numbers of its rows."""
    return ids == [str(row) for row in range(len(ids))]


def _of_ids(source: str, ids: list[str]) -> list[str]:
    if not all(ids):
        raise EmulatorError(f"{source}: shape {ids.index('') + 1} has no id. Give each a name.")
    if repeated := [one for one, times in Counter(ids).items() if times > 1]:
        raise EmulatorError(
            f"{source}: several shapes have the id {listing(repeated)}. Give each a name or, to "
            f"join them, pass {choice('region_names', 'id')}."
        )
    return ids


def _shared_names(source: str, texts: Mapping[str, list[str]], title: str) -> list[str]:
    """Take shapes of one name for the parts of one region, if nothing else tells them apart."""
    names = texts[title]
    rows = dict.fromkeys(zip(names, *texts.values(), strict=True))
    if unlike := [name for name, times in Counter(row[0] for row in rows).items() if times > 1]:
        raise EmulatorError(
            f"{source}: several shapes have the {title} {listing(unlike)}, but differ in other "
            "columns. Add a column of names that tells them apart or, to join them, pass "
            f"{choice('region_names', title)}."
        )
    repeated = [name for name, times in Counter(names).items() if times > 1]
    log.warning(f"{source}: shapes that share a {title} were joined: {listing(repeated)}.")
    return names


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
    return f"{option('region_names')} can pick: {listing(texts, 20) or 'none'}."


def _rank(title: str) -> int:
    matches = (rank for rank, rule in enumerate(_TITLES) if re.fullmatch(rule, title, re.I))
    return next(matches, len(_TITLES))


def _can_name(title: str, texts: list[str]) -> bool:
    """Under an unknown title only words do: numbers are likelier an area or a population."""
    are_numbers = all(re.fullmatch(r"[-+.\de]+", text) for text in texts)
    return all(texts) and (_rank(title) < len(_TITLES) or not are_numbers)


def _text(value: Any) -> str:
    """Write a value as a name, which is empty for a missing one."""
    # netCDF would end a name at a null, and no file can hold half of a surrogate pair.
    text = str(value).replace("\0", " ").encode(errors="replace").decode().strip()
    if isinstance(value, str):
        return text
    return "" if text in ("None", "nan", "<NA>", "NaT") else text.removesuffix(".0")
