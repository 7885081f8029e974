"""Train on some files, and see from the emulator what was understood of them."""

import warnings
from functools import cached_property

import numpy as np
from climates import series
from internals import header_of
from netcdf_fixtures import make_run

import emulator

QUICK = {"response": "linear", "spread": "fixed", "knots": 16, "threads": 1}
NOTES_OF_THE_FIT = ("too dry for a trend",)


def read(sources, **options):
    """Train with the quickest fit, and with the global mean left as it was read."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There are only .* distinct years")
        return Understood(emulator.train(sources, smoothing=0, **QUICK | options))


def read_regional(sources, **options):
    return read(sources, accept="regional-mean", **options)


def emulator_on(lat, lon, missing=(), arrange=lambda run: run):
    """Return an emulator of tas on a grid, which has no data at the `missing` flat positions."""
    run = make_run(lat=lat, lon=lon)[["tas"]]
    run.tas.values.reshape(12, -1)[:, list(missing)] = np.nan
    return read({"run": arrange(run)}, global_mean=series(np.linspace(287, 288, 12))).emu


def summary(thing):
    """Return the lines under each heading of an emulator's or a weather's `repr`."""
    sections = {}
    for line in repr(thing).splitlines()[1:]:
        if heading := line[:17].strip():
            lines = sections[heading] = []
        lines.append(line[17:])
    return sections


class Understood:
    def __init__(self, emu):
        self.emu = emu
        self.runs = emu.runs  # {name: global mean over `year`}
        self.summary = summary(emu)

    @cached_property
    def data(self):
        return self.emu.training_data()

    @cached_property
    def values(self):
        """(years, variables, months, cells with data), like `netcdf_fixtures.matrix`."""
        shape = self.data.sizes["sample"], self.data.sizes.get("month", 1), -1
        values = np.stack([field.values.reshape(shape) for field in self.data.values()], 1)
        return values[..., ~np.isnan(values).all((0, 1, 2))]

    @property
    def global_mean(self):
        """That of the first run."""
        return next(iter(self.runs.values()))

    @property
    def spans(self):
        return [(run.year[0].item(), run.year[-1].item()) for run in self.runs.values()]

    @property
    def true_global_mean(self):
        return "NOT a global mean" not in self.summary["Trained range"][0]

    @property
    def calendar(self):
        return self.summary["Time"][0].split()[1]

    @property
    def units(self):
        return {name: field.units for name, field in self.data.items()}

    @property
    def kinds(self):
        lines = self.summary["Variables"]  # such as "hurs (%, bounded, 0 to 100)"
        return {line.split()[0]: line[:-1].split(", ", 1)[1] for line in lines}

    @property
    def notes(self):
        notes = self.summary.get("Notes", [])
        return [note for note in notes if not any(words in note for words in NOTES_OF_THE_FIT)]

    def noted(self, *words):
        return any(all(word in note for word in words) for note in self.notes)

    # What follows has no public name.

    @property
    def grid(self):
        return header_of(self.emu).grid

    @property
    def samples(self):
        """For each run, the row of `values` that holds each of its years."""
        return {run.name: run.samples for run in header_of(self.emu).runs}
