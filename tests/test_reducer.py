"""What the reducer drops, what it keeps, and how far it moves the members."""

import gc
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest
import xarray as xr
from climates import BASE, climate, series
from internals import altered, arrays_of

import emulator
from emulator import Emulator, EmulatorError
from emulator.model import training
from emulator.model.layout import OPERATIONS, TABLE_ARRAYS, Operation

DRIVER = series(BASE + np.linspace(0, 3, 40))
YEARS = (1901, 2100)
DIAGNOSTICS = ["training_data", "training_residuals", "table_error"]
DATA = climate(30, (3, 4), dry=0.2)


def validated_on_its_training_runs(emu):
    """Only the fingerprints can tell validation that these years are no test."""
    with warnings.catch_warnings(action="ignore", category=emulator.EmulatorWarning):
        found = emulator.validate(emu, DATA.runs, global_mean=DATA.global_mean, members=20)
    return xr.Dataset({"found": found.attrs["training_years_found"]})


LASTING = {
    "generate": lambda emu: emu.generate(DRIVER, seed=1),
    "residuals": lambda emu: emu.residuals((2015, 2020), seed=1),
    "forced": lambda emu: emu.forced(DRIVER),
    "cdf": lambda emu: emu.cdf(emu.quantile(0.4) + 0.01),
    "quantile": lambda emu: emu.quantile(0.4),
    "validate": validated_on_its_training_runs,
}
CALLS = LASTING | {name: getattr(Emulator, name) for name in DIAGNOSTICS}


@pytest.fixture(scope="module")
def full():
    return DATA.train()


@pytest.mark.parametrize("name", LASTING)
def test_all_that_must_last_gives_the_same_from_a_reduced_file(full, name, tmp_path):
    full.save(tmp_path / "small.h5")
    assert LASTING[name](emulator.load(tmp_path / "small.h5")).identical(LASTING[name](full))


def test_all_that_the_reducer_keeps_is_needed(full):
    """Spoil each array in turn: some lasting operation must then answer differently."""
    small = full.reduce()
    expected = {name: call(small) for name, call in LASTING.items()}
    for array, values in arrays_of(small).items():
        emu = altered(small, {array: (0.5 * values).astype(values.dtype)})
        assert any(not call(emu).equals(expected[name]) for name, call in LASTING.items()), array


def test_what_is_dropped_follows_from_the_declarations(monthly, monkeypatch):
    assert set(monthly.sizes()) - set(monthly.reduce().sizes()) == {"training_data"}
    monkeypatch.setitem(OPERATIONS, "new", Operation(("training_data",)))
    monkeypatch.delitem(OPERATIONS, "recognise_training_years")
    assert set(monthly.sizes()) - set(monthly.reduce().sizes()) == {"fingerprints"}


@pytest.mark.parametrize("name", DIAGNOSTICS)
def test_a_reduced_emulator_says_what_is_missing(monthly, name):
    with pytest.raises(EmulatorError, match=f"{name} needs the training data.*--keep"):
        CALLS[name](monthly.reduce())


def test_the_training_data_is_kept_only_on_request(monthly, tmp_path):
    monthly.save(tmp_path / "full.h5", keep_training_data=True)
    for name in DIAGNOSTICS:
        assert CALLS[name](emulator.load(tmp_path / "full.h5")).identical(CALLS[name](monthly))
    monthly.save(tmp_path / "small.h5")
    for emu in (emulator.load(tmp_path / "small.h5"), climate().train(keep_training_data=False)):
        assert "training_data" not in emu.sizes()
        with pytest.raises(EmulatorError, match="needs the training data"):
            emu.save(tmp_path / "never.h5", keep_training_data=True)
    assert not (tmp_path / "never.h5").exists()


def owner(array):
    return array if array.base is None else owner(array.base)


@pytest.mark.parametrize(
    ("options", "dropped"),
    [
        ({}, []),
        ({"knots": 16}, TABLE_ARRAYS),
        ({"tolerance": 0.1}, ["loadings", "loading_scale"]),
        ({"variables": "tas"}, ["loadings", "table_levels", "response", "fingerprints"]),
        ({"region": (-90, 0, 0, 360)}, ["loadings", "table_levels", "response"]),
    ],
    ids=str,
)
def test_dropped_means_freed(options, dropped):
    full = climate().train()
    memory = [weakref.ref(owner(arrays_of(full)[name])) for name in ["training_data", *dropped]]
    results = [CALLS[name](full) for name in ("generate", "quantile", *DIAGNOSTICS)]
    small = full.reduce(**options)
    gc.disable()  # freed at once, not whenever the collector next runs
    try:
        del full
        assert [ref() is None for ref in memory] == [True] * len(memory)
    finally:
        gc.enable()
    assert results[0].pr.min() > 0
    for array in arrays_of(small).values():
        assert owner(array).nbytes < 1.06 * array.nbytes


def test_training_frees_the_data_unless_it_is_kept(monkeypatch):
    read, memory = training.read_for_training, []

    def reading(*args, **options):
        samples = read(*args, **options)
        memory.append(weakref.ref(owner(samples.values)))
        return samples

    monkeypatch.setattr(training, "read_for_training", reading)
    held = [climate().train(keep_training_data=keep) for keep in (True, False)]
    assert [ref() is not None for ref in memory] == ["training_data" in e.sizes() for e in held]
    assert memory[1]() is None


def test_training_never_holds_a_second_copy(annual, monkeypatch):
    """On top of the data come the model in blocks, the model joined, and a tile's scratch."""
    data, read = climate(100, (100, 150)), training.read_for_training
    size = sum(run.nbytes for run in data.runs.values())

    def reading(*args, **options):
        samples = read(*args, **options)
        tracemalloc.start()
        return samples

    monkeypatch.setattr(training, "read_for_training", reading)
    try:
        emu = data.train(threads=1, knots=16)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    model = sum(emu.reduce().sizes().values())
    assert peak < 2 * model + 0.2 * size
    assert held < 1.1 * model


@pytest.mark.parametrize(
    "options",
    [
        {"variables": "pr"},
        {"region": (-30, 60, 20, 200)},
        {"region": (-60, 60, 150, -150), "variables": ["tas"]},
        {"region": (-60, 60, -40, 40)},
    ],
    ids=["a variable", "a region", "across the date line", "across Greenwich"],
)
@pytest.mark.parametrize("name", ["annual", "monthly"])
def test_cropping_keeps_every_bit(request, name, options, tmp_path):
    full = request.getfixturevalue(name)
    full.reduce(**options).save(tmp_path / "small.h5")
    small = emulator.load(tmp_path / "small.h5")
    assert small.sizes()["loadings"] < 0.51 * full.sizes()["loadings"]
    assert small.hash == full.reduce(**options).hash != full.hash
    for layout in ("grid", "mean"):
        expected = full.generate(DRIVER, 2, seed=1, layout=layout, **options)
        assert small.generate(DRIVER, 2, seed=1, layout=layout).equals(expected)


def test_a_region_across_the_date_line_is_the_short_way_round(annual):
    lon = annual.reduce(region=(-90, 90, 165, -165)).quantile(0.5).lon
    assert lon.values.tolist() == [166.5, 175.5, 184.5, 193.5]


def moved(before, after, name):
    """Return the rms change of a member, in each cell's standard deviations."""
    old, new = (emu.residuals(YEARS, seed=1, layout="cells")[name] for emu in (before, after))
    return float(np.sqrt((((new - old) / old.std("time")) ** 2).mean()))


@pytest.mark.parametrize("tolerance", [0.021, 0.03, 0.04, 0.05, 0.2, 0.5])
def test_a_coarser_tolerance_moves_members_by_about_itself(annual, tolerance):
    small = annual.reduce(tolerance=tolerance)
    for name in ("tas", "pr"):
        assert 0.25 * tolerance < moved(annual, small, name) <= 1.25 * tolerance


@pytest.mark.parametrize(("knots", "limit"), [(63, 0.02), (32, 0.04), (16, 0.07)])
def test_fewer_knots_move_members_by_the_tables_error(annual, knots, limit):
    small = annual.reduce(knots=knots)
    assert small.sizes()["tables"] < annual.sizes()["tables"]
    for name in ("tas", "pr"):
        assert 0 < moved(annual, small, name) < limit


def test_thinning_keeps_dry_months_and_the_mean_rain(monthly):
    old, new = (emu.residuals(YEARS, seed=1).pr for emu in (monthly, monthly.reduce(knots=16)))
    assert (old == 0).equals(new == 0)
    assert abs(new.mean("time") - old.mean("time")).max() < 0.005


def test_reducing_twice_is_harmless(annual):
    options = {"knots": 32, "tolerance": 0.05, "variables": "pr", "region": (0, 60, 170, -100)}
    before, once = CALLS["generate"](annual), annual.reduce(**options)
    for twice in (once.reduce(**options), once.reduce()):
        assert CALLS["generate"](twice).identical(CALLS["generate"](once))
    assert CALLS["generate"](annual).identical(before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"knots": 65}, "cannot refine"),
        ({"tolerance": 0.01}, "cannot refine"),
        ({"knots": 32, "tolerance": 0.01}, "cannot refine"),
        ({"knots": 8}, "from 16"),
        ({"tolerance": 5}, "at most 0.5"),
        ({"variables": ["tas", "huss"]}, "huss"),
        ({"variables": []}, "none"),
        ({"region": (0, 1, 0, 1)}, "holds no cell"),
        ({"region": (60, 30, 0, 90)}, "no box"),
    ],
    ids=str,
)
def test_it_refuses_to_refine_or_to_keep_nothing(annual, options, message):
    with pytest.raises(EmulatorError, match=message):
        annual.reduce(**options)
