"""The Emulator object, and the three ways to get one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any, Literal, Unpack

import xarray as xr

from emulator.adjust import adjusting
from emulator.adjust import summary as adjustment_summary
from emulator.api import distributions, summary
from emulator.api.generating import Generating
from emulator.core.messages import EmulatorError
from emulator.core.years import Years
from emulator.generate import results
from emulator.generate.call import (
    Call,
    Members,
    Options,
    ResidualOptions,
    Sampling,
    Variability,
    check_call,
)
from emulator.generate.drivers import as_driver
from emulator.generate.planning import ContentPlanner, plan_parts
from emulator.generate.request import Part
from emulator.generate.selection import choose_variables, cut_out
from emulator.io.files import check_not_learnt_from, check_target, user_path
from emulator.io.runs.reading import TrainingReadingOptions
from emulator.model import file as model_file
from emulator.model import reducer
from emulator.model.layout import arrays_read_by
from emulator.model.settings import Settings
from emulator.model.store import Store
from emulator.model.training import train_store, with_preindustrial


class Emulator(Generating):
    """A trained emulator, from `train`, `load` or `open`. Immutable: threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __repr__(self) -> str:
        return summary.of_emulator(self._store).as_text()

    def _repr_html_(self) -> str:
        return summary.of_emulator(self._store).as_html()

    @property
    def hash(self) -> str:
        """Identifies the content. Saving, loading and a plain `reduce` keep it."""
        return self._store.hash

    @property
    def runs(self) -> dict[str, xr.DataArray]:
        """Each training run's smoothed global mean over `year`, in K. Any can be a driver."""
        return {run.name: as_driver(run) for run in self._store.header.runs}

    def sizes(self) -> dict[str, int]:
        """Return the bytes that each component takes in memory."""
        return self._store.sizes()

    def residuals(
        self,
        years: Years,
        members: Members = 1,
        seed: int | None = None,
        *,
        driver: Any = None,
        variability: Variability = "multipliers",
        lazy: bool = False,
        threads: int | None = None,
        **options: Unpack[ResidualOptions],
    ) -> xr.Dataset:
        """Return the variability alone: differences, factors for rain, scores if it is bounded.

        driver: sets their spread. Without one it is that of the training runs' mean warming.

        The other arguments are those of `generate`. With the same driver and uncertainty=False,
        that adds or applies these same residuals.
        """
        check_call("residuals", options, Options)
        sampling = Sampling.checked(members, seed, variability)
        call = Call.from_keywords(
            driver=driver, years=years, sampling=sampling, residuals=True, **options
        )
        if call.run is not None or call.warming is not None:
            raise EmulatorError("Residuals take only a driver=. For fields, use `generate`.")
        return results.ensemble(self._parts(call), lazy, threads)

    def cdf(self, residuals: xr.Dataset | xr.DataArray) -> xr.Dataset:
        """Return each residual's probability in the table of its variable, month and cell."""
        return distributions.cdf(self._store, residuals)

    def quantile(self, p: Any) -> xr.Dataset:
        """Return the residuals at probabilities `p`: a number, a list of them, or a Dataset."""
        return distributions.quantile(self._store, p)

    def training_data(self) -> xr.Dataset:
        """Return the distinct training years (sample, [month], <grid>), if they were kept."""
        return distributions.training_data(self._store)

    def training_residuals(self) -> xr.Dataset:
        """Return their residuals, as the tables were fitted to them."""
        return distributions.training_residuals(self._store)

    def table_error(self) -> xr.Dataset:
        """Compare each table with all its samples: four measures over (variable, [month], <grid>).

        Quantile errors are in units of the cell's mean absolute residual.
        """
        return distributions.table_error(self._store)

    def adjust(
        self,
        observations: Any,
        years: Years | None = None,
        global_mean: Any = None,
        *,
        variables: str | Sequence[str] | None = None,
        threads: int | None = None,
        **options: Unpack[adjusting.AdjustOptions],
    ) -> "Emulator":
        """Return an emulator with the observed climate, on the observations' cells.

        It keeps the ESM's change with warming.

        observations: a path, glob, folder, Dataset or DataFrame, or a list of them; daily or
            monthly. Station tables take place, elevation, columns and units, as in `train_weather`.
        years: ten or more, as a range or (first, last); by default all whole years.
        global_mean: the world's temperature in those years, if not that of the training runs. It
            is read as a driver is, with baseline, reference, select, smoothing, first_year and
            predictors.
        variables: the observed ones to use; by default all that the emulator has.
        drop_incomplete: leave out cells that lack too many values or lie outside the emulator's.
        temperature, axes, units, calendar and stamps override guesses, as in `train`.
        """
        store = self._store
        return Emulator(
            adjusting.adjust(store, observations, years, global_mean, variables, threads, options)
        )

    def adjustment(self) -> xr.Dataset:
        """Return how far `adjust` moved each variable, over ([month], <grid>).

        NAME_before and NAME_after are means over the observed years, and NAME_spread is the factor
        on the variability.
        """
        return adjustment_summary.dataset(self._store)

    def reduce(
        self,
        knots: int | None = None,
        tolerance: float | None = None,
        variables: str | Sequence[str] | None = None,
        region: Any = None,
    ) -> "Emulator":
        """Return a smaller emulator, without the training data, that makes the same members.

        `variables` and `region` change no value. Fewer `knots` and a coarser `tolerance` move
        the members by the tables' error and by at most 1.25 times that tolerance.
        """
        header = self._store.header
        chosen = choose_variables(header, variables)
        cropped = reducer.strip(self._store, chosen, *cut_out(header.grid, region))
        if cropped.header.hidden and header.format.version == 1:  # which cannot hide any
            cropped = model_file.in_format_2_or_later(cropped)
        return Emulator(reducer.coarsen(cropped, knots, tolerance))

    def with_preindustrial(self, kelvin: float) -> "Emulator":
        """Return this emulator, with the ESM's global mean temperature over 1850-1900, in K.

        A model trained on scenarios alone counts warming levels and that baseline from it.
        """
        return Emulator(with_preindustrial(self._store, kelvin))

    def save(
        self, path: str | PathLike[str], keep_training_data: bool = False, overwrite: bool = False
    ) -> None:
        """Write a model file, reduced unless `keep_training_data`."""
        target = user_path(path)
        check_not_learnt_from(target, self._store.header.source_files)
        check_target(target, overwrite)
        if keep_training_data:
            self._store.require(arrays_read_by("training_data"), "keep_training_data=True")
        model_file.write(self._store, target, overwrite, reduced=not keep_training_data)

    def _plan(self, call: Call, plan_content: ContentPlanner) -> list[Part]:
        return plan_parts(self._store, call, plan_content)


def train(
    sources: Any,
    *,
    variables: Sequence[str] | None = None,
    global_mean: Any = None,
    region: Any = None,
    knots: int = 64,
    tolerance: float = 0.02,
    response: Literal["auto", "quadratic", "linear"] = "auto",
    spread: Literal["warming", "fixed"] = "warming",
    predictors: Mapping[str, Any] | None = None,
    smoothing: int = 50,
    preindustrial: float | None = None,
    keep_training_data: bool = True,
    scheduler: Any = None,
    threads: int | None = None,
    **reading: Unpack[TrainingReadingOptions],
) -> Emulator:
    """Learn an emulator from climate-model runs.

    sources: a path, glob, folder, URL or Dataset; a list of them; or {run name: those}. Or
        "cmip6:NAME", for a model in Pangeo's archive: see `cmip6`.
    variables, temperature, kinds ({"pr": "ratio", "lai": (0, 8)}), frequency, units
        ({"pr": "mm/day"}), axes ({"lat": "y"}), calendar and stamps override what is guessed.
    global_mean: the true global mean temperature, where the data covers only land or a region.
    region: the cells to keep, as (south, north, west, east) or a mask. The global mean is taken
        over all cells first.
    drop_incomplete: leave out cells that are missing only at times.
    knots: the length of each column's quantile table.
    tolerance: how far packing the EOFs may move a field, in standard deviations (rms).
    response: the forced response's shape in the global mean. "auto" is quadratic, and adds a
        lagged term if the runs can tell it apart.
    spread: whether variability may change with warming.
    predictors: further terms of the response, by name: {"aerosol": a series or a file}, or
        {"aerosol": {run name: those}}. Every driver must then bring them too.
    smoothing: the years over which the global mean is smoothed, or 0.
    preindustrial: the ESM's global mean over 1850-1900 in K, if the runs do not cover those years.
    scheduler: the address of a Dask cluster, on which to fit. The model is the same.
    """
    store = train_store(
        sources,
        Settings(knots, tolerance, response, smoothing, spread),
        variables=variables,
        global_mean=global_mean,
        region=region,
        predictors=predictors,
        preindustrial=preindustrial,
        keep_training_data=keep_training_data,
        scheduler=scheduler,
        threads=threads,
        **reading,
    )
    return Emulator(store)


def load(path: str | PathLike[str]) -> Emulator:
    """Read a model file whole."""
    return Emulator(model_file.load(user_path(path)))


@contextmanager
def open(path: str | PathLike[str]) -> Iterator[Emulator]:
    """Hold a model file for a `with` block, and read only the tiles that each request touches."""
    file = model_file.ModelFile(user_path(path))
    try:
        yield Emulator(file)
    finally:
        file.close()
