"""Every pair of options works, and agrees with the plain result, or is refused with a reason.

The plain result is made for one ESM and one pathway at a time, in all cells and years. The options
that choose among those are then applied to it here, in NumPy.
"""

from functools import cache
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from climates import BASE, series
from daily_records import LAT, LON, daily_record, means_of, record
from internals import header_of
from test_public_names import keywords

import emulator
from emulator import EmulatorError
from emulator.generate.call import own_seed

SEED = 7
MEMBERS = [3]
VARIABLES = ["tas", "pr"]
DERIVED = ["evspsblpot", "vp"]
YEARS = range(2015, 2025)  # as long as a training run, which the phase methods need
ESMS = ["first", "second"]
LEVELS = [1.0, 2.0]
PATHWAYS = {
    "low": series(BASE + np.linspace(0.5, 1, len(YEARS))),
    "high": series(BASE + np.linspace(1, 2, len(YEARS))),
}
POINTS = list(product(LAT, LON))  # (lat, lon), in the model's order
BOXES = {"south": (-80, 7.5, -180, 180), "north": (7.5, 80, -180, 180)}  # each one row of cells

# The keywords of each option. Those with none change the model, the driver or the method.
MAKING = {
    "each": {"each": "config"},
    "independent": {"independent": True},
    "warming": {"warming": LEVELS},
    "weather": {},
    "intensification": {"intensification": 0.1},
    "derived": {"variables": [*VARIABLES, *DERIVED]},
    "calendar": {"calendar": "standard"},
    "predictors": {"predictors": {"aerosol": 0.5}},
    "uncertainty": {"uncertainty": False},
    "variability": {"variability": "phases"},
    "combine": {},
    "adjusted": {},
}
CHOOSING = {
    "region": {"region": (-40, 50, -15, 15)},
    "cells": {"cells": [(45, 350), (-30, 20), (45, 10)]},
    "regions": {"regions": BOXES, "accept": "outside-domain"},
    "list": {"layout": "cells"},
    "mean": {"layout": "mean"},
    "longitudes": {"longitudes": "continuous"},
    "units": {"units": {"pr": "mm/day"}},
    "variables": {"variables": "pr"},
    "years": {"years": (2017, 2019)},
}
# The lines above a crop model's rows, and which of its columns is the rain.
CROPS = {"aquacrop": (1, 5), "pcse": (9, 6), "dssat": (5, 4), "apsim": (7, 5)}
WRITING = {
    "write": {},
    "npy": {"format": "npy"},
    "zarr": {"format": "zarr"},
    "keep_bits": {"keep_bits": 12},
    "resume": {"resume": True},
    "overwrite": {"overwrite": True},
    "remake": {},
    **{crop: {"format": crop} for crop in CROPS},
}
OF_DAYS = {"weather", "intensification", "derived", *CROPS}
KEYWORDS = MAKING | CHOOSING | WRITING | {"lazy": {"lazy": True}, "stream": {}, "forced": {}}
RIVALS = [{"list", "mean"}, {"stream", "forced"}, {"variables", "derived"}]
RIVALS += [set(formats) for formats in combinations(["npy", "zarr", *CROPS], 2)]
RIVALS += [{method, option} for method in ("stream", "forced") for option in WRITING]

# What the reason must say, and the options that are refused beside the first.
REFUSED = [
    ("list of cells", "cells", ["region", "regions"]),
    ("a mean for each region", "regions", ["list"]),
    ("warming levels have none", "warming", ["each"]),
    ("gives that length", "variability", ["years"]),
    ("Means", "mean", ["npy", "zarr", "keep_bits", "resume", "longitudes"]),
    ("Means|a mean for each", "regions", ["npy", "zarr", "keep_bits", "resume", "longitudes"]),
    ("takes no lazy=. Only `generate`", "lazy", ["stream", "forced", *WRITING]),
    ("the forced response has none", "forced", ["independent", *OF_DAYS]),
    ("the forced response has none", "forced", ["uncertainty", "variability"]),
    ("not both", "resume", ["overwrite"]),
    *(("a file for each site", crop, ["mean", "regions"]) for crop in CROPS),
    *(("its own columns", crop, ["variables", "derived", "units", "keep_bits"]) for crop in CROPS),
]


def reason_against(chosen):
    reasons = [
        reason for reason, first, others in REFUSED if first in chosen and chosen & set(others)
    ]
    if "independent" in chosen and not chosen & {"each", "warming", "combine"}:
        reasons.append("needs --each")
    return "|".join(reasons)


def months(years, warming, seed):
    days = daily_record(LAT, LON, years, warming=warming, calendar="noleap", seed=seed)
    middles = days[VARIABLES].isel(time=days.time.dt.day == 15)
    return middles.copy(data={name: means_of(days[name]) for name in VARIABLES})


@cache
def model(esm, has_predictor, is_adjusted):
    if is_adjusted:
        observed = months(YEARS, np.full(len(YEARS), 5.0), seed=9)
        return model(esm, has_predictor, False).adjust(observed)
    rises = {f"run{rise}": np.linspace(0, rise, len(YEARS)) for rise in (1, 2, 3)}
    runs = {
        name: months(YEARS, rise, seed=3 * ESMS.index(esm) + position)
        for position, (name, rise) in enumerate(rises.items())
    }
    aerosol = series(np.cos(np.arange(len(YEARS))))
    return emulator.train(
        runs,
        global_mean={name: series(BASE + rise) for name, rise in rises.items()},
        smoothing=0,
        response="linear",
        predictors={"aerosol": aerosol} if has_predictor else None,
    )


@cache
def weather():
    return emulator.train_weather(record(), elevation=500)


def keywords_of(chosen):
    keywords = {"weather": weather()} if chosen & OF_DAYS else {}
    for option in chosen:
        keywords |= KEYWORDS[option]
    if keywords.get("weather") and not chosen & set(CROPS):
        keywords.setdefault("variables", VARIABLES)
    return keywords


@cache
def plain(esm, pathway, seed, chosen):
    """Return one part, as a Dataset (time, lat, lon). `pathway` is a name or a warming level."""
    emu = model(esm, "predictors" in chosen, "adjusted" in chosen)
    keywords = keywords_of(chosen)
    if pathway in PATHWAYS:
        keywords["driver"] = PATHWAYS[pathway]
        keywords["baseline"] = YEARS if "combine" in chosen else None  # aligned to each ESM
    else:
        keywords |= {"warming": pathway, "reference": BASE, "years": YEARS}
    if "forced" in chosen:
        return emu.forced(**keywords).squeeze()
    if pathway in LEVELS:
        keywords["independent"] = False  # `seed` is already the level's own
    return emu.generate(members=MEMBERS, seed=seed, **keywords).squeeze()


def plain_parts(chosen):
    esms = ESMS if "combine" in chosen else ESMS[:1]
    pathways = LEVELS if "warming" in chosen else list(PATHWAYS) if "each" in chosen else ["low"]
    ingredients = {*MAKING, "forced"} - {"each", "independent", "warming"}
    if chosen & set(CROPS):
        chosen = chosen | {"weather", "calendar"}
    for esm, pathway in product(esms, pathways):
        seed = own_seed(SEED, esm) if "combine" in chosen else SEED
        if "warming" in chosen or {"each", "independent"} <= chosen:
            seed = own_seed(seed, pathway)
        yield plain(esm, pathway, seed, frozenset(chosen & ingredients))


def points_of(chosen):
    if "cells" in chosen:
        return CHOOSING["cells"]["cells"]
    # A list keeps its order.
    is_reordered = "longitudes" in chosen and not chosen & {"list", "npy", *CROPS}
    longitudes = [350, 10, 20] if is_reordered else LON
    return [
        (lat, lon) for lat in LAT for lon in longitudes if not ("region" in chosen and lon == 20)
    ]


def expected(part, chosen):
    """Apply the options of CHOOSING to a plain part. Return {name: (steps, places)}."""
    if "years" in chosen:
        part = part.sel(time=slice("2017", "2019"))
    cells = [POINTS.index(point) for point in points_of(chosen)]
    fields = {}
    is_crop = bool(chosen & set(CROPS))
    for name in ["pr"] if "variables" in chosen or is_crop else set(part) & {*VARIABLES, *DERIVED}:
        values = part[name].values.reshape(-1, len(POINTS))[:, cells].astype("f8")
        fields[name] = values * (86_400 if name == "pr" and ("units" in chosen or is_crop) else 1)
    if not chosen & {"mean", "regions"}:
        return fields
    area = header_of(model(ESMS[0], False, False)).grid.area[cells]
    rows = [[POINTS[cell][0] == lat for cell in cells] for lat in LAT]
    weights = area * (np.array(rows) if "regions" in chosen else np.ones((1, 1)))
    return {name: values @ weights.T / weights.sum(1) for name, values in fields.items()}


def call(chosen, folder):
    """Return each part of the call, as a Dataset of one member."""
    models = {esm: model(esm, "predictors" in chosen, "adjusted" in chosen) for esm in ESMS}
    emu = emulator.combine(models) if "combine" in chosen else models[ESMS[0]]
    keywords = keywords_of(chosen)
    if "warming" in chosen:
        keywords.setdefault("years", YEARS)
        keywords["reference"] = dict.fromkeys(ESMS, BASE) if "combine" in chosen else BASE
    elif "each" in chosen:
        both = xr.concat(PATHWAYS.values(), "config")
        keywords["driver"] = both.assign_coords(config=list(PATHWAYS))
    else:
        keywords["driver"] = PATHWAYS["low"]
    if "forced" in chosen:
        return split(emu.forced(**keywords))
    if "each" in chosen:
        keywords.setdefault("independent", False)  # so that both choices are tried
    keywords |= {"members": MEMBERS, "seed": SEED}
    if "stream" in chosen:
        with emu.stream(**keywords) as members:
            return list(members)
    if chosen & set(WRITING):
        return write(emu, models.values(), keywords, chosen, folder)
    method = emu.at_warming if "warming" in chosen and "each" not in chosen else emu.generate
    result = method(**keywords)
    assert (result.pr.chunks is not None) == ("lazy" in chosen)
    return split(result.compute(scheduler="synchronous"))


def split(result):
    dims = [dim for dim in ("esm", "config", "warming", "member") if dim in result.dims]
    positions = np.ndindex(*(result.sizes[dim] for dim in dims))
    return [result.isel(dict(zip(dims, position, strict=True))) for position in positions]


def write(emu, models, keywords, chosen, folder):
    is_mean = chosen & {"mean", "regions"}
    path = folder / ("out.nc" if is_mean else "out.zarr" if "zarr" in chosen else "out")
    if "overwrite" in chosen:
        emu.write(path, **keywords | {"seed": SEED + 1})
    outputs = emu.write(path, **keywords)
    if "resume" in chosen:
        assert {output.members for output in emu.write(path, **keywords)} == {0}
    if "remake" in chosen:
        again = path.with_stem("again")
        remade = emulator.remake(path, models, again, weather=keywords.get("weather"))
        by_part = {output.path.relative_to(folder).parts[1:]: output for output in remade}
        outputs = [by_part[output.path.relative_to(folder).parts[1:]] for output in outputs]
    return [read(output.path, chosen) for output in outputs]


def read_rain(folder, chosen):
    """Find each site's file by its name, so that a file of another place is noticed."""
    (crop,) = chosen & set(CROPS)
    above, column = CROPS[crop]
    sites = []
    for lat, lon in points_of(chosen):
        name = f"{abs(lat):.3f}{'NS'[lat < 0]}_{'10.000W' if lon == 350 else f'{lon:.3f}E'}"
        (file,) = folder.glob(f"member_0003_{name}*")
        separator = "," if crop == "pcse" else r"\s+"
        sites.append(pd.read_csv(file, sep=separator, header=None, skiprows=above)[column])
    assert len(list(folder.glob("member_0003_*"))) == len(sites)
    return xr.Dataset({"pr": (("point", "time"), np.array(sites))}).transpose()


def read(path, chosen):
    if chosen & set(CROPS):
        return read_rain(path, chosen)
    if "npy" in chosen:
        arrays = {file.stem.split("_")[-1]: np.load(file).T for file in path.glob("*.npy")}
        return xr.Dataset({name: (("time", "point"), array) for name, array in arrays.items()})
    if "zarr" in chosen:
        return xr.load_dataset(path, engine="zarr", consolidated=False).squeeze("member")
    if path.is_dir():
        return xr.load_dataset(path / "member_0003.nc")
    return xr.load_dataset(path).squeeze("member")


def check_places(part, chosen):
    if "regions" in chosen:
        assert list(part.region.values) == list(BOXES)
    elif not chosen & {"mean", "npy", *CROPS}:
        assert ("cell" in part.dims) == bool(chosen & {"cells", "list"})
        lat, lon = (axis.values.ravel() for axis in xr.broadcast(part.lat, part.lon))
        wanted = np.array(points_of(chosen))
        if "longitudes" in chosen:
            wanted[wanted == 350] = -10
        np.testing.assert_array_equal(np.c_[lat, lon], wanted)


def is_allowed(chosen):
    return not reason_against(chosen) and not any(rivals <= chosen for rivals in RIVALS)


def pairs_in(options):
    return set(combinations(sorted(options), 2))


def calls_that_cover(pairs):
    """Pack the pairs into a few calls of many options each, which is far quicker than one each."""
    random = np.random.default_rng(SEED)
    remaining = set(pairs)
    while remaining:
        chosen = set(min(remaining))
        for option in random.permutation(list(KEYWORDS)).tolist():
            more = chosen | {option}
            if is_allowed(more) and (pairs_in(more) - pairs_in(chosen)) & remaining:
                chosen = more
        remaining -= pairs_in(chosen)
        yield sorted(chosen)


PAIRS = sorted(pair for pair in pairs_in(KEYWORDS) if set(pair) not in RIVALS)
ALLOWED = [pair for pair in PAIRS if is_allowed(set(pair))]


@pytest.mark.parametrize("pair", sorted(set(PAIRS) - set(ALLOWED)), ids="+".join)
def test_a_pair_that_cannot_work_is_refused_with_its_reason(pair, tmp_path):
    reason = reason_against(set(pair))
    with pytest.raises(EmulatorError, match=reason):
        call(set(pair), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_combined", [False, True])
@pytest.mark.parametrize("method", ["generate", "at_warming", "stream", "forced", "write"])
def test_a_keyword_of_another_method_is_a_type_error_that_gives_a_reason(method, is_combined):
    emu = model(ESMS[0], False, False)
    function = getattr(emulator.combine({"a": emu}) if is_combined else emu, method)
    offered = keywords(emu.write) | keywords(emu.generate)

    def call_with(name):
        result = function("not reached", **{name: 1})
        if method == "stream":
            result.__enter__()

    for name in offered - keywords(function) - {"path"}:
        with pytest.raises(TypeError, match=rf"`{method}` takes no {name}=\. \w") as refusal:
            call_with(name)
        assert isinstance(refusal.value, EmulatorError)
    with pytest.raises(TypeError, match="Unexpected keyword argument: mebmers"):
        call_with("mebmers")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"units": "mm/day"}, "units takes them by variable"),
        ({"units": {"pr": None}}, "units takes them by variable"),
        ({"run": None, "driver": [__file__, __file__]}, "one file, not several.*each='column'"),
        ({"run": None, "driver": {"a": __file__}, "each": "name"}, "one file, not several"),
        ({"region": BOXES}, "use --regions"),
        ({"region": __file__}, "use --regions"),
        ({"regions": BOXES["north"]}, r"use --region \("),
        ({"variables": 3}, "was asked for 3"),
        ({"run": ["run1", "run2"]}, "the name of one training run"),
        ({"run": None, "baseline": np.array([1850, 1900])}, "baseline applies to a driver"),
    ],
)
def test_a_keyword_of_the_wrong_form_is_refused_in_words(wrong, message, tmp_path):
    options = {"run": "run1", "years": YEARS, "seed": SEED} | wrong
    path = tmp_path / ("out.csv" if "regions" in wrong else "out")
    with pytest.raises(EmulatorError, match=message):
        model(ESMS[0], False, False).write(path, **options)


@pytest.mark.parametrize("options", list(calls_that_cover(ALLOWED)), ids="+".join)
def test_all_other_pairs_agree_with_the_plain_result(options, tmp_path):
    chosen = set(options)
    rounding = 2**-13 if "keep_bits" in chosen else 0
    is_computed_here = chosen & {"mean", "regions", "units"}
    for part, whole in zip(call(chosen, tmp_path), plain_parts(chosen), strict=True):
        wanted = expected(whole, chosen)
        assert set(part.data_vars) & {*VARIABLES, *DERIVED} == set(wanted)
        check_places(part, chosen)
        for name, values in wanted.items():
            found = part[name].values.reshape(len(values), -1)
            if chosen & set(CROPS):
                np.testing.assert_allclose(
                    found, values, 1e-6, 0.05 if "dssat" in chosen else 0.005
                )
                continue
            np.testing.assert_allclose(found, values, rounding + 1e-6 * bool(is_computed_here))
            assert (found.view("u4") % 2**11 == 0).all() == ("keep_bits" in chosen)


@pytest.mark.parametrize("option", ["uncertainty", "variability", "adjusted", "predictors"])
def test_an_option_changes_the_plain_result(option):
    (usual,) = plain_parts(set())
    (changed,) = plain_parts({option})
    assert not np.array_equal(usual.tas, changed.tas)


@pytest.mark.parametrize("option", ["weather", "intensification", "derived", "aquacrop"])
def test_the_plain_days_average_to_the_plain_months(option):
    (monthly,) = plain_parts(set())
    (days,) = plain_parts({option})
    assert days.sizes["time"] == (3653 if option == "aquacrop" else 3650)
    for name in VARIABLES:
        np.testing.assert_allclose(means_of(days[name]), monthly[name], rtol=3e-7)
