"""The methods that generate, which one emulator and a combination of several both have.

Each gathers its arguments in a `Call`, plans its parts, and hands them to what makes the result.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import Any, Unpack

import xarray as xr

from emulator.api.weather import store_of
from emulator.core.messages import EmulatorError
from emulator.core.threads import Pool, thread_limit
from emulator.core.years import Years
from emulator.days.requests import plan_days
from emulator.generate import results, writing
from emulator.generate.call import (
    Call,
    ForcedOptions,
    LevelOptions,
    Members,
    Options,
    Sampling,
    Variability,
    check_call,
)
from emulator.generate.planning import ContentPlanner, plan_months
from emulator.generate.request import Part
from emulator.generate.results import Stream
from emulator.generate.writing import WritingOptions, Written


class WriteOptions(Options, WritingOptions, total=False):
    """All the keywords of `write`."""

    residuals: bool
    years: int | Years | None
    variability: Variability


class Generating(ABC):
    """What `Emulator` and the result of `combine` share."""

    @abstractmethod
    def _plan(self, call: Call, plan_content: ContentPlanner) -> list[Part]:
        """Resolve a call on the model, or on each of them."""

    def generate(
        self,
        driver: Any = None,
        members: Members = 1,
        seed: int | None = None,
        *,
        years: Years | None = None,
        variability: Variability = "multipliers",
        lazy: bool = False,
        threads: int | None = None,
        **options: Unpack[Options],
    ) -> xr.Dataset:
        """Return fields (member, time, <grid>) for a pathway of global mean temperature.

        driver: a file, a Series, or a DataArray over `year` or `time`, such as `runs[name]`.
            `run` names a training run to use in its place.
        members: a count, or ids. A member depends only on the emulator, the seed and its id.
        seed: below 2**63. Without one, one is drawn, reported and kept in `attrs`.
        years: a range, or (first, last), cut from the driver.
        lazy: return Dask arrays.
        weather: a Weather, or its file. The steps are then days, which average to the months.
            `variables` may then name "evspsblpot" (FAO-56's ET0) and "vp", which are derived.
        each: a label of the driver's series, such as "run_id". It becomes the first dimension.
        independent: False gives all those pathways the same variability.
        accept: keys of doubtful input that is meant. A refusal names its key.

        To choose the output: variables, region ((south, north, west, east) or a mask), cells and
        nearest, layout ("grid", "cells" or "mean"), units ({"pr": "mm/month"}), longitudes
        ("continuous" joins a region across Greenwich), regions (shapes or masks, which give means
        along `region`) and region_names (a column of the shapes).
        To read the driver: baseline ((first, last) year), reference (K), select ({"run_id": 0}),
        smoothing (years; by default a rough driver is smoothed as in training), first_year.
        """
        check_call("generate", options, Options)
        sampling = Sampling.checked(members, seed, variability)
        call = Call.from_keywords(driver=driver, years=years, sampling=sampling, **options)
        _require_driver(call)
        return results.ensemble(self._parts(call), lazy, threads)

    def at_warming(
        self,
        warming: float | Sequence[float],
        members: Members = 1,
        seed: int | None = None,
        years: int | Years = 30,
        *,
        variability: Variability = "multipliers",
        lazy: bool = False,
        threads: int | None = None,
        **options: Unpack[LevelOptions],
    ) -> xr.Dataset:
        """Return fields (warming, member, time, <grid>) of a steady climate at each level.

        warming: levels of global warming, in K above the baseline.
        years: how many, numbered from 2001. Or (first, last), to number them yourself.
        baseline: the (first, last) year that has zero warming; 1850-1900 by default.
        reference: the ESM's temperature in K over the baseline, if its runs do not cover that.
        independent: False gives all levels the same variability. By default each has its own.

        The other arguments are those of `generate`.
        """
        check_call("at_warming", options, LevelOptions)
        sampling = Sampling.checked(members, seed, variability)
        levels = () if warming is None else warming
        call = Call.from_keywords(warming=levels, years=years, sampling=sampling, **options)
        return results.ensemble(self._parts(call), lazy, threads)

    @contextmanager
    def stream(
        self,
        driver: Any = None,
        members: Members = 1,
        seed: int | None = None,
        *,
        years: int | Years | None = None,
        variability: Variability = "multipliers",
        threads: int | None = None,
        **options: Unpack[Options],
    ) -> Iterator[Stream]:
        """Give one member (time, <grid>) at a time, in constant memory: `with ... as run`.

        The arguments are those of `generate`, or `warming` as for `at_warming`. With neither a
        driver nor levels, the members are residuals.
        """
        check_call("stream", options, Options)
        sampling = Sampling.checked(members, seed, variability)
        call = Call.from_keywords(driver=driver, years=years, sampling=sampling, **options)
        parts = self._parts(call)
        with Pool(threads) as pool:
            run = Stream(parts, pool)
            try:
                yield run
            finally:
                run.close()

    def forced(
        self,
        driver: Any = None,
        *,
        years: int | Years | None = None,
        **options: Unpack[ForcedOptions],
    ) -> xr.Dataset:
        """Return the forced response alone (time, <grid>), for a driver or for `warming` levels.

        The arguments are those of `generate`, but for those about members.
        """
        check_call("forced", options, ForcedOptions)
        call = Call.from_keywords(driver=driver, years=years, **options)
        _require_driver(call)
        return results.forced(self._parts(call))

    def write(
        self,
        path: str | PathLike[str],
        driver: Any = None,
        members: Members = 1,
        seed: int | None = None,
        **options: Unpack[WriteOptions],
    ) -> list[Written]:
        """Write an ensemble as `emulator generate` does, in constant memory.

        path: a folder for one file per member, NAME.zarr, or NAME.csv or NAME.nc for means.
        driver: as for `generate`. `run` or `warming` may take its place.
            With none of the three, the members are residuals.
        residuals: write the variability alone, at the spread of `driver` if there is one.
        format: "netcdf", "npy" or "zarr". By default the path decides. With a weather,
            "aquacrop", "pcse", "dssat" or "apsim" give that model's file for each site and member.
        compression: 0 to 9. keep_bits: round to this many bits of mantissa.
        resume: write only the members that are missing. overwrite: replace what exists.
        scheduler: the address of a Dask cluster that shares the file system.

        The other keywords are those of `generate`. Returns the `path`, the count of new `members`
        and the `seed` of each folder, store or file.
        """
        check_call("write", options, WriteOptions)
        destination, making = writing.split_options(path, options)
        destination.check_resumable(seed)
        destination.check_holds(writing.layout_asked(making))
        sampling = Sampling.checked(members, seed, making.pop("variability", "multipliers"))
        call = Call.from_keywords(driver=driver, sampling=sampling, **making)
        if call.residuals and (call.run is not None or call.warming is not None):
            raise EmulatorError("Give only one of run=, warming= and residuals=True.")
        with thread_limit(destination.running.threads):
            return writing.write(self._parts(call), destination, call.inputs)

    def _parts(self, call: Call) -> list[Part]:
        """Check every part before any is made."""
        if call.weather is None:
            parts = self._plan(call, plan_months)
        else:
            parts = self._plan(call, partial(plan_days, store_of(call.weather)))
        if call.sampling:
            call.sampling.report()
        return parts


def _require_driver(call: Call) -> None:
    if not call.has_driver:
        raise EmulatorError("A driver is needed. For variability alone, use `residuals`.")
