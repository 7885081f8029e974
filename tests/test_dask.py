"""Lazy ensembles and clusters give the bits of the serial path."""

import os
import pickle
import signal
import threading
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
from commands import refused, run, wait_until
from dask.callbacks import Callback
from distributed import Client, LocalCluster
from internals import header_of

import emulator
from emulator import EmulatorError
from emulator.core.threads import Pool
from emulator.generate import lazy
from emulator.generate.monthly import MonthlySource


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(lazy, "CHUNK_BYTES", 100_000)
    monkeypatch.setattr(lazy, "ALL_MEMBERS_BYTES", 150_000)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or it takes port 8787
    with (
        # Or 15 s after one kill, the cluster gives up a worker that a later one has just hit.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def kill_a_worker_once(client, condition):
    """Return a started thread, which kills a worker process as soon as the condition holds."""
    client.wait_for_workers(2, timeout=120)
    victim = min(client.run(os.getpid).values())

    def kill():
        wait_until(condition)
        os.kill(victim, signal.SIGKILL)

    thread = threading.Thread(target=kill)
    thread.start()
    return thread


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "cells", "units": {"pr": "mm/year", "tas": "degC"}},
        {"region": (-30, 60, 300, 90), "variables": "pr"},
        {"cells": [(85.5, 40.5), (-85.5, 4.5)], "nearest": True},
        {"variability": "shared-phases"},
    ],
)
def test_lazy_fields_equal_eager_ones(annual, options):
    arguments = annual.runs["low"], [9, 2, 5, 6, 7, 0, 11], 3
    found = annual.generate(*arguments, lazy=True, **options)
    xr.testing.assert_identical(found.compute(), annual.generate(*arguments, **options))


@pytest.mark.usefixtures("small_chunks")
def test_lazy_residuals_are_chunked_by_member_and_block_of_cells(monthly):
    found = monthly.residuals(range(2000, 2020), 40, 1, lazy=True)
    members, time, lat, lon = map(len, found.pr.chunks)
    assert members > 1 and time == 1 and lat * lon > 1
    eager = monthly.residuals(range(2000, 2020), 40, 1)
    xr.testing.assert_identical(found.compute(), eager)
    xr.testing.assert_equal(
        found.pr.sum("member").isnull().compute(), eager.pr.sum("member").isnull()
    )
    np.testing.assert_array_equal(
        found.pr.quantile(0.05, "member", skipna=False),
        eager.pr.quantile(0.05, "member", skipna=False),
    )


@pytest.mark.parametrize("statistic", ["quantile", "std", "max"])
def test_a_statistic_over_members_never_holds_the_ensemble(annual, small_chunks, statistic):
    pr = annual.generate(annual.runs["high"], 200, 1, lazy=True, layout="cells").pr
    arguments = [0.05] * (statistic == "quantile")
    held = []

    def weigh(key, result, graph, state, worker):
        held.append(sum(getattr(value, "nbytes", 0) for value in state["cache"].values()))

    with Callback(posttask=weigh), dask.config.set({"array.chunk-size": lazy.ALL_MEMBERS_BYTES}):
        getattr(pr, statistic)(*arguments, dim="member").compute(scheduler="sync")
    assert 0 < max(held) < pr.nbytes / 20


@pytest.mark.parametrize("room", [0, 3, 100])
def test_weights_are_drawn_once_while_they_fit(annual, small_chunks, monkeypatch, room):
    eager = annual.generate(annual.runs["high"], 7, 1)
    draws, draw = [], MonthlySource.draws
    monkeypatch.setattr(MonthlySource, "draws", lambda *a: draws.extend(a[1]) or draw(*a))
    size = 4 * eager.sizes["time"] * header_of(annual).modes
    monkeypatch.setattr(lazy, "WEIGHT_BYTES", room * size)
    found = annual.generate(annual.runs["high"], 7, 1, lazy=True).compute(scheduler="sync")
    xr.testing.assert_identical(found, eager)
    assert sum(draws.count(member) == 1 for member in range(7)) == min(room, 7)


def test_different_requests_do_not_share_tasks(annual):
    high, low = annual.runs["high"], annual.runs["low"]
    requests = [
        (high, 2, 1, {}), (low, 2, 1, {}), (high, 2, 2, {}), (high, [2, 3], 1, {}),
        (high, 2, 1, {"units": {"tas": "degC"}}), (high, 2, 1, {"layout": "cells"}),
    ]  # fmt: skip
    together = dask.compute(*(annual.generate(*r[:3], lazy=True, **r[3]) for r in requests))
    for found, request in zip(together, requests, strict=True):
        xr.testing.assert_identical(found, annual.generate(*request[:3], **request[3]))


def test_only_what_is_selected_is_generated(annual, monkeypatch):
    blocks, fill = [], MonthlySource.fill
    monkeypatch.setattr(MonthlySource, "fill", lambda *a: blocks.append(a[3][0].size) or fill(*a))
    ensemble = annual.generate(annual.runs["high"], 30, 1, lazy=True)
    assert ensemble.pr.isel(lat=3, lon=1).compute().notnull().all()
    assert sum(blocks) == 30 * 50
    blocks.clear()
    levels = annual.at_warming([1, 2], 30, 1, reference=287, layout="cells", lazy=True)
    levels.pr.sel(warming=2, member=7, time="2010").compute()
    assert sum(blocks) == 560


@pytest.mark.parametrize(
    "places", [{}, {"layout": "mean"}, {"regions": {"north": (0, 90, 0, 360)}}]
)
@pytest.mark.parametrize(
    "selection",
    [
        {"time": slice(15, 40, 7), "member": 2},
        {"time": slice(None, None, -5), "warming": 1},
        {"time": -1, "member": [3, 0], "lat": 2},
        {"time": slice(4, 4)},
        {"lon": slice(6, 1, -2), "lat": [4, 1]},
    ],
    ids=str,
)
def test_a_lazy_selection_equals_an_eager_one(monthly, places, selection):
    keywords = {"years": 4, "reference": 287, **places}
    eager = monthly.at_warming([1, 2], 4, 1, **keywords).isel(selection, missing_dims="ignore")
    found = monthly.at_warming([1, 2], 4, 1, lazy=True, **keywords)
    xr.testing.assert_identical(found.isel(selection, missing_dims="ignore").compute(), eager)


def test_the_graph_grows_as_the_ensemble_does(annual, small_chunks):
    few, many = (annual.generate(annual.runs["high"], n, 1, lazy=True).pr for n in (30, 300))
    assert many.data.npartitions <= 12 * few.data.npartitions


def test_the_graph_holds_the_model_once(annual, small_chunks):
    graph = annual.reduce().generate(annual.runs["high"], 30, 1, lazy=True).__dask_graph__()
    model = sum(annual.reduce().sizes().values())
    assert len(graph) > 50
    assert sum(len(pickle.dumps(task)) > model / 2 for task in dict(graph).values()) == 1


def test_an_opened_model_travels_by_path_and_is_checked(annual, tmp_path):
    annual.save(tmp_path / "model.h5")
    with emulator.open(tmp_path / "model.h5") as opened:
        found = opened.generate(annual.runs["high"], 2, 1, lazy=True)
    assert len(pickle.dumps(found)) < sum(annual.reduce().sizes().values()) / 4
    xr.testing.assert_identical(found.compute(), annual.generate(annual.runs["high"], 2, 1))
    annual.reduce(knots=32).save(tmp_path / "model.h5", overwrite=True)
    with pytest.raises(EmulatorError, match=r"model\.h5 has changed"):
        found.compute()


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("from_file", [False, True])
def test_a_cluster_computes_the_same_though_a_worker_dies(
    annual, cluster, tmp_path, from_file, small_chunks
):
    annual.save(tmp_path / "model.h5")
    with emulator.open(tmp_path / "model.h5") as opened:
        found = (opened if from_file else annual).generate(annual.runs["high"], 20, 1, lazy=True)
    scheduler = cluster.cluster.scheduler
    before = scheduler.n_tasks
    killer = kill_a_worker_once(
        cluster,
        lambda: (
            scheduler.n_tasks > before
            and sum(len(w.has_what) for w in list(scheduler.workers.values())) > 12
        ),
    )
    found = found.compute(scheduler=cluster)
    killer.join()
    xr.testing.assert_identical(found, annual.generate(annual.runs["high"], 20, 1))


@pytest.mark.parametrize("name", ["out", "out.zarr"])
def test_what_a_dead_worker_left_is_removed(annual, tmp_path, monkeypatch, name):
    def die_and_recover(target, members):
        (target.workspace / "half a member").touch()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("emulator.generate.writers.target.write_on_cluster", die_and_recover)
    annual.save("model.h5")
    run(f"generate model.h5 --run high --members 2 --seed 1 -o {name} --scheduler somewhere")
    assert Path(name).is_dir()
    assert not list(Path().rglob("*.partial"))


def test_a_repeated_task_cannot_spoil_a_finished_member(annual, tmp_path, monkeypatch):
    def write_then_repeat_without_threads(target, members):
        generator = MonthlySource(target.store, target.request)
        with Pool(1) as pool:
            target.write(generator, 0, pool)
        target.write(generator, 0, pool)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "emulator.generate.writers.target.write_on_cluster", write_then_repeat_without_threads
    )
    annual.save("model.h5")
    run("generate model.h5 --run high --seed 1 -o out.zarr --scheduler somewhere")
    found = xr.load_dataset("out.zarr", engine="zarr")
    np.testing.assert_array_equal(found.pr, annual.generate(annual.runs["high"], 1, 1).pr)


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("name", ["out", "out.zarr"])
def test_a_cluster_writes_the_same_though_a_worker_dies(
    annual, cluster, tmp_path, monkeypatch, name
):
    monkeypatch.chdir(tmp_path)
    annual.save("model.h5")
    line = "generate model.h5 --run high --members 40 --seed 1"
    run(f"{line} -o serial_{name}")
    killer = kill_a_worker_once(
        cluster, Path(name, "member_0005.nc" if name == "out" else "finished/5").exists
    )
    run(f"{line} -o {name} --scheduler", cluster.scheduler.address)
    killer.join()
    serial, found = (
        {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}
        for root in (Path(f"serial_{name}"), Path(name))
    )
    assert found == serial


def test_a_scheduler_that_does_not_answer_is_named(annual, tmp_path):
    annual.save(tmp_path / "model.h5")
    words = tmp_path / "model.h5", "-o", tmp_path / "out", "--scheduler", "carrier-pigeon://x"
    assert "carrier-pigeon://x" in refused("generate --run high", *words)
