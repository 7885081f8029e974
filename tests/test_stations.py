"""A station's record gives the same weather and adjustment, in whatever table it comes."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
import station_tables as made_up
import xarray as xr
from commands import refused, run
from daily_records import record
from internals import header_of
from observed_climates import DRIVER, esm_run, trained
from shared_data import SHARED, needs_shared
from station_tables import PLACE, UNITS, days, lines, plain

import emulator
from emulator import EmulatorError
from emulator.io import tables
from emulator.io.rows import split_lines
from emulator.io.runs.reading import Reading
from emulator.io.stations.reading import read_stations
from emulator.io.tables import parse_table

NAMES = list(UNITS)
HEADINGS = "Tmin (C),Tmax (C),Rain (mm)\n"
VALUES = "{tasmin},{tasmax},{pr}"
PLACES = {"A": PLACE, "B": (-35.0, 149.0)}


@pytest.fixture
def save(tmp_path):
    def save(text, name="station.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return save


def read(*given, **options):
    """Return the values as they are handed on, of which a weather keeps only the ranks."""
    named = [(getattr(one, "name", f"table {k}"), one) for k, one in enumerate(given)]
    return read_stations(named, Reading.from_keywords(**options)).data


def as_dataset(frame):
    data = frame.rename_axis("time").to_xarray().expand_dims(station=["site"])
    for name in data:
        data[name].attrs["units"] = "mm/day" if name == "pr" else "degC"
    return data.assign_coords(lat=("station", [PLACE[0]]), lon=("station", [PLACE[1]]))


@cache
def truth():
    """The weather of the same days, which never were a table."""
    return emulator.train_weather(as_dataset(days()[NAMES].astype("f4"))).hash


def at_cells(weather, name):
    grid = header_of(weather).grid
    return grid.at_cells(name).tolist() if name in grid.coords else None


DATES = {
    "date,": "{t:%Y-%m-%d},",
    "Date,": "{t:%d/%m/%Y},",
    "DATE,": "{t.month}/{t.day}/{t.year},",
    "Datum,": "{t:%d.%m.%y},",
    "time,": "{t:%Y-%m-%dT09:00:00+10:00},",
    "day,": "{t:%Y%m%d},",
    "date ,": "{t:%d-%b-%y},",
    "when,": "{t:%Y/%m/%d},",
    "YYYYDDD,": "{t:%Y%j},",
    "Year,Month,Day,": "{t.year},{t:%b},{t.day},",
    "YEAR,MO,DY,": "{t:%y},{t.month},{t.day},",
    "Year,Month,Date,": "{t.year},{t.month},{t.day},",
    "year,yday,": "{t.year}.0,{t.day_of_year}.0,",
}


@pytest.mark.parametrize("heading", DATES)
def test_dates_in_one_column_or_several(save, heading):
    file = save(lines(DATES[heading] + VALUES, heading + HEADINGS))
    assert emulator.train_weather(file, place=PLACE).hash == truth()


HEADERS = [
    "date,tmin_C,tmax_degC,precip_mm\n",
    "date,Min Temp [°C],Max Temp °C,Precipitation in mm\n",
    "date,TN,TX,RR\nYYYY-MM-DD,degC,degC,mm\n",
    "# TN: lowest (degC)\n# TX: highest (degC)\n# RR: rain (mm)\ndate,TN,TX,RR\n",
    "Date,MinTemp,MaxTemp,Precipitation,ReferenceET\n",
]


@pytest.mark.parametrize("header", HEADERS)
def test_units_in_the_headings_a_row_or_the_header(save, header):
    file = save(lines("{t:%F}," + VALUES + ",NA" * ("Ref" in header), header))
    assert emulator.train_weather(file, place=PLACE).hash == truth()


FORMATS = {
    "CHAM": made_up.dssat,
    "Champion": made_up.apsim,
    "Champion, NE": made_up.pcse,
    "site": lambda: made_up.power().decode(),
}


@pytest.mark.parametrize("station", FORMATS)
def test_formats_state_their_place_name_elevation_and_units(save, station):
    file = save(FORMATS[station]())
    weather = emulator.train_weather(file, NAMES)
    assert weather.hash == truth()
    assert (at_cells(weather, "station"), at_cells(weather, "elevation")) == ([station], [1072])
    sun = read(file).rsds
    per_mj = 1000 if sun.units.startswith("kJ") else 1
    np.testing.assert_allclose(sun[:, 0], per_mj * days().rsds, rtol=1e-6)


def test_dssat_years_in_files_of_their_own_and_values_that_touch(save, tmp_path):
    header, rows = re.split(r"(?<=DEWP  WIND\n)", made_up.dssat("{t:%Y%j}"))
    for year in range(1995, 2005):
        own = "".join(row for row in rows.splitlines(True) if row.startswith(str(year)))
        save(header + own, f"CHAM{year % 100:02d}01.WTH")
    weather = emulator.train_weather(tmp_path, NAMES)
    assert weather.hash == truth()
    assert len(weather.facts()["provenance"]["files"]) == 10

    rows = (
        "1995001  10.0-10.25-20.25   0.0         432\n1995002  10.0   1.0   0.0   1.5         216"
    )
    data = read(save(header + rows))
    assert data.tasmin.values.ravel().tolist() == [-20.25, 0]
    assert (data.sfcWind.units, data.sfcWind.long_name) == ("km/day", "Wind speed at 3 m")
    lettered = read(save(header + rows.replace("  1.0   0.0   1.5", " 1.0E  0.5N   1.5")))
    assert lettered.tasmin.values.ravel().tolist() == [-20.25, 0.5]


def test_daymet_has_sunlight_by_day_and_no_last_day_in_leap_years(save):
    header = (
        "Latitude: 40.47  Longitude: -101.75\nX & Y on Lambert Conformal Conic: 1.5 -6.5\n"
        "Elevation: 243 meters\nAll years; all variables; Daymet Software Version 4.0\n\n"
        "year,yday,dayl (s),prcp (mm/day),srad (W/m^2),tmax (deg c),tmin (deg c)\n"
    )
    text = lines("{t.year},{t.day_of_year},43200,{pr},{rsds}e1,{tasmax},{tasmin}", header)
    weather = emulator.train_weather(save(re.sub(r"\d{4},366,.*\n", "", text)))
    out = weather.daily(as_dataset(days()[["pr"]].resample("MS").mean()), seed=1)
    assert out.rsds.mean() == pytest.approx(5 * days().rsds.mean(), rel=0.02)


def test_a_dataframe_has_its_dates_in_the_index_or_a_column():
    shuffled = plain().sample(frac=1, random_state=0)
    for frame in (plain(), plain().reset_index(), shuffled.rename_axis(None), plain().to_period()):
        assert emulator.train_weather(frame, place=PLACE).hash == truth()
    serial = plain().set_axis((plain().index - pd.Timestamp("1899-12-30")).days.rename("date"))
    assert emulator.train_weather(serial, place=PLACE).hash == truth()


def test_names_and_units_that_the_user_gives(save):
    file = save(lines("{t:%F}," + VALUES, "when,MnT,MxT,Wet\n"))
    with pytest.raises(EmulatorError, match=r"unclear what MnT, MxT, Wet.*--columns MnT="):
        emulator.train_weather(file, place=PLACE)
    columns = {"MnT": "tasmin", "MxT": "tasmax", "Wet": "pr"}
    with pytest.raises(EmulatorError, match="--units MnT=UNITS --units MxT=UNITS --units Wet="):
        emulator.train_weather(file, place=PLACE, columns=columns)
    units = {"MnT": "C", "tasmax": "degC", "Wet": "mm"}
    assert emulator.train_weather(file, place=PLACE, columns=columns, units=units).hash == truth()
    with pytest.raises(EmulatorError, match=r"--columns .* names Mxx"):
        emulator.train_weather(file, place=PLACE, columns=columns | {"Mxx": "x"}, units=units)

    bare = save(lines("{t.year} {t.day_of_year} {tasmin} {tasmax} {pr}"))
    by_number = dict(zip("12345", ["year", "doy", *NAMES], strict=True))
    assert emulator.train_weather(bare, place=PLACE, columns=by_number, units=UNITS).hash == truth()


def two_stations():
    both = pd.concat({"A": plain(0), "B": plain(1)}, names=["station"])
    return both, np.stack([days(0)[NAMES], days(1)[NAMES]], -1).astype("f4")


def test_many_stations_in_long_or_wide_form(save):
    both, expected = two_stations()
    places = pd.DataFrame(PLACES, ["lat", "lon"]).T.rename_axis("station")
    by_element = both.rename_axis(columns="element").stack().rename("value").reset_index()
    wide = both.unstack("station").swaplevel(axis=1)
    one_variable = [
        save(wide.xs(title, axis=1, level=1).to_csv(), f"{title.split()[0]}_daily.csv")
        for title in both
    ]
    one_station = [save(both.loc[name].to_csv(), f"{name}.csv") for name in PLACES]
    forms = [
        read(both.join(places).sample(frac=1, random_state=0)),
        read(both.reset_index(), place=PLACES),
        read(by_element, place=places),
        read(wide, place=save(places.to_csv(), "places.csv")),
        read(*one_variable, place=PLACES, units=UNITS),
        read(*one_station, place=PLACES),
    ]
    for data in forms:
        assert data.station.values.tolist() == ["A", "B"]
        assert list(zip(data.lat.values, data.lon.values, strict=True)) == list(PLACES.values())
        np.testing.assert_array_equal(data[NAMES].to_dataarray().transpose("time", ...), expected)
    with pytest.raises(EmulatorError, match=r"several stations.*one place"):
        read(both, place=PLACE)
    with pytest.raises(EmulatorError, match=r"For B, give a table.*--place FILE"):
        read(both, place={"A": PLACE})


def test_files_in_different_units_are_joined():
    early, late = plain()[:"1999"], days()["2000":]
    late = pd.DataFrame({"TMAX (F)": late.tasmax * 1.8 + 32, "PRCP (in)": late.pr / 25.4})
    data = read(early, late, place=PLACE)
    np.testing.assert_allclose(data.tasmax[:, 0], days().tasmax, atol=1e-4)
    np.testing.assert_allclose(data.pr[:, 0], days().pr, atol=1e-4)


def test_codes_marks_and_flags_are_never_numbers(save):
    cells = ["-99", "-9999.0", "M", "", "8888", "T", "<0.1", "2.5"]
    rows = (f"2001-01-0{day},{cell},3" for day, cell in enumerate(cells, 1))
    text = "\n".join(["Missing values are 8888", "date,rain (mm),tmax (F)", *rows])
    np.testing.assert_array_equal(
        read(save(text), place=PLACE).pr[:, 0], [*[np.nan] * 5, 0, 0, 2.5]
    )
    with pytest.raises(EmulatorError, match=r"line 10: '2.5A' under rain is not a number"):
        read(save(text.replace("2.5", "2.5A")), place=PLACE)

    frame = pd.DataFrame({"PRCP": [1, 0, 0, 900, 5]}, pd.date_range("2001-01-01", periods=5))
    flagged = {
        "PRCP_ATTRIBUTES": [",,7", "T,,7,0700", "P,,7", ",X,7", ",,7"],
        "prcp_flag": ["", "T", "A", "M", None],
        "Q_PRCP": [0, 0, 9, 1, 0],
        "Quality": ["Y", "Y", "N", "N", "Y"],
    }
    for heading, flags in flagged.items():
        options = {"place": PLACE, "units": {"PRCP": "mm"}}
        table = frame.assign(**{heading: flags})
        np.testing.assert_array_equal(read(table, **options).pr[:, 0], [1, 0, np.nan, np.nan, 5])
        assert read(table, columns={heading: ""}, **options).pr.sum() == 906


@pytest.mark.parametrize(("stated", "is_code"), [(32767, True), (65535, True), (12, False)])
def test_a_header_declares_a_code_but_not_a_count(save, stated, is_code):
    text = f"Missing: {stated}\ndate,rain (mm),tmax (F)\n2001-01-01,{stated},3\n2001-01-02,1,3"
    rain = read(save(text), place=PLACE).pr[:, 0]
    np.testing.assert_array_equal(rain, [np.nan if is_code else stated, 1])


@pytest.mark.parametrize("code", [999.9, 9999, 99.9, -9.99])
def test_a_code_among_the_rain_and_an_absent_row_are_both_gaps(code):
    holes = plain().index[100::400]
    coded = plain()
    coded.loc[holes] = [np.nan, np.nan, code]
    hashes = [emulator.train_weather(t, place=PLACE).hash for t in (coded, plain().drop(holes))]
    assert hashes[0] == hashes[1] != truth()


def test_a_day_may_be_given_twice_but_not_two_ways(save):
    text = plain().to_csv()
    last = text.splitlines()[-1]
    assert emulator.train_weather(save(f"{text}{last}"), place=PLACE).hash == truth()
    with pytest.raises(EmulatorError, match=r"line 3654 and .*line 3655 give diff.* 2004-12-31"):
        emulator.train_weather(save(f"{text}{last}1"), place=PLACE)
    with pytest.raises(EmulatorError, match=r"line 3655 \(2004-02-30.* no valid date"):
        emulator.train_weather(save(f"{text}2004-02-30,1,2,3"), place=PLACE)
    assert emulator.train_weather(save(f"{text}2004-02-30,,,"), place=PLACE).hash == truth()


def test_dates_that_can_be_read_two_ways(save):
    early = plain()[plain().index.day <= 12]
    file = save(early.to_csv(date_format="%d/%m/%Y"))
    message = "line 3: 02/01/1995 could be 1995-01-02 or 1995-02-01.*--units date=DD/MM/YYYY"
    with pytest.raises(EmulatorError, match=message):
        read(file, place=PLACE)
    data = read(file, place=PLACE, units={"date": "DD/MM/YYYY"})
    np.testing.assert_array_equal(data.pr[:, 0], early["pr (mm)"].astype("f4"))

    mangled = [t.strftime("%Y-%d-%m" if t.day <= 12 else "%F") for t in plain().index]
    with pytest.raises(EmulatorError, match="day and month swapped"):
        read(plain().set_axis(mangled), place=PLACE)


def test_a_variable_that_was_seldom_measured_costs_no_years(caplog):
    table = plain().assign(TAVG=days().tasmax["2003":] - 4, WT01=1)
    assert emulator.train_weather(table, place=PLACE).hash == truth()
    assert "tas: left out" in caplog.text
    assert "WT01: left out" in caplog.text


PLACES_IN_WORDS = {
    "Latitude: 40.47 N, Longitude: 101.75 W": PLACE,
    "lat = -33,5; lon = 18,25": (-33.5, 18.25),
    "Lat (°S),33.5\nLon (°E),18.25": (-33.5, 18.25),
    "latitude,longitude,elevation\n52.5,13.4,38.0\n": (52.5, 13.4),
    "Latitude: 40°28' Longitude: -101°45'": None,
    "latitude = 42.03\nlongitude = 0": None,
    "latitude = -99\nlongitude = -999": None,
    "latitude = 4480000\nlongitude = 266000": None,
}


@pytest.mark.parametrize("header", PLACES_IN_WORDS)
def test_the_place_in_a_header(save, header):
    file = save(f"{header}\n{plain()[:40].to_csv()}")
    assert read(file, place=(1, 2)).lon == 2
    if place := PLACES_IN_WORDS[header]:
        assert (read(file).lat.item(), read(file).lon.item()) == place
    else:
        with pytest.raises(EmulatorError, match=r"does not say where.*--place LAT,LON"):
            read(file)


@pytest.mark.parametrize("place", [(-101.75, 40.47), (1, 2, 3), 5, (np.nan, 1), "a,b"])
def test_bad_places(place):
    with pytest.raises(EmulatorError, match=r"--place .* needs a latitude and then a longitude"):
        emulator.train_weather(plain(), place=place)


def test_the_elevation_of_any_record(tmp_path):
    data = as_dataset(days()[NAMES])
    assert at_cells(emulator.train_weather(data), "elevation") is None
    own = data.assign_coords(alt=("station", [1000.0], {"units": "ft"}))
    assert at_cells(emulator.train_weather(own), "elevation") == pytest.approx([304.8])
    emulator.train_weather(own, elevation={"site": 12}).save(tmp_path / "weather.h5")
    assert at_cells(emulator.load_weather(tmp_path / "weather.h5"), "elevation") == [12]

    gridded = record()[["pr"]]
    orography = xr.DataArray(np.arange(6.0).reshape(2, 3), [gridded.lat, gridded.lon], name="orog")
    weather = emulator.train_weather([gridded, orography.T])
    assert at_cells(weather, "elevation") == [0, 1, 2, 3, 4, 5]
    with pytest.raises(EmulatorError, match=r"--elevation .* metres above sea level"):
        emulator.train_weather(data, elevation=12_000)
    with pytest.raises(EmulatorError, match=r"--place .* is for station tables"):
        emulator.train_weather(data, place=PLACE)


@pytest.fixture(scope="module")
def esm():
    return trained(esm_run()[["tas", "pr"]])


def climate_of(model):
    units = {"tas": "degC", "pr": "mm/day"}
    return model.forced(DRIVER, years=(1995, 2004), units=units)


def test_days_and_months_adjust_alike(esm, save):
    options = {"place": (44, 2), "elevation": 80, "accept": "large-bias"}
    from_days = climate_of(esm.adjust(plain(), **options))
    assert from_days.tas.mean() == pytest.approx(days()[NAMES[:2]].values.mean(), abs=0.1)
    assert from_days.pr.mean() == pytest.approx(days().pr.mean(), rel=0.02)
    assert (from_days.station.item(), from_days.elevation.item()) == ("site", 80)

    how = dict(zip(plain(), ["mean", "mean", "sum"], strict=True))
    months = plain().resample("ME").agg(how)
    by_year = [
        months[title].set_axis([months.index.year.rename("Year"), months.index.strftime("%b")])
        .unstack(sort=False).add_suffix(title[title.index(" ") :]).assign(Annual=0)
        for title in months
    ]  # fmt: skip
    forms = [
        months,
        save(months.to_csv(date_format="01/%m/%Y")),
        months.set_axis(months.index.strftime("%Y%m").rename("date")),
        [save(one.to_csv(), f"{name}.csv") for name, one in zip(NAMES, by_year, strict=True)],
    ]
    for form in forms:
        xr.testing.assert_allclose(climate_of(esm.adjust(form, **options)), from_days, rtol=1e-4)
    with pytest.raises(EmulatorError, match="a weather is learnt from days"):
        emulator.train_weather(months, place=PLACE)


def test_commands_in_the_southern_hemisphere(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(plain().to_csv())
    assert "--place LAT,LON" in refused("weather station.csv -o weather.h5")
    run("weather station.csv --place -33.9,18.4 --elevation -5 -o weather.h5")
    expected = emulator.train_weather(plain(), place=(-33.9, 18.4))
    assert emulator.load_weather("weather.h5").hash == expected.hash
    assert "station.csv" in refused("weather station.csv --place 1,2 -o station.csv --overwrite")


def test_validate_reads_a_table(esm):
    options = {"place": (44, 2), "accept": "large-bias"}
    site = esm.adjust(plain(), **options)
    weather = emulator.train_weather(plain(), **options)
    result = emulator.validate(site, plain(), weather=weather, members=20, **options)
    by_season = days().tasmax.groupby(days().index.month % 12 // 3).mean()
    assert result.held_out.sel(line="tasmax mean").item() == pytest.approx(
        by_season.mean(), abs=0.01
    )


ODD_LINES = ["", "# a remark", "a,b,c", "1,2", '1,"x\ny",3', "1,2,3,4", " 1 , 2,−3", "1,,", ",2,3"]


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
def test_a_long_table_reads_as_it_would_row_by_row(delimiter, monkeypatch):
    def outcome(text, end_lines):
        monkeypatch.setattr(tables, "END_LINES", end_lines)
        try:
            return parse_table("t", split_lines(text.replace(",", delimiter)))
        except EmulatorError as error:
            return str(error)

    rows = [f"{k},{k % 7}.5,00{k % 3}" for k in range(60)]
    for odd in ["7,8,9", *ODD_LINES]:
        for at in (3, 8, 30, 53):
            text = "\n".join(["Title", "a,b,c", *rows[:at], odd, *rows[at:], ""])
            assert outcome(text, 10) == outcome(text, 1000)


REAL = {
    "champion_climate.txt": (
        {"place": PLACE},
        {"tasmin": 1.37, "tasmax": 18.16, "pr": 1.13, "evspsblpot": 3.73},
    ),
    "Ames.met": (
        {"place": (42.03, -93.62)},
        {"tasmin": 4.01, "tasmax": 15.01, "pr": 2.26, "rsds": 13.97},
    ),
    "power_layout.csv": ({}, {"tas": 9.41, "pr": 1.95, "hurs": 80.39, "rsds": 10.18}),
    "three_stations.csv": (
        {"units": {"PRCP": "mm", "TMAX": "degC", "TMIN": "degC"}},
        {"pr": [1.69, 1.11, 3.11], "tasmax": [19.25, 20.27, 20.57]},
    ),
}


@needs_shared
@pytest.mark.parametrize("name", REAL)
def test_real_tables(name):
    options, means = REAL[name]
    file = SHARED / "data/stations" / name
    whole_years = emulator.train_weather(file, **options).facts()["days"]
    data = read(file, **options).isel(time=slice(whole_years))
    for variable, mean in means.items():
        np.testing.assert_allclose(data[variable].mean("time"), mean, atol=0.006)


def test_a_sparse_variable_of_the_emulator_is_not_left_out_with_a_note():
    frame = record(12).isel(lat=1, lon=0)[["tas", "hurs"]].to_dataframe()[["tas", "hurs"]]
    frame.loc[:"1992", "hurs"] = np.nan
    emu = trained(esm_run()[["tas", "hurs"]])
    options = {"place": (44, 0), "units": {"tas": "K", "hurs": "%"}}
    with pytest.raises(EmulatorError, match=r"hurs has far fewer values.*--variables"):
        emu.adjust(frame, **options)
    emu.adjust(frame, variables="tas", **options)
    both = emu.adjust(frame, variables=["tas", "hurs"], years=(1993, 2002), **options)
    made = both.forced(DRIVER, years=(1993, 2002))
    assert made.hurs.mean() == pytest.approx(frame.hurs.mean(), abs=1)
