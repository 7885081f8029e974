"""Run crop models on weather files, in a process that has one folder to write to and no network.

    python crop_models.py MODEL FILE...

It prints, as JSON, what the model read from each file and what it grew.
"""

import json
import os
import subprocess
import sys
import tempfile
from datetime import date
from pathlib import Path


def run(model, *files):
    """PCSE and DSSATTools set up folders as they are imported. DSSAT needs a short path for it."""
    command = [sys.executable, "-B", __file__, model, *map(str, files)]
    with tempfile.TemporaryDirectory() as home:
        own = {"HOME": home, "TMPDIR": home, "USER": "test"}
        done = subprocess.run(command, cwd=home, env=own, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def aquacrop(file):
    from aquacrop.utils import prepare_weather

    sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
    from maize import yields

    table = prepare_weather(file)
    dates = table["Date"].dt.strftime("%Y-%m-%d").tolist()
    read = table.drop(columns="Date").to_dict("list")
    return read | {"dates": dates, "yields": yields(table[:730]).tolist()}


def pcse(file):
    import pcse
    from pcse.base import ParameterProvider
    from pcse.engine import Engine
    from pcse.input import CSVWeatherDataProvider, PCSEFileReader

    weather = CSVWeatherDataProvider(file)
    rows = weather.export()
    year = weather.first_date.year
    examples = Path(pcse.__file__).parent / "tests/test_data"
    parts = {
        f"{part}data": PCSEFileReader(str(examples / f"lintul3_springwheat.{part}"))
        for part in ("site", "soil", "crop")
    }
    crop = {"crop_name": "wheat", "variety_name": "spring-wheat", "max_duration": 366}
    crop |= {"crop_start_date": date(year, 3, 31), "crop_start_type": "emergence"}
    crop |= {"crop_end_date": date(year, 10, 20), "crop_end_type": "earliest"}
    season = {date(year, 3, 1): {"CropCalendar": crop, "TimedEvents": None, "StateEvents": None}}
    model = Engine(ParameterProvider(**parts), weather, [season], config="Lintul3.conf")
    model.run_till_terminate()
    read = {name: [row[name] for row in rows] for name in rows[0] if name != "DAY"}
    grain = max(day["WSO"] or 0 for day in model.get_output()) / 100
    dates = [str(row["DAY"]) for row in rows]
    return read | {"dates": dates, "yields": [grain], "description": weather.description}


def pcse_unchecked(file):
    from pcse.settings import settings

    settings.METEO_RANGE_CHECKS = False
    return pcse(file)


def dssat(file):
    """DSSAT itself reads the file, unchanged, and DSSATTools sets up the rest of the run."""
    from DSSATTools import filex
    from DSSATTools.crop import Maize
    from DSSATTools.run import DSSAT
    from DSSATTools.soil import SoilLayer, SoilProfile
    from DSSATTools.weather import WeatherStation

    station = WeatherStation.from_files([file])
    read = {name: station[name] for name in ("insi", "lat", "long", "elev", "tav", "amp", "wndht")}
    days = station.table
    read |= {name: [day[name] for day in days] for name in days[0] if name != "date"}
    read["dates"] = [f"{day['date']:%Y-%m-%d}" for day in days]
    WeatherStation._write_wth = lambda _: Path(file).read_text("utf-8")

    year = days[-1]["date"].year
    layers = [SoilLayer(depth, 0.1, 0.3, 0.45, 1, 1.3, 1) for depth in (5, 30, 60, 120)]
    soil = SoilProfile(layers, "IBMZ000001", 0.13, 6, 0.4, 75, 1, 1)
    model = DSSAT(".")
    results = model.run_treatment(
        field=filex.Field("TEST0001", station, soil),
        cultivar=Maize("IB0012"),
        planting=filex.Planting(pdate=date(year, 5, 1), ppop=7, plrs=75),
        simulation_controls=filex.SimulationControls(filex.SCGeneral(sdate=date(year, 4, 1))),
        verbose=False,
    )
    used = model.output_tables["Weather"]
    used = {name: used[name].tolist() for name in used}
    return read | {"yields": [results["harwt"] / 1000], "used": used}


def keep_in_bounds(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise PermissionError(f"{event}: no network is allowed")
    is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_writing or event == "os.mkdir") and not isinstance(arguments[0], int):
        path = Path(arguments[0]).absolute()
        if not (path.is_relative_to(Path.cwd()) or str(path) == os.devnull):
            raise PermissionError(f"{path} lies outside the test's folder")


if __name__ == "__main__":
    sys.addaudithook(keep_in_bounds)
    print(json.dumps([globals()[sys.argv[1]](file) for file in sys.argv[2:]]))
