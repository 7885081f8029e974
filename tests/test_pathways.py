"""Every layout, however it was saved, gives the series that was written into it."""

import contextlib
import random
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from understood import emulator_on

from emulator import EmulatorError
from emulator.drivers.reading import read_all, read_predictor, read_series
from emulator.io.rows import SIZE_LIMIT, read_text

YEARS = np.arange(2000, 2012)
VALUES = np.round(0.031 * (YEARS - 2003) + 0.002 * (YEARS - 2000) ** 2, 3)
PAIRS = list(zip(YEARS.tolist(), VALUES.tolist(), strict=True))
ZERO = 287  # K, at an anomaly of 0
GSAT = "AR6 climate diagnostics|Surface Temperature (GSAT)|MAGICCv7.5.3|"


def long(header, *templates):
    rows = (t.format(y=y, v=v, w=v + 1, n=y - 1999) for y, v in PAIRS for t in templates)
    return "\n".join([header, *rows]).lstrip("\n") + "\n"


def wide(header, stamp, *rows):
    lines = [[header, *map(stamp.format, YEARS)]]
    lines += [[labels, *map(str, VALUES + shift)] for labels, shift in rows]
    return "\n".join(map(",".join, lines))


MAGICC = '---- HEADER ----\nTHISFILE_FIRSTYEAR = 2000 ,\n THISFILE_UNITS = "K" ,\n /\n\n'
LAYOUTS = {
    "plain": long("year,tas", "{y},{v}"),
    "no header": long("", "{y},{v}"),
    "no header, reversed": long("", "{v},{y}"),
    "unknown names": long("Zeit;Erwärmung", "{y};{v}"),
    "numpy": long("# year land tas", "{y}.0e0 {w} {v}"),
    "R": long('"year" "tas"', '"{n}" {y} {v}'),
    "R, years as row names": long('"land"\t"tas"', '"{y}"\t{w}\t{v}'),
    "R, filtered": long('"year";"land";"tas"', '"7{n}";{y};{w};{v}'),
    "rows lined up with tabs": long("Title\nyear\tland\ttas", "{y}\t\t{w}\t{v}"),
    "header lined up with tabs": long("year\t\ttas\tland", "{y}\t{v}\t{w}"),
    "tabs around an empty column": long("year\tland\ttas", "{y}\t\t{v}\t"),
    "tabs beside an index": long("\tyear\ttas\tremark", "{n}\t{y}\t{v}"),
    "remarks of two lines": long("year,tas,remark", '{y},{v},"see page\n{n}"'),
    "steps beside years": long("time,year,tas", "{n},{y},{v}"),
    "pandas": long(",year,ssp245", "{n},{y},{v}"),
    "unnamed last column": long("tas,year,", "{v},{y},{n}"),
    "spaces and units": long("year  land (K)  tas (K)", "{y}  {w}  {v}"),
    "units row": long("year,land,tas\n-,K,degC", "{y},{w},{v}"),
    "other units": long("year,co2,rf,so2,tas\n-,ppm,W/m²,Mt SO2/yr,K", "{y},280,{w},{w},{v}"),
    "metadata": long("Rows,12\nDate,2024-01-31\n\nyear,tas", "{y},{v}") + "Total,9\nSource: us",
    "remarks": long("year,tas,remark", "{y},{v},note {n}"),
    "fenced": long("```csv\nsep=;\nyear;tas", "{y};{v}") + "```",
    "joined files": long("year,tas", "{y},{v}") * 2,
    "mid-year": long("time,tas", "{y}.5,{v}"),
    "dates": long("date,tas", "31.12.{y}, {v}"),
    "ISO dates": long("date,tas", "{y}-07-01, {v}"),
    "thousands": long("year;tas", "{y};{v}").replace("\n2", "\n2."),
    "spaced thousands": long("", "{y};{v}").replace("20", "2\u00a00", 1).replace("\n2", "\n2 "),
    "history": long("scenario,year,tas", "ssp,{y},{v}").replace("ssp", "historical", 5),
    "Hector": long(
        "# Hector\nyear,run_name,spinup,component,variable,value,units",
        "{y},a,1,temperature,Tgav,0,degC",
        "{y},a,0,temperature,Tgaveq,{w},degC",
        "{y},a,0,temperature,Tgav,{v},degC",
        "{y},a,0,carbon,Ca,400,ppmv CO2",
    ),
    "fetchvars": long(
        '"","scenario","year","variable","value","units"',
        '"1{n}","a",{y},"gmst",{w},"degC"',
        '"2{n}","a",{y},"land_tas",{w},"degC"',
        '"3{n}","a",{y},"global_tas",{v},"degC"',
    ),
    "MAGICC": long(MAGICC + "  YEARS  NH-LAND  GLOBAL", "  {y}  {w:E}  {v:E}"),
    "percentile columns": long("year,p5,p50,p95", "{y},{w},{v},{w}"),
    "quantiles": long("quantile,year,value", "0.05,{y},{w}", "0.5,{y},{v}"),
    "transposed": wide("Year", "{}", ("tas", 0)),
    "scmdata": wide(
        "region,run_id,unit,variable",
        "{}-01-01 00:00:00",
        ("World,0,K,Surface Air Ocean Blended Temperature Change", 1),
        ("World|Land,0,K,Surface Air Temperature Change", 2),
        ("World,0,K,Surface Air Temperature Change", 0),
    ),
    "IAMC": wide(
        "Model,Variable,Unit",
        "{}",
        (f"IAM,{GSAT}5.0th Percentile,K", -1),
        (f"IAM,{GSAT}50.0th Percentile,K", 0),
        (f"IAM,{GSAT}95.0th Percentile,K", 1),
        ("IAM,Emissions|CO2,Mt CO2/yr", 4000),
    ),
    "IAMC with thousands marks": wide("Model,Variable", '"{:,}"', ("IAM,Temperature", 0)),
    "IAMC with row numbers": wide("Variable,", "{}", ("Temperature,0", 0)),
    "IAMC in ℃": wide("Variable,Unit", "{}", ("Ｔｅｍｐｅｒａｔｕｒｅ,℃", 0), ("Temperature,℉", 1)),
    "IAMC through R": wide("Model,Variable", "X{}", ("IAM,Temperature|Global Mean", 0)),
}
SEVERAL = {
    "column": long("year,0,1", "{y},{v},{w}"),
    "run_id": wide("run_id,variable", "{}", ("0,tas", 0), ("1,tas", 1)),
    "scenario": long("scenario,year,tas", "0,{y},{v}", "1,{y},{w}"),
    "draw": long("year,draw,tas,remark", "{y},0,{v},a{n}", "{y},1,{w},b{n}"),
}


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "pathway.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


class Pathway(NamedTuple):
    years: range
    values: np.ndarray
    source: str


@cache
def model():
    return emulator_on([-45, 45], [0, 180])


def forced(source, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(trained range|variability of its own|overshoot)")
        return model().forced(source, smoothing=0, accept="other-scale", **options)


def driven(source, absolute=False, **options):
    """Return the pathway that drives `forced`: its anomalies, or else absolute values in K."""
    return pathway_of(forced(source, reference=None if absolute else ZERO, **options), absolute)


def driven_by_each(source, key):
    found = forced(source, reference=ZERO, each=key)
    return {str(label): pathway_of(found.sel({key: label})) for label in found[key].values}


def pathway_of(output, absolute=False):
    facts = output.attrs | {name: coord.values for name, coord in output.coords.items()}
    first = facts["driver_first_year"]
    values = np.round(facts["driver_values"] - (0 if absolute else ZERO), 12)
    return Pathway(range(first, first + len(values)), values, str(facts["driver"]))


@pytest.fixture(scope="module", autouse=True)
def trained_first():
    """So that the notes of its training are in no test's log."""
    model()


def check(series, values=VALUES):
    np.testing.assert_array_equal(series.years, YEARS)
    np.testing.assert_allclose(series.values, values, atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(save, layout):
    series = driven(save(LAYOUTS[layout]))
    check(series)
    assert series.source == "pathway.csv"


def resave(rng, rows):
    """Write rows as some spreadsheet in some locale might."""
    delimiter, mark = rng.choice(",;\t"), rng.choice(".,")
    quote = '"' if mark == delimiter or rng.random() < 0.3 else ""
    order = rng.sample(range(len(rows[0])), len(rows[0]))
    body = rng.sample(rows[1:], len(rows) - 1)
    body = [[c if "|" in c else c.replace(".", mark) for c in row] for row in body]
    header = [rng.choice([str.upper, str.lower, str])(cell) for cell in rows[0]]
    joint, end = delimiter + rng.choice(["", " "]), rng.choice(["", delimiter])
    lines = [joint.join(quote + row[k] + quote for k in order) + end for row in [header, *body]]
    lines.insert(rng.randrange(1, len(lines)), rng.choice(["", "  ", delimiter * 2]))
    lines[:0] = rng.choice([[], ["Température, 2024; °C", ""], ["# 1.5 degrees"]])
    encoding = rng.choice(["utf-8", "utf-8-sig", "cp1252", "mac-roman", "utf-16"])
    return rng.choice(["\n", "\r\n", "\r", "\r\r\n"]).join(lines).encode(encoding)


@pytest.mark.parametrize("layout", ["plain", "pandas", "fetchvars", "scmdata", "IAMC", "quantiles"])
def test_any_way_of_saving_gives_the_same_series(save, layout):
    rng = random.Random(layout)
    rows = [line.replace('"', "").split(",") for line in LAYOUTS[layout].splitlines()]
    for _ in range(60):
        check(read_series(save(resave(rng, rows))))


def test_damaged_files_give_a_series_or_an_emulator_error(save):
    rng = random.Random(1)
    for content in [*LAYOUTS.values(), *SEVERAL.values()] * 20:
        damaged = bytearray(content.encode())
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(damaged) + 1)
            junk = bytes(rng.choices(b'0123456789,;.-"\n \t#e\xff\0', k=rng.randrange(3)))
            damaged[at : at + rng.choice([0, 1, 5, 500])] = junk
        with contextlib.suppress(EmulatorError):
            series = read_series(save(bytes(damaged)))
            assert np.isfinite(series.values).all()
            assert series.years is None or (np.diff(series.years) == 1).all()


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1251", "Ѓорче"), ("cp1250", "Šťastný"), ("shift_jis", "東京　駅"), ("mac_roman", "Århus")],
)
def test_other_code_pages_spoil_only_the_labels(save, encoding, name):
    check(driven(save(long("scenario,year,tas", name + ",{y},{v}").encode(encoding))))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("label", ["№", "µ€", "Ås ±½", "東京", "coding: latin-1 é"])
def test_unicode_is_never_taken_for_a_code_page(save, label, encoding):
    for content in (f"id,lat,lon\n{label},-84.1,336\n", f"id;lat;lon\n{label};-84.1;36\n"):
        assert read_text(save(content.encode(encoding))) == content


def test_western_labels_need_no_byte_order_mark(save):
    for content in ("id,x\nÅs,1", "id,x\nÉÉ,12", "°C ±½", "€ – “a”"):
        assert read_text(save(content.encode("cp1252"))) == content


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_is_refused_and_never_misread(save, encoding):
    with pytest.raises(EmulatorError):
        driven(save("year,tas\n2000,0.5\n2001,0.75\n".encode(encoding)))


def test_typed_characters(save):
    series = driven(save("year,tas\n２０００,−0.5\n2001,\u00a01.0D-1"))
    assert (list(series.years), series.values.tolist()) == ([2000, 2001], [-0.5, 0.1])


@pytest.mark.parametrize(
    "content",
    [
        "286.15\n287\n288.5",
        "286,15\n287\n288,5",
        "Mean, K\n286,15\n287\n288,5",
        "13\n13.85\n15.35",
        "286.15,\n287.0,\n288.5,",
        "286,15;\n2,87E+02;\n288,5;",
    ],
)
def test_one_value_per_line(save, content):
    series = driven(save(content), absolute=True, first_year=1900)
    assert series.years == range(1900, 1903)
    np.testing.assert_allclose(series.values, [286.15, 287, 288.5])


@pytest.mark.parametrize("content", ["286.1\n\n286.2\n286.3", "\n286.1\n286.2"])
def test_an_empty_line_is_reported_where_it_could_shift_the_years(save, content, caplog):
    driven(save(content), absolute=True, first_year=1900)
    assert "not counted as years" in caplog.text


@pytest.mark.parametrize(
    ("values", "kelvin", "absolute"),
    [([0, 12], [0, 12], False), ([13, 16], [286.15, 289.15], True), ([286, 289], [286, 289], True)],
)
def test_size_and_not_the_unit_tells_anomalies(save, values, kelvin, absolute):
    series = driven(save("year,tas (degC)\n2000,{}\n2001,{}".format(*values)), absolute)
    np.testing.assert_allclose(series.values, kelvin)


def test_gaps_are_interpolated_with_a_note(save, caplog):
    series = driven(save("year,tas\n1999,\n2000,1\n2001,n/a\n2004,2\n2006,4"))
    np.testing.assert_allclose(series.values, [1, 1.25, 1.5, 1.75, 2, 3, 4])
    assert series.years[0] == 2000
    assert "4 of 7 years were interpolated" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no table of numbers. It is empty"),
        ("year,tas\n", "no table.*rows below its header"),
        ("year\n2000\n2001", "no temperatures"),
        ("year,tas\n2000,#DIV/0!\n2001,1\n2002,1", "line 2: '#DIV/0!' is not a number"),
        ("year,tas\n2000,1\n2001,inf\n2002,1", "line 3: 'inf'"),
        ("year,tas\nca 2000,1\n2001,1\n2002,1", "line 2: the time 'ca 2000'"),
        ("year,tas\n36526,1\n36892,1", "line 2: the time"),
        ("year,tas\n2000,0,5\n2001,0,6", "line 2 has too many values"),
        ("year a tas\n2000 1 1\n2001 1\n2002 1 1", "line 3 has too few values"),
        ("year,tas\n2000,1\n2001,-999\n2002,1", "line 3: -999"),
        ("year,tas\n2000,287\n2001,0\n2002,287", "line 3: 0"),
        ("year,tas\n2000,1\n2001,1\n2001,2", "line 4: a second, different value for 2001"),
        ("year;land;tas\n2000;1;5;0.5\n2001;1.6;0.6\n2002;1.7;0.7", "line 2 has too many values"),
        ("year,a,b\n2000,1.1 K,2.5\n2001,1.2 K,2.6", "holds 2 series"),
        ("year,tas,b\n2000,#REF!,2.5\n2001,#REF!,2.6", "line 2: '#REF!' is not a number"),
        ("year,tas,gmst\n2000,NA,2.5\n2001,NA,2.6", "holds no values"),
        ("1,0.0\n11,0.2\n21,0.4", "rows have gaps"),
        ("year,tas\n2000,0.5\n2001,0.6\n2002,14.7\n2003,14.8", "line [34]: .* does not fit"),
        ("year,tas\n2000,2.4\n2001,2.5\n2002,2.6\n2003,9.99", "line 5: 9.99"),
        ("year,tas\n2000,9\n2001,9.5", "anomaly or absolute"),
        ("year,tas (°F)\n2000,1\n2001,2", "no global-mean air temperature"),
        ("year,tas_degF\n2000,1\n2001,2", "no global-mean air temperature"),
        ("year,Anomaly °F\n2000,1\n2001,2", "no global-mean air temperature"),
        ("year,co2\nyr,ppm\n2000,281\n2001,282", "no global-mean air temperature"),
        ("year,tas\n2000,0.4\n2001,0.5\n2002,-9.99\n2003,-9.99", "line 4: -9.99"),
        ("14.4\n0\n14.6", "line 2: 0 does not fit"),
        ("2000,0,51\n2001,0,62\n2002,1,03", "line 1: 0,51 may be one value or two"),
        ("year,tas,\n2000,1,\n2001,-0,62\n2002,1,03", "line 3: -0,62 may be one value or two"),
        ('year,tas,remark\n2000,1,\n2001,1,"cold\n2002,1,\n2003,1,', "line 3 opens a quote"),
        ('year,tas,by\n2000,1,us\n2001,1,"\n2002,2,"\n2003,1,us', "line 3 opens a quote"),
        ("Model,2000,2001\nA,1,2\nModel,2010,2011\nB,3,4", "line 3 is a second header"),
        ("year,co2\n2000,280\n2001,290", "--select column=co2"),
        ("year,land_tas\n2000,1\n2001,2", "--select column=land_tas"),
        (LAYOUTS["MAGICC"].replace('"K"', '"W/m2"'), "its unit is W/m2"),
        ("Model,2000,2005,2010*\nIAM,1,2,3", "'2010\\*' is not a year"),
        ("Model,#REF!,2005,2010\nIAM,0.5,2,3", "'#REF!' is not a year"),
        ("Model,ca 2000,2005,2010\nIAM,0.5,2,3", "'ca 2000' is not a year"),
        ("Model,2000,,2010,2015\nIAM,0.5,1.5,2,3", "'' is not a year"),
        ("NaN\n286.1\n286.2", "line 1: the value is missing"),
        ("#REF!\n286.1\n286.2", "line 1: '#REF!'"),
        ("about 286.05\n286.1\n286.2", "line 1: 'about"),
        ("date,tas\n2000-01,1\n2000-04,1\n2000-07,1", "not all 4 steps of 2000"),
        ("date,tas\n2000-01,1\n2000-02,1\n2000-07,1", "not all 12 months of 2000"),
        (b"PK\3\4workbook", "Save its table as CSV"),
        (b"CDF\1cut", "cannot be read as netCDF"),
    ],
)
def test_refusals_name_the_file_and_the_cause(save, content, message):
    with pytest.raises(EmulatorError, match=f"^pathway.csv.*{message}"):
        driven(save(content))


def test_a_lone_percentile_is_taken_with_a_note(save, caplog):
    driven(save("percentile,2000,2001\n5,1,2"))
    (note,) = caplog.messages
    assert "took percentile 5, as there is no other" in note


@pytest.mark.parametrize(
    ("content", "select"),
    [
        ("region,variable,2000,2001\nEurope,tas,1,2", {"region": "Europe"}),
        ("region,variable,2000,2001\nWorld|Land,tas,1,2", {"region": "World|Land"}),
        ("Entity,year,tas\nPeru,2000,1\nPeru,2001,2", {"entity": "Peru"}),
        ("year,layer,temperature\n2000,2,1\n2001,2,2", {"layer": 2}),
        ("year,depth,temperature\n2000,700,1\n2001,700,2", {"depth": 700}),
        *(
            (f"year,{name}\n2000,1\n2001,2", {"column": name})
            for name in ("tasmax", "TXx", "tmin (K)", "Max temperature", "tos", "Arctic warming")
        ),
    ],
)
def test_an_extreme_a_region_or_a_layer_is_used_only_if_selected(save, content, select):
    with pytest.raises(EmulatorError, match=r"no global-mean air temperature.*--select"):
        driven(save(content))
    assert driven(save(content), select=select).values.tolist() == [1, 2]


def test_selecting_a_variable_does_not_select_its_region(save):
    path = save("region,variable,2000,2001\nEurope,tas,1,2\nWorld,co2,370,372")
    with pytest.raises(EmulatorError, match="its region is Europe"):
        driven(path, select={"variable": "tas"})


@pytest.mark.parametrize(
    "attrs",
    [
        {"cell_methods": "area: mean time: maximum"},
        {"standard_name": "sea_surface_temperature"},
        {"long_name": "Daily Maximum Near-Surface Air Temperature"},
    ],
)
def test_attributes_tell_another_temperature(attrs):
    other = xr.Dataset({"temperature": ("year", VALUES + 1, attrs)}, {"year": YEARS})
    with pytest.raises(EmulatorError, match="no global-mean air temperature"):
        driven(other)
    check(driven(other.assign(gmt=("year", VALUES))))
    check(driven(other.temperature - 1))


@pytest.mark.parametrize("zero", [0, 14, 287])
@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("errors", [[1.5], [-1.5], [9], [3, 3]])
def test_a_typing_error_is_refused_with_its_line(zero, every, errors):
    years = np.arange(1900, 2100, every)
    values = zero + np.linspace(0, 3, len(years))
    values[20 : 20 + len(errors)] += errors
    with pytest.raises(EmulatorError, match=f"row 21: {values[20]:g} does not fit"):
        driven(pd.Series(values, years))


def test_eruptions_steps_and_overshoots_are_no_typing_errors():
    eruption = np.r_[np.zeros(9), -2 * 0.65 ** np.arange(12)]
    step = np.r_[np.zeros(9), np.full(12, 4.0)]
    for values in (eruption, step):
        np.testing.assert_allclose(driven(values, first_year=2000).values, values, atol=1e-12)
    assert driven({1850: 0, 1900: 0, 2000: 0, 2050: 3, 2100: 0, 2200: 0}).values.max() == 3


@pytest.mark.parametrize("factor", [10, 100, 1000])
def test_other_units_are_not_blamed_on_one_value(factor):
    with pytest.raises(EmulatorError, match=f"values from 0 to {3 * factor}, which is not the"):
        driven(factor * np.linspace(0, 3, 100))


def test_far_apart_years_may_jump():
    assert driven({1850: 0, 2200: 9, 2201: 9.1}).values[175] == pytest.approx(4.5)


def test_joined_tables_may_repeat_their_years(save):
    path = save(wide("Model", "{}", ("A", 0)) + "\n" + wide("Model", "{}", ("B", 1)))
    each = driven_by_each(path, "model")
    assert list(each) == ["A", "B"]
    check(each["B"], VALUES + 1)


def test_model_years_may_have_three_decimals(save):
    series = driven(save(long("year,tas", "{n}.000,{v}")))
    assert list(series.years) == list(range(1, 13))
    np.testing.assert_allclose(series.values, VALUES)


def test_a_year_counts_before_the_date_that_ends_it():
    ends = pd.to_datetime([f"{year + 1}-01-01" for year in YEARS])
    check(driven(pd.DataFrame({"date": ends, "year": YEARS, "tas": VALUES})))


@pytest.mark.parametrize(("day", "notes"), [("06-01", 0), ("07-01", 0), ("01-01", 1)])
def test_mid_year_dates_need_no_note(day, notes, caplog):
    dates = pd.to_datetime([f"{year}-{day}" for year in YEARS])
    series = driven(xr.DataArray(VALUES, {"time": dates}))
    check(series)
    assert len(caplog.messages) == notes


def test_only_local_files_of_a_sane_size(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(SIZE_LIMIT + 1)
    for source, message in [
        (tmp_path / "huge.csv", "larger than 200.0 MB"),
        (tmp_path / "absent.csv", "no file"),
        (tmp_path, "no file"),
        (f"file://{tmp_path}/huge.csv", "not a local file"),
        (1.5, "not this float"),
    ]:
        with pytest.raises(EmulatorError, match=message):
            driven(source)


@pytest.mark.parametrize("key", SEVERAL)
def test_several_series_are_listed_and_can_be_picked(save, key):
    path = save(SEVERAL[key])
    with pytest.raises(EmulatorError, match=f"2 series .{key}: 0, 1.*--select {key}=0"):
        driven(path)
    for value in (1, "1", 1.0):
        check(driven(path, select={key: value}), VALUES + 1)
    each = driven_by_each(path, key)
    assert list(each) == ["0", "1"]
    check(each["0"])
    check(each["1"], VALUES + 1)
    assert each["1"].source == f"pathway.csv ({key}=1)"
    with pytest.raises(EmulatorError, match="can pick: 0, 1"):
        driven(path, select={key: 2})
    with pytest.raises(EmulatorError, match=f"no label 'colour'.*{key}"):
        driven_by_each(path, "colour")


def test_rules_leave_a_note_and_select_overrides_them(save, caplog):
    path = save(LAYOUTS["IAMC"])
    driven(path)
    assert "took percentile 50 and set aside 5, 95" in caplog.text
    check(driven(path, select={"percentile": 95}), VALUES + 1)
    check(driven(path, select={"Variable": f"{GSAT}5.0th Percentile"}), VALUES - 1)
    check(driven(path, select={"variable": "MAGICCv7.5.3"}))
    assert list(driven_by_each(path, "percentile")) == ["5", "50", "95"]
    check(driven(save(LAYOUTS["Hector"]), select={"variable": "tgaveq"}), VALUES + 1)
    check(driven(save(LAYOUTS["MAGICC"]), select={"column": "NH-LAND"}), VALUES + 1)


def test_each_says_which_labels_have_no_temperature(save, caplog):
    each = driven_by_each(
        save(wide("scenario,variable", "{}", ("a,tas", 0), ("b,co2", 1))), "scenario"
    )
    assert list(each) == ["a"]
    assert "scenario b" in caplog.text


@pytest.mark.parametrize(
    "stamp",
    ["%Y-%m-%d", "%Y-%m", "%Y%m", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y;%m", "%Y;%b", "decimal"],
)
def test_months_are_weighted_by_their_days(save, stamp, caplog):
    dates = pd.date_range("1999-12", "2002-02", freq="MS")
    lines = ["year;month;tas" if ";" in stamp else "time;tas"]
    for date in dates:
        decimal = f"{date.year + (date.month - 1) / 12:.2f}"
        value = date.year - 2000 + 3.6525 * (date.month == 1)
        lines.append(f"{date.strftime(stamp).replace('decimal', decimal)};{value}")
    series = driven(save("\n".join(lines)))
    assert list(series.years) == [2000, 2001]
    np.testing.assert_allclose(series.values, [0.31, 1.31])
    assert "partial years were dropped" in caplog.text


def test_objects_in_memory():
    dates = pd.to_datetime([f"{year}-12-31" for year in YEARS])
    noleap = xr.date_range("2000", periods=12, freq="YS", calendar="noleap", use_cftime=True)
    for source in [
        dict(PAIRS),
        pd.Series(VALUES, YEARS),
        pd.Series(VALUES, dates),
        pd.Series(VALUES, dates.to_period("Y")),
        pd.DataFrame({"Year": YEARS, "tas": VALUES, "co2": 400.5}),
        pd.DataFrame([VALUES], ["ssp245"], YEARS),
        xr.DataArray(VALUES, {"year": YEARS}, name="land_r1"),
        xr.DataArray(VALUES, {"time": dates}, attrs={"units": "K since 1850"}),
        xr.Dataset({"tas": ("time", VALUES), "pr": ("time", VALUES + 1)}, {"time": noleap}),
    ]:
        check(driven(source))
    check(driven(pd.Series(VALUES), first_year=2000))


@pytest.mark.parametrize(
    ("times", "attrs"),
    [
        (YEARS, {}),
        (YEARS * 10_000 + 701.5, {"units": "day as %Y%m%d.%f"}),
        (np.arange(12) * 365 + 182, {"units": "days since 2000-1-1", "calendar": "NO_LEAP"}),
        (YEARS - 1661, {"units": "years since 1661-1-1"}),
        (np.arange(12) * 12 + 3, {"units": "months since 1999-12-01"}),
        (np.arange(12) * 360 + 359, {"units": "days since 2000-01-01", "calendar": "360_day"}),
    ],
)
def test_netcdf_time_axes(tmp_path, times, attrs):
    tas = xr.DataArray(VALUES, {"time": ("time", times, attrs)}, ["time"], "tas")
    tas.expand_dims(lat=[0.0], lon=[0.0]).to_netcdf(tmp_path / "mean.nc")
    check(driven(tmp_path / "mean.nc"))


def test_bounds_count_before_stamps(tmp_path):
    edges = np.arange(145) * 30
    attrs = {"units": "days since 2000-01-01", "calendar": "360_day", "bounds": "edges"}
    months = (VALUES[:, None] + np.arange(12) - 5.5).ravel() + 287
    variables = {"tas": ("time", months), "edges": (("time", "two"), np.c_[edges[:-1], edges[1:]])}
    xr.Dataset(variables, {"time": ("time", edges[1:], attrs)}).to_netcdf(tmp_path / "cesm.nc")
    check(driven(tmp_path / "cesm.nc", absolute=True), VALUES + 287)


def test_fair(tmp_path):
    edges = np.arange(13.0)[:, None, None] * [[0.1], [0.2]] * [1, 0.5]
    coords = {"timebound": np.arange(2000.0, 2013), "config": ["low", "high"], "layer": [0, 1]}
    temperature = xr.DataArray(edges, coords)
    xr.Dataset({"forcing": temperature + 1, "temperature": temperature}).to_netcdf(
        tmp_path / "f.nc"
    )
    with pytest.raises(EmulatorError, match="config: low, high"):
        driven(tmp_path / "f.nc")
    middles = np.arange(12) + 0.5
    check(driven_by_each(tmp_path / "f.nc", "config")["high"], 0.2 * middles)
    check(driven(tmp_path / "f.nc", select={"config": "low", "layer": 1}), 0.05 * middles)


@pytest.mark.parametrize("dtype", ["U", "S", "O", "T"])
def test_labels_and_dates_in_any_type_of_string(dtype):
    dates = np.array([f"{year}-07" for year in YEARS], dtype)
    coords = {"scenario": np.array(["low", "high"], dtype), "time": dates}
    check(driven_by_each(xr.DataArray([VALUES, VALUES + 1], coords), "scenario")["low"])
    parts = [xr.DataArray(VALUES + shift, {"year": YEARS}) for shift in (0, 1)]
    joined = xr.concat(parts, pd.Index(["low", "high"], name="scenario"))
    check(driven_by_each(joined, "scenario")["high"], VALUES + 1)


def test_a_field_is_not_a_pathway():
    with pytest.raises(EmulatorError, match="global mean"):
        driven(xr.DataArray(np.ones((12, 2)), {"year": YEARS, "lat": [0, 1]}))


def test_the_assessed_series_is_preferred_to_the_raw_ones(save):
    name = "IAM,AR6 climate diagnostics|{}|{}|50.0th Percentile,K".format
    rows = [
        (name(quantity, model), shift + offset)
        for model, offset in (("MAGICCv7.5.3", 0), ("FaIRv1.6.2", 0.5))
        for quantity, shift in (
            ("Raw Surface Temperature (GMST)", 1),
            ("Raw Surface Temperature (GSAT)", 2),
            ("Raw Surface Temperature (GSAT)|Non-CO2", 3),
            ("Surface Temperature (GSAT)", 0),
        )
    ]
    check(driven(save(wide("Model,Variable,Unit", "{}", *rows[:4]))))
    path = save(wide("Model,Variable,Unit", "{}", *rows))
    check(driven(path, select={"variable": "FaIRv1.6.2"}), VALUES + 0.5)
    with pytest.raises(EmulatorError, match="holds 2 series") as refusal:
        driven(path)
    assert "Raw" not in str(refusal.value)


def test_magicc_6_gives_annual_means_from_either_file(save):
    header = "__MAGICC 6.X DATA OUTPUT FILE__\nOUTPUT:  DAT_SURFACE_{}\n" + LAYOUTS["MAGICC"]
    check(driven(save(header.format("ANNUALMEANTEMP"))))
    steps = np.diff(VALUES)
    check(driven(save(header.format("TEMP"))), VALUES + np.r_[steps, steps[-1]] / 2)


def test_magicc_compact_output_has_one_run_in_each_row(save):
    series = ["CO2_CONC__GLOBAL", "SURFACE_TEMP__NHLAND", "SURFACE_TEMP__GLOBAL"]
    header = ["CORE_CLIMATESENSITIVITY", *(f"DAT_{s}__{year}" for s in series for year in YEARS)]
    rows = [[3 + run, *(VALUES + 280), *(VALUES + 5), *(VALUES + run)] for run in (0, 1)]
    path = save("".join(",".join(map(str, row)) + ",\n" for row in [header, *rows]))
    with pytest.raises(EmulatorError, match=r"2 series.*--select run_id=0"):
        driven(path)
    check(driven(path, select={"core_climatesensitivity": 4}), VALUES + 1)
    check(driven_by_each(path, "run_id")["0"])


@pytest.mark.parametrize("steps", [2, 4, 10, 12])
@pytest.mark.parametrize("name", ["timebounds", "timepoints"])
def test_fair_with_several_steps_a_year(steps, name):
    edges = 2000 + np.arange(12 * steps + 1) / steps
    times = edges if name == "timebounds" else edges[:-1] + 0.5 / steps
    series = driven(xr.DataArray(0.1 * (times - 2000), {name: times}))
    np.testing.assert_array_equal(series.years, YEARS)
    np.testing.assert_allclose(series.values, 0.1 * (YEARS - 1999.5), atol=2e-4)


def test_hours_are_averaged_too():
    times = pd.date_range("2000", "2012", freq="6h", inclusive="left")
    check(driven(xr.DataArray(VALUES[times.year - 2000], {"time": times})))


def test_only_dates_can_mark_the_end_of_a_step(save):
    ends = pd.to_datetime([f"{year + 1}-01-01" for year in YEARS])
    for source in [
        pd.Series(VALUES, ends),
        xr.DataArray(VALUES, {"time": ends}),
        save("date,tas\n" + pd.Series(VALUES, ends).to_csv(header=False)),
        dict(PAIRS),
        xr.DataArray(VALUES, {"year": YEARS}),
    ]:
        check(*read_all(source, stamps="end"))


def test_an_index_may_count_model_years():
    assert driven(pd.Series(VALUES, range(1, 13))).years == range(1, 13)
    with pytest.raises(EmulatorError, match="12 values but no years"):
        driven(pd.Series(VALUES))


@pytest.mark.parametrize("scale", [-1000, 1, 3000])
def test_other_quantities_keep_their_values(save, scale):
    values = scale * (VALUES + 0.5)
    for source in [
        save("year,forcing (W m-2)\n" + pd.Series(values, YEARS).to_csv(header=False)),
        pd.Series(values, YEARS),
        xr.DataArray(values, {"year": YEARS}, attrs={"units": "Mt SO2/yr"}),
    ]:
        check(read_predictor(source), values)
    assert read_predictor(values).years is None


def test_other_quantities_are_picked_by_name(save):
    path = save(long("year,ssp126,ssp534-over (W m-2)", "{y},{v},{w}"))
    check(read_predictor(path, names=["aerosol", "SSP534_over"]), VALUES + 1)
    check(read_predictor(path, names=["ssp534-over"]), VALUES + 1)
    check(read_predictor(path, names=["ssp126"]))
    with pytest.raises(EmulatorError, match=r"2 series \(ssp126, ssp534.*ssp585"):
        read_predictor(path, names=["ssp585"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("year;so2\n2000;987\n2001;1.234", "thousands mark"),
        ("year;so2\n2000;-987\n2001;NA\n2002;-1.234", "thousands mark"),
        ('year,so2\n2000,987.5\n2001,"1,234"', "thousands mark"),
        ('year,so2\n2000,0.5\n2001,"1,772"\n2002,45.25', "both 0.5 and 1,772"),
        ("year;so2\n2000;0,5\n2001;1.772\n2002;45", "both 0,5 and 1.772"),
        ("year;ch4\n2000;1,750\n2001;1,753.7", "both 1,753.7 and 1,750"),
        ("year;ch4\n2000;1.750\n2001;1.753.700", "both 1.753.700 and 1.750"),
        ('year,ch4\n2000,"1,772"\n2001,"1,775"', "thousands mark"),
        ("year,rf\n2000,-0.4\n2001,9999\n2002,-0.6", "line 3: 9999 looks like a code"),
        ("year,rf\n2000,-0.4\n2001,-9.99\n2002,-0.6", "line 3: -9.99 looks like a code"),
        ("year,rf\n2000,-0.4\n2001,-32768\n2002,-0.6", "line 3: -32768 looks like a code"),
        ("year,rf\n2000,-0.4\n2001,-1e10\n2002,-0.6", "line 3: -1e.10 looks like a code"),
        ("year,rf\n2000,-999\n2001,-999", "line 2: -999 looks like a code"),
        ("year,so2\n2000,1e20", "fill value"),
        ("year,rf\n2000,-0.4\n2001,-999\n2002,-0.6", "line 3: -999 looks like a code"),
        ("year,rf\n2000,-0.4\n2001,-0.6\n2002,-99.99", "line 4: -99.99 looks like a code"),
    ],
)
def test_other_quantities_are_not_misread(save, content, message):
    with pytest.raises(EmulatorError, match=message):
        read_predictor(save(content))


@pytest.mark.parametrize("cell", ["({w})", "{w} W/m2", "#REF!", "", "NA", "see note {n}"])
def test_a_column_that_cannot_be_read_never_makes_way_for_another(save, cell):
    path = save(long("year,aerosol,ch4", f"{{y}},{cell},{{v}}"))
    with pytest.raises(EmulatorError, match=r"is not a number|holds no values"):
        read_predictor(path, names=["aerosol"])
    check(read_predictor(path, names=["ch4"]))


def test_the_series_of_another_predictor_or_scenario_is_no_stand_in(save):
    path = save(long("year,ch4", "{y},{v}"))
    check(read_predictor(path, names=["methane"], others=["aerosol"]))
    with pytest.raises(EmulatorError, match=r"no series for aerosol.*column ch4"):
        read_predictor(path, names=["aerosol"], others=["ch4"])
    path = save(wide("scenario,variable", "{}", ("low,aerosol", 0), ("high,ch4", 1)))
    check(read_predictor(path, names=["aerosol", "low"]))
    with pytest.raises(EmulatorError, match=r"no series for aerosol, high.*scenario low"):
        read_predictor(path, names=["aerosol", "high"])


@pytest.mark.parametrize("cell", ["1,750.5", "1.750,5", "1 750,5", "1'750.5"])
def test_thousands_marks_that_can_be_nothing_else_are_read(save, cell):
    path = save(f"year;ch4\n2000;{cell}\n2001;{cell.replace('7', '8')}")
    assert read_predictor(path).values.tolist() == [1750.5, 1850.5]


def test_nines_among_values_of_their_size_are_values():
    assert read_predictor({2000: -20, 2001: -99, 2002: -70}).values.tolist() == [-20, -99, -70]


def test_a_name_never_picks_the_first_of_several_alike(save):
    path = save(long("year,aerosol (ssp126),aerosol (ssp585)", "{y},{v},{w}"))
    with pytest.raises(EmulatorError, match="holds 2 series"):
        read_predictor(path, names=["aerosol", "ssp585"])
    path = save(long("year,aerosol (old),aerosol", "{y},{w},{v}"))
    check(read_predictor(path, names=["aerosol"]))
