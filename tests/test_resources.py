"""The package keeps to the job's cores and memory, and leaves the process as it found it."""

import itertools
import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from climates import climate
from commands import run
from internals import store_of
from threadpoolctl import threadpool_info, threadpool_limits

import emulator
from emulator import EmulatorError
from emulator.core import threads as resources
from emulator.core.scratch import cache_folder
from emulator.core.threads import Pool, serial_blas, thread_limit

TRAINING = Path(__file__).parents[1] / "data_sample/training"


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Return a function that lays out the cgroups of a job on a machine with 64 cores."""
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in list(os.environ):
        if name.startswith("SLURM_") or name == "EMULATOR_THREADS":
            monkeypatch.delenv(name)

    def lay_out(settings):
        for name, text in settings.items():
            if name.isupper():
                monkeypatch.setenv(name, text)
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text)

    return lay_out


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


V1 = {"own": "3:cpu,cpuacct:/job\n", "cpu,cpuacct/job/cpu.cfs_period_us": "100000"}
IN_A_CONTAINER = {  # it sees its own cgroup as the root
    "own": "4:cpuset:/docker/abc\n3:cpuacct,cpu:/docker/abc\n",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/cpu.cfs_quota_us": "200000",
}


@pytest.mark.parametrize(
    ("settings", "cores"),
    [
        ({}, 64),
        ({"SLURM_CPUS_PER_TASK": "4"}, 4),
        ({"SLURM_CPUS_PER_TASK": "128"}, 64),
        ({"SLURM_CPUS_PER_TASK": "4", "EMULATOR_THREADS": "2"}, 2),
        ({"own": "0::/a/b\n", "a/b/cpu.max": "max 100000\n"}, 64),
        ({"own": "0::/a/b\n", "a/b/cpu.max": "max 100000\n", "a/cpu.max": "250000 100000\n"}, 3),
        ({"own": "0::/\n", "cpu.max": "50000 100000\n"}, 1),
        (V1 | {"cpu,cpuacct/job/cpu.cfs_quota_us": "600000"}, 6),
        (V1 | {"cpu,cpuacct/job/cpu.cfs_quota_us": "-1"}, 64),
        (V1 | {"own": "3:cpuacct,cpu:/job\n", "cpu,cpuacct/job/cpu.cfs_quota_us": "600000"}, 6),
        (IN_A_CONTAINER, 2),
    ],
)
def test_threads_follow_the_allocation(job, settings, cores):
    job(settings)
    assert resources.Pool().threads == cores


@pytest.mark.parametrize(
    "settings",
    [
        {"SLURM_MEM_PER_NODE": "100"},
        {"SLURM_MEM_PER_CPU": "100"},
        {"SLURM_MEM_PER_CPU": "25", "SLURM_CPUS_PER_TASK": "4"},
        {"SLURM_MEM_PER_CPU": "25", "SLURM_CPUS_PER_TASK": "2", "SLURM_CPUS_ON_NODE": "4"},
        {"own": "0::/job\n", "job/memory.max": str(100 * 2**20)},
        {"own": "5:memory:/job\n", "memory/job/memory.limit_in_bytes": str(100 * 2**20)},
    ],
)
def test_a_request_that_cannot_fit_is_refused_with_the_way_out(annual, job, settings):
    job(settings)
    with pytest.raises(EmulatorError, match=r"320\.0 MB.*104\.9 MB.*stream.*region.*lazy"):
        annual.generate(annual.runs["high"], 1000, 1)
    with annual.stream(annual.runs["high"], 1000, 1) as members:
        assert next(members).tas.shape == (50, 20, 40)


def test_training_that_cannot_fit_is_refused(job):
    job({"SLURM_MEM_PER_NODE": "1"})
    with pytest.raises(EmulatorError, match=r"Training.*of memory.*fewer runs"):
        climate(200, (10, 20)).train()  # the EOFs need the square of the years, even from disk


def test_writing_takes_no_more_memory_for_more_members(annual, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    annual.save("model.h5")
    line = "generate model.h5 --run high --seed 1 --threads 1 -o out --overwrite --members"
    peaks = []
    run(line, 1)  # compiles
    for members in (2, 40):
        tracemalloc.start()
        run(line, members)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


def test_a_limit_binds_every_pool_inside_it_and_ends_with_its_block(job):
    with thread_limit(3):
        assert [Pool(asked).threads for asked in (None, 2, 8)] == [3, 2, 3]
        with thread_limit(None), thread_limit(5):
            assert Pool().threads == 3
    assert Pool().threads == 64


@pytest.mark.parametrize("threads", [1, 3])
def test_a_pool_made_by_a_task_is_no_larger_than_the_tasks_own(job, threads):
    with Pool(threads) as pool:
        assert set(pool.map(lambda asked: Pool(asked).threads, [None, 8])) == {threads}
        assert Pool().threads == 64  # the caller's own code is not bound


@pytest.fixture
def pool_sizes(job, monkeypatch):
    """Record the size of every pool that is made, on a machine with 64 cores."""
    sizes = []
    make = Pool.__init__

    def record(pool, threads=None):
        make(pool, threads)
        sizes.append(pool.threads)

    monkeypatch.setattr(Pool, "__init__", record)
    return sizes


def test_a_commands_threads_bind_its_reading_and_saving_too(pool_sizes, tmp_path):
    model = tmp_path / "model.h5"
    run("train --threads 1", TRAINING, "-o", model)
    run("generate --threads 1 --run ssp585_r1i1p1f1 --members 2", model, "-o", tmp_path / "out")
    assert set(pool_sizes) == {1}


def test_a_calls_threads_bind_the_reading_of_an_opened_model(annual, tmp_path, monkeypatch, job):
    annual.save(tmp_path / "model.h5")
    allowed = []
    with emulator.open(tmp_path / "model.h5") as emu:
        store = type(store_of(emu))
        read = store.read_for_tiles

        def record(*arguments, **options):
            allowed.append(resources.thread_count())
            return read(*arguments, **options)

        monkeypatch.setattr(store, "read_for_tiles", record)
        emu.generate(emu.runs["high"], seed=1, threads=2)
        emu.residuals((2000, 2001), seed=1, threads=2)
        emu.write(tmp_path / "out", emu.runs["high"], seed=1, threads=2)
        with emu.stream(emu.runs["high"], seed=1, threads=2) as members:
            next(members)
            assert resources.thread_count() == 64  # the caller's own code is not bound
    assert allowed == [2, 2, 2, 2]


def test_scratch_arrays_have_the_type_asked_for_and_start_on_a_cache_line():
    with Pool(1) as pool:
        for dtype in ("f8", "i2"):
            array = pool.scratch("same name", (3, 5), dtype)
            assert (array.dtype, array.shape, array.ctypes.data % 64) == (dtype, (3, 5), 0)


def test_the_callers_blas_settings_and_threads_are_left_alone(annual):
    with threadpool_limits(3, "blas"):
        threads = threading.active_count()
        climate(16, (2, 2)).train(threads=2)
        with annual.stream(annual.runs["high"], 2, 1, threads=2) as members:
            for _ in members:
                assert blas_threads() == {3}  # the caller's own code runs here
        assert blas_threads() == {3}
        assert threading.active_count() <= threads


@pytest.fixture
def three_blas_threads():
    """Set by a thread that then ends, so that threadpoolctl lets any other change it."""
    with ThreadPoolExecutor(1) as setter:
        limit = setter.submit(threadpool_limits, 3, "blas").result()
    yield
    with ThreadPoolExecutor(1) as setter:
        setter.submit(limit.restore_original_limits).result()


def test_blas_is_restored_by_the_last_holder_on_any_thread(three_blas_threads):
    first = serial_blas()
    second = serial_blas()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert 1 in other.submit(blas_threads).result()
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == {3}
        with threadpool_limits(2, "blas"):
            assert blas_threads() == {2}


def test_every_product_has_one_blas_thread(annual, three_blas_threads, monkeypatch):
    seen = []
    matmul = np.matmul

    def spy(*arrays, **options):
        seen.append(min(blas_threads()))
        return matmul(*arrays, **options)

    monkeypatch.setattr(np, "matmul", spy)
    monkeypatch.setattr("emulator.kernels.product.quickest_path", lambda: None)
    annual.residuals((2015, 2016), seed=1, threads=2)
    assert set(seen) == {1}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_it_works_from_a_read_only_install_and_after_a_fork(annual, tmp_path):
    site = tmp_path / "site"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(emulator.__file__).parent, site / "emulator", ignore=ignored)
    installed = set(site.rglob("*"))
    for path in installed:
        path.chmod(0o555)
    annual.save(tmp_path / "model.h5")
    code = """
import multiprocessing, emulator
assert "site" in emulator.__file__

def member(number):
    return emu.generate(emu.runs["high"], [number], 1, threads=2)

with emulator.open("model.h5") as emu:
    own = [member(number) for number in range(4)]
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert all(a.identical(b) for a, b in zip(children.map(member, range(4)), own))
"""
    environment = os.environ | {"PYTHONPATH": str(site), "EMULATOR_CACHE": str(cache_folder())}
    command = [sys.executable, "-B", "-c", code]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)
    assert set(site.rglob("*")) == installed  # root could have written there
    for path in installed:
        path.chmod(0o755)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_pool_does_each_item_once_and_stops_at_an_error(threads):
    done = []
    with Pool(threads) as pool:
        pool.each(done.append, range(1000))
        assert sorted(done) == list(range(1000))
        endless = itertools.count(-50)
        with pytest.raises(ZeroDivisionError):
            pool.each(lambda item: 1 / item, endless)
