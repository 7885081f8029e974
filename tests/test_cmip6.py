"""A CMIP6 model by name gives what its files would, from an archive with every reported defect."""

import gc
import gzip
import json
import shutil
import weakref
from pathlib import Path

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from archives import COLUMNS, EXPERIMENTS, MODEL, Archive, run
from commands import invoke, refused
from commands import run as command
from numcodecs import Blosc
from numpy.testing import assert_allclose, assert_array_equal
from shared_data import SHARED, needs_shared
from understood import read

import emulator
from emulator import EmulatorError
from emulator.io import catalogue, stores

SOURCE = f"cmip6:{MODEL}"
YEARS = {"historical": (1995, 2014)}
TWO = ("historical", "ssp585")
R2 = "r2i1p1f1"


def short(variable, experiment, member="r1i1p1f1", **options):
    options.setdefault("years", YEARS.get(experiment, (2015, 2034)))
    return run(variable, experiment, member, **options)


def runs(experiments=TWO, member="r1i1p1f1"):
    return [short(name, one, member) for one in experiments for name in ("tas", "pr")]


@pytest.fixture
def archive(server, monkeypatch, tmp_path):
    own = Archive(server.folder, server.url)
    monkeypatch.setenv("EMULATOR_CMIP6_CATALOGUE", own.catalogue)
    monkeypatch.chdir(tmp_path)
    return own


def publish(archive, datasets, **options):
    return [archive.add(data, steps=100, **options) for data in datasets]


def assert_gives(source, datasets, **options):
    """Compare with reading the same runs from memory."""
    found, expected = read(source, **options), read(datasets, **options)
    assert list(found.runs) == list(expected.runs)
    assert_array_equal(found.values, expected.values)
    assert_allclose(found.data.lon, expected.data.lon, atol=1e-9)
    return " ".join(found.notes)


def test_a_model_trains_by_name_is_recorded_and_needs_no_network_again(archive, server):
    publish(archive, runs(EXPERIMENTS))
    said = command(f"train {SOURCE} -o esm.h5")
    assert "ssp370 (2015-2034)" in said
    assert "10 stores hold 460.8 kB" in said
    fetched = [path for path, _, status in server.requests]
    assert len(fetched) == len(set(fetched))
    assert emulator.load("esm.h5").hash == emulator.train(runs(EXPERIMENTS)).hash

    info = command("info esm.h5")
    assert f"{server.url}/CMIP6/CMIP/MPI-M/{MODEL}/historical/r1i1p1f1/Amon/pr/gn/" in info
    assert info.count("(version 20190710)") == 10
    assert "CC BY 4.0" in info
    assert "ShareAlike" not in info
    assert emulator.train(SOURCE).hash == emulator.load("esm.h5").hash
    assert len(server.requests) == len(fetched)


def test_each_chunk_is_decoded_once(archive, monkeypatch):
    publish(archive, runs())
    keys, read = [], stores.Store.read
    monkeypatch.setattr("emulator.io.runs.fields.BLOCK_VALUES", 48 * 24)
    monkeypatch.setattr(stores.Store, "read", lambda *a: keys.append(a[:2]) or read(*a))
    assert_gives(SOURCE, runs(), variables=["pr"])  # which takes the global mean in a second pass
    chunks = [key for key in keys if key[1].endswith(".0.0")]
    assert len(chunks) == len(set(chunks)) == 12


def test_the_decoded_chunks_are_let_go_once_they_are_read(archive, monkeypatch):
    publish(archive, runs())
    space, spaces = stores.ScratchSpace, weakref.WeakSet()
    monkeypatch.setattr(stores, "scratch_space", lambda *_: spaces.add(own := space()) or own)
    gc.disable()
    try:
        read(SOURCE, variables=["pr"])
        assert not spaces
    finally:
        gc.enable()


def test_the_first_member_that_has_all_is_taken_whatever_its_grid_version_or_institution(archive):
    publish(archive, runs()[:3])  # r1 lacks the scenario's rain
    publish(archive, runs(member="r10i1p1f1"))
    wanted = runs(member=R2)
    publish(archive, wanted[:1], version="20200101")
    archive.add(wanted[0].copy(data={"tas": wanted[0].tas + 1}), version="20180101")
    archive.add(short("tas", "historical", R2, shape=(3, 4)), grid="gr", version="20220101")
    publish(archive, wanted[1:2])
    publish(archive, wanted[2:], institution="DKRZ")
    assert_gives(SOURCE, wanted)
    assert_gives(emulator.cmip6(MODEL.lower(), members=2), wanted + runs(member="r10i1p1f1"))
    assert_gives(f"{SOURCE}/historical/r1i1p1f1", runs()[:2])
    with pytest.raises(EmulatorError, match="3 members"):
        read(emulator.cmip6(MODEL, TWO, 3))


def test_shuffled_times_and_missing_longitudes_are_mended(archive):
    faulty = runs()
    faulty[0] = faulty[0].isel(time=np.random.default_rng(0).permutation(240))
    for data, known in zip(faulty[::3], (slice(2, None), slice(0)), strict=True):
        lon = np.full(8, np.nan)
        lon[known] = data.lon[known]
        data["lon"] = data.lon.copy(data=lon)
    publish(archive, faulty)
    assert "missing values of lon" in assert_gives(SOURCE, runs())


def test_scenarios_end_in_2100_and_later_chunks_are_not_fetched(archive, server):
    longer = short("tas", "ssp585", years=(2015, 2300))
    rest = [*runs()[:2], short("pr", "ssp585", years=(2015, 2100))]
    archive.add(longer)
    publish(archive, rest)
    assert "to 2100" in assert_gives(SOURCE, [*rest, longer.isel(time=slice(86 * 12))])
    assert sum("/tas/" in path and path.endswith(".0.0") for path, *_ in server.requests) == 5


@pytest.mark.parametrize(
    ("place", "spoil", "words"),
    [
        (3, lambda data: data.isel(time=slice(12)), "only 12 months"),
        (0, lambda data: data.drop_isel(time=range(50, 62)), "gap after 1999-02"),
        (1, lambda data: data.isel(time=slice(200)), "ends before the scenarios"),
        (2, None, "no Zarr store"),
    ],
)
def test_a_faulty_store_counts_as_absent(archive, place, spoil, words):
    first = runs()
    first[place] = spoil(first[place]) if spoil else first[place]
    folders = publish(archive, first)
    if not spoil:
        shutil.rmtree(folders[place])
    with pytest.raises(EmulatorError, match=words):
        read(emulator.cmip6(MODEL, TWO))
    publish(archive, runs(member=R2))
    assert words in assert_gives(
        emulator.cmip6(MODEL, catalogue=f"{archive.catalogue}?new"), runs(member=R2)
    )


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (None, "lacks its chunk pr/2.0.0"),
        (lambda chunk: chunk[:-40], "pr/2.0.0 cannot be decoded"),
        (lambda chunk: chunk[:16] + bytes([255]) * (len(chunk) - 16), "cannot be decoded"),
        (lambda chunk: b"", "cannot be decoded"),
        (lambda chunk: Blosc().encode(np.ones(48, "f4")), "cannot be decoded"),
    ],
)
def test_a_missing_or_damaged_chunk_is_an_error_until_it_is_mended(archive, spoil, words, is_local):
    chunk = publish(archive, runs())[-1] / "pr/2.0.0"  # the last, which might pass for padding
    local = archive.folder / "local.csv"
    local.write_text("\n".join(archive.rows).replace(f"{archive.url}/", "").replace(",", "; "))
    source = emulator.cmip6(MODEL, catalogue=local if is_local else None)
    whole = chunk.read_bytes()
    chunk.write_bytes(spoil(whole)) if spoil else chunk.unlink()
    with pytest.raises(EmulatorError, match=f"ssp585/r1i1p1f1/Amon/pr.*{words}"):
        read(source, drop_incomplete=True)
    chunk.write_bytes(whole)
    assert_gives(source, runs())


def test_a_weak_line_and_a_damaged_cache_change_nothing(archive, server, tmp_path):
    publish(archive, runs())
    server.fail("csv", "cut", 503)
    server.fail(r"ssp585.*pr/1\.0\.0", 429, "cut", "flip", "drop")
    assert_gives(SOURCE, runs())
    for entry in (tmp_path / "downloads").iterdir():
        if not entry.suffix:
            entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert_gives(SOURCE, runs())


def test_an_outage_is_an_error_and_no_reason_to_choose_otherwise(archive, server):
    publish(archive, runs() + runs(member=R2))
    server.fail("ssp585/r1i1p1f1/Amon/pr.*zmetadata", *[503] * 4)
    with pytest.raises(EmulatorError, match="503"):
        read(SOURCE)


def test_names_in_a_catalogue_stay_inside_the_cache(archive, server, tmp_path):
    publish(archive, runs(["historical"]))
    text = "\n".join(archive.rows).replace(",gn,", ",../../gn,").replace(",2019", ",../../../2019")
    server.files["odd.csv.gz"] = gzip.compress(text.encode())
    assert_gives(emulator.cmip6(MODEL, catalogue=f"{server.url}/odd.csv.gz"), runs(["historical"]))
    assert {path.name for path in tmp_path.iterdir()} == {"served", "downloads"}
    assert all(path.is_file() for path in (tmp_path / "downloads").iterdir())


def test_the_commands(archive, server):
    publish(archive, runs((*TWO, "ssp126")) + runs(member=R2))
    assert emulator.cmip6_models().to_numpy().tolist() == [
        [MODEL, 2, 1, 0, 0, 2, "r1i1p1f1", "CC BY 4.0"]
    ]
    assert MODEL in command("cmip6")
    assert f"ssp585        2  r1i1p1f1 {R2}" in command(f"cmip6 {MODEL}")
    assert "8 stores" in command(f"train {SOURCE} --members 2 --dry-run")
    assert not [path for path, *_ in server.requests if path.endswith(".0.0")]

    command(f"train {SOURCE} --experiments historical,SSP5-8.5 --region 0,90,0,90 -o esm.h5")
    assert list(emulator.load("esm.h5").runs) == ["ssp585_r1i1p1f1"]
    report = json.loads(invoke(f"validate esm.h5 {SOURCE}/{R2} --json").stdout)
    assert R2 in json.dumps(report)

    for line, words in {
        "train cmip6:MPI-ESM1-2-RL": f"Did you mean {MODEL}?",
        "train cmip6:mpi": f"Did you mean {MODEL}?",
        f"train {SOURCE} --variables prr": "Did you mean pr?",
        f"train {SOURCE} --experiments ssp858": "Did you mean ssp585",
        f"train {SOURCE} --members 0": "takes a count",
        f"train {SOURCE} --catalogue esm.h5": "cannot be read as a catalogue",
        "train esm.h5 --members 2": "only for a source cmip6:NAME",
        f"weather {SOURCE}": "monthly runs",
        f"adjust esm.h5 {SOURCE}": "monthly runs",
    }.items():
        assert words in refused(f"{line} -o other.h5")


def test_a_sweep_leaves_the_archive_to_its_jobs(archive):
    publish(archive, runs())
    Path("sweep.toml").write_text(
        f'command = ["train", "cmip6:{{esm}}", "-o", "{{esm}}.h5"]\n[values]\nesm = ["{MODEL}"]'
    )
    command("sweep create sweep.toml -o jobs")
    (job,) = json.loads(Path("jobs/manifest.json").read_text())["jobs"]
    assert (job["command"][1], job["inputs"]) == (SOURCE, [])


def test_a_scenario_that_the_best_member_lacks_is_noted(archive):
    publish(archive, runs() + runs(["ssp126"], R2))
    assert "ssp126 left out" in assert_gives(SOURCE, runs())


def test_a_public_bucket_is_read_over_https(archive, server, monkeypatch):
    publish(archive, runs())
    monkeypatch.setattr("emulator.io.downloads.GOOGLE_STORAGE", f"{server.url}/")
    server.files["gs.csv"] = "\n".join(archive.rows).replace(f"{server.url}/", "gs://").encode()
    assert_gives(emulator.cmip6(MODEL, catalogue=f"{server.url}/gs.csv"), runs())


# The choice alone, in an excerpt of the real catalogue. None of its stores is opened.

REAL = SHARED / "data/archive"


@needs_shared
def test_each_real_model_gets_its_first_whole_member_and_its_licence():
    path = REAL / "pangeo-gcp-subset.csv.gz"
    rows = pd.read_csv(path).query("table_id == 'Amon' and variable_id in ['tas', 'pr']")
    assert ",".join(rows.columns) == COLUMNS
    held = rows.groupby(["source_id", "member_id", "experiment_id"]).size().unstack() == 2
    models = emulator.cmip6_models(catalogue=path).set_index("model")
    assert set(models.index) == set(held[held.any(axis=1)].index.get_level_values(0))
    for model, found in models.iterrows():
        own = held.loc[model]
        ranks = (own.all(axis=1), own.ssp585, own.historical)
        best = next(own.index[rank] for rank in ranks if rank.any())
        numbers = best.str.extract(r"r(\d+)i(\d+)p(\d+)f(\d+)").astype(int).to_numpy().tolist()
        assert found.member == best[numbers.index(min(numbers))]
        assert (found.historical, found.ssp585) == tuple(own.sum())
    assert models.member["CESM2"] == "r4i1p1f1"

    licences = pd.read_csv(REAL / "cmip6_licences.csv").fillna("unknown")
    assert list(map(catalogue.licence_of, licences.source_id)) == list(licences.licence)


@needs_shared
def test_stores_with_the_real_attributes_and_their_unlike_time_units_are_joined(archive):
    excerpts = json.loads((REAL / "zmetadata_excerpts.json").read_text()).values()
    expected = []
    for real, first_year in zip(excerpts, (1850, 2015), strict=True):
        labels, steps = real[".zattrs (part)"], real["tas/.zarray"]["shape"][0]
        data = run("tas", labels["experiment_id"], model=labels["source_id"])
        edges = xr.date_range(f"{first_year}", periods=steps + 1, freq="MS", calendar="noleap")
        days = cftime.date2num(edges, "days since 1850-01-01", "noleap").astype(float)
        middles = cftime.num2date((days[1:] + days[:-1]) / 2, "days since 1850-01-01", "noleap")
        time = cftime.date2num(middles, real["time/.zattrs"]["units"], "noleap")
        bounds = np.column_stack([days[:-1], days[1:]])
        data["time"] = "time", time, real["time/.zattrs"]
        data["time_bnds"] = data.time_bnds.dims, bounds, {"units": "days since 1850-01-01"}
        data.tas.attrs = real["tas/.zattrs"]
        archive.add(data.set_coords("time_bnds"), grid=labels["grid_label"])
        expected.append(data.tas.values)
    found = read("cmip6:GFDL-CM4", variables=["tas"])
    assert (found.notes, found.calendar, found.global_mean.year[0]) == ([], "noleap", 1850)
    assert_array_equal(found.values.ravel(), np.concatenate(expected).ravel())
