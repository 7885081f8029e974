"""The files of crop models, as those models and their own readers take them."""

import platform
import re
import shutil
from functools import cache
from importlib.metadata import distribution

import crop_models
import numpy as np
import pandas as pd
import pytest
from archives import Archive
from climates import series
from commands import run
from daily_records import DRIVER, WARMING, daily_record, model, record, weather
from outputs import contents

import emulator
from emulator import EmulatorError, EmulatorWarning

FORMATS = {"aquacrop": ".txt", "pcse": ".csv", "dssat": ".WTH", "apsim": ".met"}
NAME = "Zoë's farm; a=b @DATE"
YEARS = (2099, 2104)  # with a leap year, and a hundredth year that is none
UNITS = {"tasmin": "degC", "tasmax": "degC", "pr": "mm/day", "rsds": "MJ m-2 day-1"}
UNITS |= {"evspsblpot": "mm/day", "vp": "hPa", "sfcWind": "m/s", "tdps": "degC"}
PATHWAY = series(np.full(10, float(DRIVER[15])), 2097)


def at_farm(data):
    farm = data.sel(lat=45, lon=350, drop=True).expand_dims(station=[NAME], axis=1)
    return farm.assign_coords(lat=("station", [45.0]), lon=("station", [350.0]))


@cache
def farm():
    """An emulator without leap days, and a weather, at one station that lies 800 m high."""
    days = daily_record([45.0], [350.0], range(2015, 2045), warming=WARMING, calendar="noleap")
    runs = {"run": at_farm(days)[["tas", "pr"]]}
    emu = emulator.train(runs, global_mean=DRIVER, smoothing=0)
    return emu, emulator.train_weather(at_farm(record()), elevation=800)


def write(folder, format, source=None, years=YEARS, **options):
    emu, own = farm()
    emu.write(folder, PATHWAY, 1, 1, years=years, weather=source or own, format=format, **options)
    (file,) = folder.glob(f"*{FORMATS[format]}")
    return file


@cache
def truth():
    """The same member in memory."""
    emu, source = farm()
    request = {"years": YEARS, "weather": source, "calendar": "standard"}
    days = emu.generate(PATHWAY, 1, 1, variables=list(UNITS), units=UNITS, **request).squeeze()
    return days.assign(wind=days.sfcWind * 0.74778)


def assert_holds(read, columns):
    """columns: {the model's name: (our name, factor, largest error of rounding)}"""
    assert read["dates"] == list(pd.date_range("2099", "2104-12-31").strftime("%Y-%m-%d"))
    for theirs, (ours, factor, error) in columns.items():
        wanted = truth()[ours] * factor
        np.testing.assert_allclose(read[theirs], wanted, 1e-4, 1.001 * error, err_msg=theirs)


def monthly_temperatures():
    return ((truth().tasmin + truth().tasmax) / 2).resample(time="MS").mean().values.reshape(-1, 12)


def test_aquacrop_grows_maize(tmp_path):
    (read,) = crop_models.run("aquacrop", write(tmp_path, "aquacrop"))
    columns = {"MinTemp": "tasmin", "MaxTemp": "tasmax", "Precipitation": "pr"}
    assert_holds(read, {theirs: (ours, 1, 0.005) for theirs, ours in columns.items()})
    np.testing.assert_allclose(read["ReferenceET"], truth().evspsblpot.clip(0.1), atol=0.0051)
    assert len(read["yields"]) == 2
    assert 1 < max(read["yields"]) < 20


def test_pcse_grows_wheat_and_finds_the_same_demand(tmp_path):
    emu, source = farm()
    request = {"warming": [1, 2], "reference": float(DRIVER[0]), "years": 1, "seed": 1}
    emu.write(tmp_path / "levels", weather=source, format="pcse", **request)
    files = write(tmp_path, "pcse"), *sorted(tmp_path.glob("levels/*/*.csv"))
    read, cool, warm = crop_models.run("pcse", *files)
    columns = {"TMIN": ("tasmin", 1, 0.005), "TMAX": ("tasmax", 1, 0.005), "VAP": ("vp", 1, 0.005)}
    columns |= {"RAIN": ("pr", 0.1, 5e-4), "IRRAD": ("rsds", 1e6, 500), "WIND": ("wind", 1, 0.005)}
    assert_holds(read, columns)
    assert (read["LAT"][0], read["LON"][0], read["ELEV"][0]) == (45, -10, 800)
    assert f"Station: {NAME}" in read["description"]
    assert 0.1 < read["yields"][0] < 15
    # PCSE has its own FAO-56, which lacks only the limits on a day's clearness.
    error = 10 * np.array(read["ET0"]) - truth().evspsblpot.values
    assert np.median(abs(error)) < 0.015
    assert abs(error.mean()) < 0.01 * truth().evspsblpot.mean()
    assert cool["TMAX"] != warm["TMAX"]  # as they would be if the cache took them for one file


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="DSSAT comes compiled"
)
def test_dssat_grows_maize_after_2099(tmp_path):
    (read,) = crop_models.run("dssat", write(tmp_path, "dssat"))
    columns = {"tmin": "tasmin", "tmax": "tasmax", "rain": "pr", "srad": "rsds", "dewp": "tdps"}
    columns = {theirs: (ours, 1, 0.05) for theirs, ours in columns.items()}
    assert_holds(read, columns | {"wind": ("wind", 86.4, 0.5)})
    normals = monthly_temperatures().mean(0)
    site = [read[name] for name in ("lat", "long", "elev", "wndht", "tav", "amp")]
    assert site == pytest.approx([45, -10, 800, 2, normals.mean(), np.ptp(normals)], abs=0.051)
    assert 0.1 < read["yields"][0] < 20

    used = read["used"]  # by DSSAT itself, from April of the last year
    first = read["dates"].index("2104-01-01") + int(used["DOY"][0]) - 1
    for theirs, name in {"TMXD": "tmax", "PRED": "rain", "SRAD": "srad", "WDSD": "wind"}.items():
        assert used[theirs][:100] == pytest.approx(read[name][first : first + 100])


def test_apsim_has_its_constants_names_and_units(tmp_path):
    file = write(tmp_path, "apsim")
    lines = [line.split("!")[0].strip() for line in file.read_text("utf-8").splitlines()]
    assert lines[0] == "[weather.met.weather]"
    constants = dict(re.fullmatch(r"(\w+) = (\S+) \(.*\)", line).groups() for line in lines[1:5])
    monthly = monthly_temperatures()
    wanted = {"latitude": 45, "longitude": -10, "tav": monthly.mean()}
    wanted["amp"] = np.ptp(monthly, 1).mean()
    assert {key: float(text) for key, text in constants.items()} == pytest.approx(wanted, abs=0.006)
    assert lines[6] == "() () (MJ/m^2) (oC) (oC) (mm) (hPa) (m/s)"
    table = pd.read_csv(file, skiprows=[0, 1, 2, 3, 4, 6], sep=" ")
    dates = (1000 * table["year"] + table["day"]).astype(str)
    dates = pd.to_datetime(dates, format="%Y%j").astype(str)
    columns = {"mint": "tasmin", "maxt": "tasmax", "rain": "pr", "radn": "rsds", "vp": "vp"}
    columns = {theirs: (ours, 1, 0.005) for theirs, ours in (columns | {"wind": "wind"}).items()}
    assert_holds(table.to_dict("list") | {"dates": list(dates)}, columns)


@pytest.mark.parametrize("format", FORMATS)
def test_our_own_reader_learns_the_same_climate_from_the_files(format, tmp_path):
    file = write(tmp_path, format, years=(2097, 2106))
    place = {"place": (45, -10)} if format == "aquacrop" else {}
    again = emulator.train_weather(file, **place)
    units = {"tasmax": "degC", "pr": "mm/day", "evspsblpot": "mm/day"}
    request = {"years": YEARS, "variables": list(units), "units": units}
    days = farm()[0].generate(PATHWAY, 1, 1, weather=again, **request)
    for name in units:
        assert float(days[name].mean()) == pytest.approx(float(truth()[name].mean()), rel=0.04)


@cache
def harsh():
    """A weather with deluges, and days whose extremes are all but equal, or without sunlight."""
    data = at_farm(record())
    data["pr"][::200] = 600 / 86_400
    for name in ("tasmin", "tasmax"):
        data[name][::3] = data.tas[::3]
    data["rsds"][::7] = 0
    return emulator.train_weather(data, accept="odd-values")


@cache
def monsoon():
    """An emulator of a wet site, a request for its deluges, and their true amounts."""
    data = at_farm(daily_record([45.0], [350.0], range(2015, 2045), warming=WARMING))
    runs = {"run": data[["tas"]].assign(pr=(data.pr * 20).assign_attrs(data.pr.attrs))}
    emu = emulator.train(runs, global_mean=DRIVER, smoothing=0)
    request = {"years": YEARS, "weather": harsh(), "calendar": "standard"}
    rain = emu.generate(PATHWAY, 1, 1, units={"pr": "mm/day"}, **request).pr.values.ravel()
    assert rain.max() > 1000
    return emu, request, rain


def test_days_that_pcse_rejects_stop_no_run_and_keep_their_values(tmp_path):
    emu, request, rain = monsoon()
    with pytest.warns(EmulatorWarning, match=r"pr outside 0 to 250 mm/day.*RANGE_CHECKS.*crop-lim"):
        emu.write(tmp_path, PATHWAY, 3, 1, format="pcse", **request)
    first, *others = sorted(tmp_path.glob("*.csv"))
    assert len(others) == 2
    with pytest.raises(AssertionError, match="'RAIN' outside allowed range"):
        crop_models.run("pcse", first)
    (read,) = crop_models.run("pcse_unchecked", first)
    np.testing.assert_allclose(read["RAIN"], rain / 10, 1e-6, 5.01e-4)
    with pytest.raises(EmulatorError, match="another ensemble"):
        emu.write(
            tmp_path, PATHWAY, 4, 1, format="pcse", accept="crop-limits", resume=True, **request
        )


def test_pcse_gets_a_deluge_over_several_days_if_that_is_accepted(tmp_path):
    emu, request, rain = monsoon()
    emu.write(tmp_path, PATHWAY, 1, 1, format="pcse", accept="crop-limits", **request)
    assert "crop-limits" in run("info --json", tmp_path)
    emulator.remake(tmp_path, emu, tmp_path.with_name("again"), weather=request["weather"])
    assert contents(tmp_path.with_name("again")) == contents(tmp_path)
    table = pd.read_csv(*tmp_path.glob("*.csv"), skiprows=8)
    assert table["RAIN"].max() == 250
    end = np.flatnonzero(table["RAIN"] < 250)[-1] + 1  # what is then left falls after the last day
    assert table["RAIN"][:end].sum() == pytest.approx(rain[:end].sum(), rel=1e-4)
    assert (table["TMIN"] <= table["TMAX"]).all()


def test_dssat_gets_a_metre_of_rain_within_its_column(tmp_path):
    emu, request, rain = monsoon()
    emu.write(tmp_path, PATHWAY, 1, 1, format="dssat", **request)
    heading, *rows = next(tmp_path.glob("*.WTH")).read_text("utf-8").splitlines()[4:]
    end = heading.index("RAIN") + 4
    assert {len(row) for row in rows} == {len(heading)}
    np.testing.assert_allclose([float(row[end - 5 : end]) for row in rows], rain, 1e-3, 0.0501)


def test_dssat_gets_no_day_that_stops_it(tmp_path):
    file = write(tmp_path, "dssat", harsh())
    lines = file.read_text("utf-8").splitlines()
    assert lines[3].split()[3] == "-99"  # the elevation
    _, sunlight, tmax, tmin, *_ = np.loadtxt(lines[5:]).T
    assert sunlight.min() == 0.1
    assert (tmax - tmin).min() == pytest.approx(0.1)


# Many sites, members and levels.


def write_grid(folder, format, members=2, seed=1, **options):
    request = {"warming": [1, 2], "reference": float(DRIVER[0]), "years": 2, "weather": weather()}
    return model().write(folder, None, members, seed, format=format, **request | options)


@pytest.mark.parametrize("format", FORMATS)
def test_files_are_resumed_remade_and_overwritten(format, tmp_path):
    out = tmp_path / "out"
    write_grid(out, format, threads=2)
    whole = contents(out)
    files = sorted(out.glob(f"warming=2.0/member_0001_*{FORMATS[format]}"))
    assert len(whole) == 2 * 2 * (6 + 1)
    assert files[0].name.startswith("member_0001_30.000S_10.000E")
    assert files[-1].name.startswith("member_0001_45.000N_20.000E")

    files[0].write_bytes(files[0].read_bytes()[:-10])
    next(out.glob("warming=1.0/member_0000.json")).unlink()
    assert [one.members for one in write_grid(out, format, resume=True, threads=1)] == [1, 1]
    assert contents(out) == whole

    emulator.remake(out, model(), tmp_path / "again", weather=weather())
    assert contents(tmp_path / "again") == whole
    emulator.remake(files[1], model(), tmp_path / "one", weather=weather())
    assert (tmp_path / "one" / files[1].name).read_bytes() == files[1].read_bytes()
    assert weather().hash in run("info", files[1])

    other = "apsim" if format == "dssat" else "dssat"
    with pytest.raises(EmulatorError, match=f"format {format}, not {other}"):
        write_grid(out, other, resume=True)
    write_grid(out, other, seed=2, overwrite=True)
    assert {file.suffix for file in out.glob("*/*")} == {".json", FORMATS[other]}


def test_a_site_has_the_same_file_among_others_and_twins_are_numbered(tmp_path, monkeypatch):
    monkeypatch.setattr("emulator.generate.writers.crops.BLOCK_BYTES", 50_000)
    write_grid(tmp_path / "all", "apsim", 1, warming=1)
    write_grid(tmp_path / "two", "apsim", 1, warming=1, cells=[(45, -10), (45, -10)])
    (wanted,) = tmp_path.glob("all/**/member_0000_45.000N_10.000W.met")
    twins = sorted(tmp_path.glob("two/**/*.met"))
    assert [file.name[12:14] for file in twins] == ["0_", "1_"]
    assert {file.read_bytes() for file in twins} == {wanted.read_bytes()}


@pytest.mark.parametrize(
    ("ids", "labels"),
    [
        ([102, 101], ["101", "102"]),
        (["power:45,-10", "St. Ives"], ["St._Ives", "power_45_-10"]),
        (["a b", "a/b"], ["0_a_b", "1_a_b"]),
    ],
)
def test_files_are_named_plainly_after_the_ids_of_their_sites(ids, labels, tmp_path):
    cells = pd.DataFrame({"id": ids, "lat": 45, "lon": [-10, 10]})
    write_grid(tmp_path, "apsim", 1, warming=1, cells=cells)
    names = sorted(file.stem for file in tmp_path.rglob("*.met"))
    assert names == [f"member_0000_{label}" for label in labels]


def test_several_esms_get_their_own_folders(tmp_path):
    both = emulator.combine({"a": model(), "b": model(calendar="360_day")})
    both.write(tmp_path, DRIVER, 1, 1, years=(2020, 2020), weather=weather(), format="aquacrop")
    assert [len(file.read_text().splitlines()) for file in tmp_path.glob("esm=*/*.txt")] == [
        367
    ] * 12


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("dssat", {"weather": ["tas", "tasmin", "tasmax", "pr"]}, "dssat.* needs rsds, but"),
        ("pcse", {"weather": ["tasmin", "tas", "tasmax", "pr", "rsds"]}, "vp .*hurs.*sfcWind"),
        ("aquacrop", {"weather": ["tas", "pr"]}, "needs tasmin, tasmax"),
        ("apsim", {"weather": None}, "needs --weather"),
        ("apsim", {"layout": "mean"}, "a file for each site"),
        ("apsim", {"regions": {"box": (0, 50, 0, 30)}}, "a file for each site"),
        ("apsim", {"variables": ["pr"]}, "Leave out --variables"),
        ("apsim", {"units": {"pr": "cm/day"}}, "Leave out --units"),
        ("apsim", {"keep_bits": 8}, "Leave out --keep-bits"),
        ("apsim", {"calendar": "noleap"}, "real dates"),
        ("pcse", {"years": (1, 30)}, "dates from 1583 to 9999"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_writing(format, options, message, tmp_path):
    if options.get("weather"):
        options = {"weather": weather().reduce(options["weather"])}
    with pytest.raises(EmulatorError, match=message):
        write_grid(tmp_path / "out", format, **options)
    assert not (tmp_path / "out").exists()


def test_four_commands_lead_from_a_models_name_to_its_yields(server, tmp_path, monkeypatch):
    archive = Archive(server.folder, server.url)
    archive.add_runs()
    monkeypatch.setenv("EMULATOR_CMIP6_CATALOGUE", archive.catalogue)
    monkeypatch.chdir(tmp_path)
    shutil.copy(distribution("aquacrop").locate_file("aquacrop/data/champion_climate.txt"), ".")
    run("train cmip6:MPI-ESM1-2-LR -o esm.h5")
    run("adjust esm.h5 champion_climate.txt --place 40.47,-101.75 -o site.h5")
    run("weather champion_climate.txt --place 40.47,-101.75 -o weather.h5")
    run(
        "generate site.h5 --warming 1,2,3 --weather weather.h5 --members 100 --seed 1 "
        "--format aquacrop -o out"
    )
    levels = [sorted(tmp_path.glob(f"out/warming={level}.0/*.txt")) for level in (1, 2, 3)]
    assert list(map(len, levels)) == [100] * 3
    tables = [
        np.concatenate([np.loadtxt(file, skiprows=1) for file in some[:8]]) for some in levels
    ]
    *_, tmin, tmax, rain, demand = np.array([table.mean(0) for table in tables]).T
    # The record's years were about 0.8 K warm, and have these means.
    assert [tmin[0], tmax[0]] == pytest.approx([1.37, 18.16], abs=0.6)
    assert [rain[0], demand[0]] == pytest.approx([1.13, 3.73], rel=0.06)
    assert np.diff(np.log(demand)) / np.diff(tmax) == pytest.approx([0.03, 0.03], abs=0.007)
    (read,) = crop_models.run("aquacrop", levels[2][0])
    assert len(read["dates"]) == 30 * 365 + 7
    assert 0 < min(read["yields"]) < max(read["yields"]) < 16
