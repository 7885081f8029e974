"""The two frames of a map: the globe in Mollweide's projection, and a box in plain degrees.

A frame answers two questions. Which place does each pixel show? That paints the field. Where on
the page is a place? That draws coasts, outlines and stations.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke

from emulator.core.arrays import Array
from emulator.core.grid import unbroken
from emulator.plot import base
from emulator.plot.base import DEGREE_STEPS, set_ticks

AROUND_A_LONE_PLACE = 5.0  # degrees
PEN_UP = np.full((1, 2), np.nan)
HALO = [withStroke(linewidth=1.1, foreground="white", alpha=0.35)]  # for lines on dark colours


class Pixels(NamedTuple):
    """The centres of a map's pixels. Each array is (rows, columns), from the lower left."""

    x: Array
    y: Array
    lat: Array
    lon: Array
    on_map: Array  # False in the corners around the globe


class Globe:
    """Mollweide's projection keeps areas, so that the poles look no larger than they are."""

    extent = (-2.0, 2.0, -1.0, 1.0)
    centre = 0.0  # longitude
    degrees_across = 360.0

    def pixels(self, rows: int) -> Pixels:
        x, y = _centres(self.extent, rows, 2 * rows)
        angle = np.arcsin(y)
        lon = 90 * x / np.cos(angle)
        return Pixels(x, y, _mollweide_latitude(angle), lon, np.abs(lon) <= 180)

    def project(self, lat: Array, lon: Array) -> tuple[Array, Array]:
        angles = np.linspace(-np.pi / 2, np.pi / 2, 2001)  # the formula has no closed inverse
        angle = np.interp(lat, _mollweide_latitude(angles), angles)
        return around(lon, self.centre) / 90 * np.cos(angle), np.sin(angle)

    def dress(self, ax: Axes) -> None:
        """Draw the frame around what `ax` holds."""
        rim = ax.add_patch(Ellipse((0, 0), 4, 2, fill=False, linewidth=0.6, clip_on=False))
        for image in ax.images:
            image.set_clip_path(rim)
        ax.set(xlim=self.extent[:2], ylim=self.extent[2:], aspect=1)
        ax.set_axis_off()


@dataclass(frozen=True)
class Box:
    """It runs eastward from `west`, so `east` exceeds 180 where it crosses the date line."""

    south: float
    north: float
    west: float
    east: float

    @property
    def extent(self) -> tuple[float, float, float, float]:
        return self.west, self.east, self.south, self.north

    @property
    def centre(self) -> float:
        return (self.west + self.east) / 2

    @property
    def degrees_across(self) -> float:
        return max(self.east - self.west, 2 * (self.north - self.south))

    @property
    def aspect(self) -> float:
        """How much longer a degree of latitude is drawn than one of longitude."""
        return 1 / max(float(np.cos(np.radians((self.south + self.north) / 2))), 0.3)

    @property
    def height_over_width(self) -> float:
        return self.aspect * (self.north - self.south) / (self.east - self.west)

    def pixels(self, rows: int) -> Pixels:
        """Return square pixels, as many as a globe with that many rows has."""
        stretch = np.sqrt(2 * self.height_over_width)
        x, y = _centres(self.extent, int(np.ceil(rows * stretch)), int(np.ceil(2 * rows / stretch)))
        return Pixels(x, y, lat=y, lon=x, on_map=np.full(x.shape, True))

    def project(self, lat: Array, lon: Array) -> tuple[Array, Array]:
        return around(lon, self.centre), lat

    def dress(self, ax: Axes) -> None:
        """Draw the frame around what `ax` holds."""
        ax.set(xlim=(self.west, self.east), ylim=(self.south, self.north), aspect=self.aspect)
        ax.spines[:].set_visible(True)
        set_ticks(ax.xaxis, partial(base.longitude, decimals=4), DEGREE_STEPS)
        set_ticks(ax.yaxis, partial(base.latitude, decimals=4), DEGREE_STEPS)


Frame = Globe | Box


def frame_around(south: float, north: float, west: float, east: float) -> Frame:
    if east - west > 300 and north - south > 120:
        return Globe()
    if east - west > 359:  # a band around the Earth, which has no ends of its own
        west = -180
        east = 180
    turns = 360 * np.floor((west + 180) / 360)
    return Box(max(south, -90), min(north, 90), west - turns, east - turns)


def frame_of_places(lat: Array, lon: Array, margin: float | None = None) -> Frame:
    """Return the smallest frame that holds the places, with `margin` degrees to spare."""
    eastward = unbroken(lon)
    if margin is None:
        span = max(np.ptp(lat), np.ptp(eastward))
        margin = 0.1 * span if span else AROUND_A_LONE_PLACE
    return frame_around(
        lat.min() - margin, lat.max() + margin, eastward.min() - margin, eastward.max() + margin
    )


def around(lon: Array, centre: float) -> Array:
    """Renumber longitudes to lie within 180 degrees of `centre`."""
    return np.asarray(lon - 360 * np.round((lon - centre) / 360))


def draw_lines(ax: Axes, frame: Frame, lines: Array, **style: object) -> None:
    """Draw (vertices, 2) longitudes and latitudes. A row of NaN lifts the pen."""
    lon = around(lines[:, 0], frame.centre)
    x, y = frame.project(lines[:, 1], lon)
    leaves_the_map = np.flatnonzero(np.abs(np.diff(lon)) > 180) + 1
    x = np.insert(x, leaves_the_map, np.nan)
    y = np.insert(y, leaves_the_map, np.nan)
    ax.plot(x, y, **style)  # type: ignore[arg-type]


def _centres(extent: tuple[float, ...], rows: int, columns: int) -> tuple[Array, Array]:
    left, right, bottom, top = extent
    across = left + (np.arange(columns) + 0.5) / columns * (right - left)
    up = bottom + (np.arange(rows) + 0.5) / rows * (top - bottom)
    x, y = np.meshgrid(across, up)
    return x, y


def _mollweide_latitude(angle: Array) -> Array:
    return np.asarray(np.degrees(np.arcsin((2 * angle + np.sin(2 * angle)) / np.pi)))
