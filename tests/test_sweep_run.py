"""Running sweeps. A process takes seconds to start, so most tests run their jobs in this one."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import daily_records
import pytest
from click.testing import CliRunner
from climates import climate

import emulator
from emulator.cli import main
from emulator.generate.writers.netcdf import NetcdfFolder
from emulator.sweep import runner
from emulator.sweep.folder import Sweep, lock, open_lock

SPEC = """
command = ["generate", "model.h5", "--driver", "{pathway}", "--members", "{batch}", "--seed", "1",
           "-o", "results/{scenario}"]
[files]
pathway = "pathways/{scenario}.csv"
[values]
batch = ["0-1", "2-3"]
"""
SINGLE = SPEC.replace('"0-1", "2-3"', '"0-3"').replace("{scenario}.csv", "low.csv")
SINGLE = SINGLE.replace("results/{scenario}", "results/low")
AWKWARD = ["a b", ' it\'s "so"', "$(touch hacked)", "`touch hacked`;*", "{x}\ntouch hacked", "..é"]


def pathway(name, rise):
    rows = "".join(f"{2015 + i},{287.2 + rise * i / 4}\n" for i in range(5))
    Path("pathways", f"{name}.csv").write_text("year,tas\n" + rows)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, annual):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EMULATOR_THREADS", "1")
    annual.save("model.h5")
    Path("pathways").mkdir()
    pathway("low", 1)
    pathway("high", 2)


@pytest.fixture
def started(monkeypatch):
    """Run the real commands without new processes, and list them."""
    calls = []

    class Process:
        def __init__(self, command, *, cwd, stdout, env, **_):
            arguments = command[len(runner.EMULATOR) :]
            calls.append(SimpleNamespace(arguments=arguments, threads=env["EMULATOR_THREADS"]))
            with chdir(cwd):
                result = CliRunner().invoke(main, arguments)
            stdout.write(result.output.encode())
            self.returncode = result.exit_code

        def poll(self):
            return self.returncode

    monkeypatch.setattr(runner, "subprocess", SimpleNamespace(Popen=Process, DEVNULL=None))
    return calls


@pytest.fixture
def shell(tmp_path):
    """Run a script as Slurm or a user would, with this installation as `emulator`."""
    program = tmp_path / "my emulator"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(runner.EMULATOR)} "$@"\n')
    program.chmod(0o755)

    def run(*command, cwd=".", **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SLURM_")}
        env = inherited | {"EMULATOR": str(program)} | variables
        return subprocess.run(["sh", *command], cwd=cwd, env=env, capture_output=True, text=True)

    return run


def sweep(*arguments, status=0):
    result = CliRunner().invoke(main, ["sweep", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def create(spec=None, folder="study"):
    if spec:
        Path("sweep.toml").write_text(spec)
    return sweep("create", "sweep.toml", "-o", folder).output


def report(folder="study"):
    return json.loads(sweep("status", folder, "--json").stdout)["jobs"]


def states(folder="study"):
    return [job["state"] for job in report(folder)]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def directly(scenario, *options):
    """Return the files that `emulator generate` writes without a sweep."""
    shutil.rmtree("direct", ignore_errors=True)
    command = f"generate model.h5 --driver pathways/{scenario}.csv --members 4 --seed 1 -o direct"
    assert CliRunner().invoke(main, [*command.split(), *options]).exit_code == 0
    return contents("direct")


def run_with(job_program):
    """Start a real `sweep run`, in a process group of its own, whose jobs run this program."""
    script = (
        "from emulator.cli import main; from emulator.sweep import runner;"
        f"runner.EMULATOR = {[sys.executable, '-c', job_program]!r}; main()"
    )
    command = [sys.executable, "-c", script, "sweep", "run", "study", "--jobs", "1"]
    return subprocess.run(command, start_new_session=True, capture_output=True).returncode


def test_a_killed_run_is_moved_and_finishes_with_the_same_bits():
    create(SPEC + 'scenario = ["low"]')
    killer = """
import os, pathlib, signal
from emulator.cli import main
rename = pathlib.Path.replace
def replace(path, target):
    if target.name == "member_0003.nc":
        os.killpg(0, signal.SIGKILL)
    return rename(path, target)
pathlib.Path.replace = replace
main()
"""
    assert run_with(killer) == -signal.SIGKILL
    shutil.copytree("study", "far away", copy_function=shutil.copy)  # new dates, as after scp
    shutil.rmtree("study")
    assert states("far away") == ["done", "failed"]
    finished = {path: path.stat().st_ino for path in Path("far away/results/low").glob("mem*")}
    assert len(finished) == 3

    sweep("run", "far away")
    assert contents("far away/results/low") == directly("low")
    assert finished == {path: path.stat().st_ino for path in finished}
    attempts = [Path(job["log"]).read_text().count("$ emulator") for job in report("far away")]
    assert attempts == [1, 2]


def test_an_interrupted_runner_stops_its_jobs(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    create(SPEC)
    monkeypatch.setattr(runner, "EMULATOR", [sys.executable, "-c", "import time; time.sleep(30)"])
    monkeypatch.setattr(runner, "time", SimpleNamespace(sleep=interrupt))
    sweep("run", "study", status=1)
    assert states() == ["failed", "pending", "pending", "pending"]
    assert "signal 15" in report()[0]["message"]


def test_a_job_that_outlives_its_runner_still_counts_as_running():
    create(SINGLE)
    os.mkfifo("gate")
    orphan = "import os; gate = os.open('../gate', os.O_RDWR); os.kill(os.getppid(), 9)"
    assert run_with(orphan + "; os.read(gate, 1)") == -signal.SIGKILL
    try:
        assert states() == ["running"]
        assert "Jobs are running" in sweep("create", "sweep.toml", "-o", "study", status=1).output
    finally:
        Path("gate").write_text("go")


def test_a_changed_pathway_reruns_only_its_jobs(started):
    create(SPEC)
    sweep("run", "study")
    pathway("low", 1.5)
    create()
    assert states() == ["done", "done", "outdated", "outdated"]
    assert "scenario=low 0 0 0 2 0" in " ".join(sweep("status", "study").output.split())
    sweep("run", "study")
    assert [call.arguments[-1] for call in started[4:]] == ["results/low"] * 2
    assert contents("study/results/low") == directly("low")
    assert contents("study/results/high") == directly("high")
    assert not contents("study/outdated") | contents("study/kept")

    shutil.copy("pathways/low.csv", "study/files/pathway/high.csv")  # as on the cluster
    assert states() == ["outdated", "outdated", "done", "done"]
    create(SPEC.replace('"1",', '"2",'))
    assert states() == ["outdated"] * 4


def test_one_outdated_batch_can_run_before_the_others_of_its_folder(started):
    create(SPEC)
    sweep("run", "study")
    old = contents("study/results/low")
    pathway("low", 1.5)
    create()
    sweep("run", "study", "--where=scenario=low", "--where=batch=0-1")
    assert contents("study/results/low").items() < directly("low").items()
    assert set(contents("study/outdated").values()) == {old[f"member_000{i}.nc"] for i in (2, 3)}
    assert states()[2:] == ["done", "outdated"]


def test_a_sweep_runs_on_a_system_without_locks(started, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    assert "no file locks" in create(SINGLE)
    sweep("run", "study")
    assert states() == ["done"]


@pytest.mark.parametrize("name", ["out", "out.csv"])
def test_remaking_tracks_an_output_and_its_record(started, annual, name):
    layout = "mean" if name == "out.csv" else None
    for seed in (1, 2):
        annual.write(f"old/{seed}/{name}", "pathways/low.csv", 2, seed, layout=layout)
    command = f'command = ["remake", "{{old}}", "model.h5", "-o", "new/{{seed}}/{name}"]'
    create(f'{command}\n[files]\nold = "old/{{seed}}/{name}"')
    sweep("run", "study")
    assert contents("study/new") == contents("old")
    annual.write(f"old/2/{name}", "pathways/low.csv", 2, 3, layout=layout, overwrite=True)
    create()
    assert states() == ["done", "outdated"]
    sweep("run", "study")
    assert contents("study/new") == contents("old")


def test_remaking_a_folder_again_leaves_the_users_files_in_it(started, annual):
    annual.write("old", "pathways/low.csv", 2, 1)
    create('command = ["remake", "old", "model.h5", "-o", "new"]')
    sweep("run", "study")
    Path("study/new/notes.txt").write_bytes(b"mine")
    annual.write("old", "pathways/low.csv", 2, 2, overwrite=True)
    create()
    sweep("run", "study")
    assert contents("study/new") == contents("old") | {"notes.txt": b"mine"}


def test_an_array_that_the_user_made_from_a_member_is_never_deleted(started):
    create(SINGLE.replace('"-o"', '"--format=npy", "-o"'))
    sweep("run", "study")
    Path("study/results/low/member_0001_runoff.npy").write_bytes(b"mine")
    Path("study/results/low/member_0002.json").unlink()
    sweep("run", "study")
    pathway("low", 1.5)
    create()
    sweep("run", "study")
    assert list(contents("study/kept").values()) == [b"mine"]


def test_a_changed_weather_outdates_the_days_of_every_esm(started):
    daily_records.model().save("monthly.h5")
    daily_records.weather().save("weather.h5")
    line = "generate a=monthly.h5 b=monthly.h5 --run run --years 2016 --weather weather.h5 --seed 1"
    create(f"command = {json.dumps([*line.split(), '-o', 'results'])}")
    sweep("run", "study")
    old = contents("study/results")
    assert old.keys() == {"esm=a/member_0000.nc", "esm=b/member_0000.nc"}
    daily_records.weather().reduce(["tas", "pr"]).save("weather.h5", overwrite=True)
    create()
    assert states() == ["outdated"]
    sweep("run", "study")
    assert CliRunner().invoke(main, [*line.split(), "-o", "direct"]).exit_code == 0
    assert contents("study/results") == contents("direct") != old


def test_an_outdated_job_that_is_stopped_resumes_from_new_members_only(started, monkeypatch):
    create(SINGLE)
    sweep("run", "study")
    old = contents("study/results/low")
    pathway("low", 1.5)
    create()
    write = NetcdfFolder.write

    def stop_at_two(target, generator, member, pool):
        if member == 2:
            raise KeyboardInterrupt
        write(target, generator, member, pool)

    with monkeypatch.context() as patch:
        patch.setattr(NetcdfFolder, "write", stop_at_two)
        sweep("run", "study", status=1)
    [job], new = report(), directly("low")
    assert (job["state"], job["message"]) == ("failed", "Stopped before it finished.")
    assert contents("study/results/low") == {name: new[name] for name in sorted(new)[:2]}
    assert contents(f"study/outdated/{job['name']}/results/low") == old != new
    sweep("run", "study")
    assert contents("study/results/low") == new
    assert "Skipping 2 finished members" in Path(job["log"]).read_text()


def test_a_failure_is_reported_and_stops_no_other_job(started):
    Path("pathways/high.csv").write_text("nothing here")
    pathway("low", 9)
    create(SPEC)
    output = sweep("run", "study", status=1).output
    assert "2 jobs failed" in output
    assert "Warning:" in output  # the other pathway leaves the trained range
    assert states() == ["failed", "failed", "done", "done"]
    assert report()[0]["message"].startswith("high.csv holds no table of numbers.")
    assert "scenario=high batch=2-3 failed: high.csv holds no" in sweep("status", "study").output
    sweep("run", "study", status=1)
    assert len(started) == 6


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("import os; os.kill(os.getpid(), 9)", "Killed by signal 9"),
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(3)", "Exit status 3"),
        ("pass", "Missing: results/low/member_0000.nc"),
    ],
)
def test_a_job_that_ends_without_results_says_how(program, message, monkeypatch):
    create(SINGLE)
    monkeypatch.setattr(runner, "EMULATOR", [sys.executable, "-c", program])
    assert message in sweep("run", "study", status=1).output
    assert message in report()[0]["message"]


@pytest.mark.parametrize(("kind", "file"), [("netcdf", "0002.nc"), ("npy", "0002_pr.npy")])
def test_deleted_output_is_written_again(started, kind, file):
    create(SINGLE.replace('"-o"', f'"--format={kind}", "-o"'))
    sweep("run", "study")
    Path(f"study/results/low/member_{file}").unlink()
    assert states() == ["pending"]
    sweep("run", "study")
    assert contents("study/results/low") == directly("low", "--format", kind)
    assert "Warning" not in sweep("status", "study").output


@pytest.mark.parametrize("output", ['"a.zarr"', '"a.csv", "--layout=mean"', '"a", "--format=npy"'])
def test_other_formats_are_replaced_when_outdated(started, output):
    create(SINGLE.replace('"results/low"', output.replace('"a', '"results/a', 1)))
    sweep("run", "study")
    old = contents("study/results")
    pathway("low", 1.5)
    for folder in ("study", "fresh"):
        create(folder=folder)
        sweep("run", folder)
    assert contents("study/results") == contents("fresh/results") != old
    assert not contents("study/kept")


def test_results_stay_when_their_inputs_are_deleted(started):
    create(SINGLE)
    sweep("run", "study")
    Path("study/model.h5").unlink()
    assert "Missing: model.h5" in sweep("run", "study", status=1).output
    create()
    assert states() == ["done"]


def test_removed_jobs_lose_no_results(started):
    create(SPEC)
    sweep("run", "study")
    before = contents("study/results")
    assert "No job writes results/high/member_0002.nc" in create(SPEC.replace(', "2-3"', ""))
    assert len(list(Path("study/jobs").iterdir())) == 2
    sweep("run", "study")
    create(SPEC)
    assert states() == ["done"] * 4
    assert contents("study/results") == before

    create(SINGLE.replace('"1",', '"2",'))  # another job, which wants the same files
    assert "does not write were in its way" in sweep("run", "study").output
    [kept] = Path("study/kept").iterdir()
    assert contents(kept / "results/low") == directly("low")
    create(SPEC)
    assert states() == ["done", "done", "pending", "pending"]


def test_where_chooses_jobs_and_cores_are_shared(started, monkeypatch):
    create(SPEC)
    monkeypatch.setattr(runner, "available_cores", lambda: 7)
    sweep("run", "study", "--where=scenario=low", "--where=batch=0-1", "--where=batch=2-3")
    assert states() == ["pending", "pending", "done", "done"]
    sweep("run", "study", "--jobs", "1")
    assert [call.threads for call in started] == ["3", "3", "7", "7"]
    assert "Give one of: high, low" in sweep("run", "study", "--where=scenario=x", status=1).output
    assert "no parameter 'esm'" in sweep("status", "study", "--where=esm=A", status=1).output
    assert "no job x" in sweep("run", "study", "--job=x", status=1).output
    assert "no manifest.json" in sweep("run", "pathways", status=1).output


def test_a_second_runner_waits_for_a_job_and_does_not_repeat_it(started, monkeypatch):
    create(SPEC)
    first = Sweep(Path("study")).jobs[0]
    with open_lock(Path("study"), first.name) as held:
        assert lock(held)

        def let_the_other_runner_finish(_):
            if len(started) == 3 and not held.closed:
                held.close()
                sweep("run", "study", "--job", first.name)

        monkeypatch.setattr(runner, "time", SimpleNamespace(sleep=let_the_other_runner_finish))
        assert "running elsewhere" in sweep("run", "study").output
    assert states() == ["done"] * 4
    assert len(started) == 4


def test_training_on_folders_and_reducing(started):
    for esm, seed in (("A", 1), ("B", 2)):
        Path("runs", esm).mkdir(parents=True)
        for name, run in climate(seed=seed).runs.items():
            run.to_netcdf(f"runs/{esm}/tas_annual_{esm}_{name}_r1i1p1f1.nc")
    create('command = ["train", "{runs}", "-o", "{esm}.h5"]\n[files]\nruns = "runs/{esm}"')
    sweep("run", "study")
    Path("runs/B/tas_annual_B_low_r1i1p1f1.nc").unlink()
    create()
    assert states() == ["done", "outdated"]
    sweep("run", "study")
    assert [len(emulator.load(f"study/{esm}.h5").runs) for esm in "AB"] == [2, 1]

    command = 'command = ["reduce", "model.h5", "--knots={n}", "-o", "{n}.h5"]'
    create(command + "\n[values]\nn = [16, 32]")
    sweep("run", "study")
    assert Path("study/16.h5").stat().st_size < Path("study/32.h5").stat().st_size


def test_values_stay_text_in_paths_and_scripts(started, shell):
    spec = 'command = ["reduce", "{model}", "-o", "out/{x}"]\n[files]\nmodel = "m/_{x}.h5"'
    Path("m").mkdir()
    for value in AWKWARD:
        shutil.copy("model.h5", f"m/_{value}.h5")
    create(spec, "$(touch hacked) x")
    sweep("run", "$(touch hacked) x", "--where", f"x={AWKWARD[1]}")
    assert contents("$(touch hacked) x/out").keys() == {AWKWARD[1]}
    sweep("run", "$(touch hacked) x")
    assert contents("$(touch hacked) x/out").keys() == set(AWKWARD)
    for task, job in enumerate(report("$(touch hacked) x")):
        for script in (f"jobs/{job['name']}.sh", "array.sh"):
            ran = shell(
                f"$(touch hacked) x/{script}", EMULATOR="echo", SLURM_ARRAY_TASK_ID=f"{task}"
            )
            assert (f"--job {job['name']}" in ran.stdout, ran.stderr) == (True, "")
    assert not list(Path().rglob("hacked"))


def test_scripts_run_after_a_move_and_status_sees_them(shell):
    Path("pathways/high.csv").write_text("nothing here")
    create(SPEC)
    Path("study").rename("far away")
    shutil.copy("far away/array.sh", "slurm_script")  # as Slurm does
    assert shell("../slurm_script", cwd="far away", SLURM_ARRAY_TASK_ID="3").returncode == 0
    assert shell(f"far away/jobs/{report('far away')[0]['name']}.sh").returncode == 1
    assert states("far away") == ["failed", "pending", "pending", "done"]
    assert contents("far away/results/low").items() < directly("low").items()


def test_the_array_finds_its_folder_and_fits_the_size_limit(shell):
    create(SPEC + '[slurm]\ntasks = 3\nheader = """\n  #SBATCH --mem=1G\n  echo {ready}"""')
    script = Path(shutil.copy("study/array.sh", "slurm_script"))
    assert script.read_text().startswith("#!/bin/sh\n#SBATCH --array=0-2\n#SBATCH --mem=1G\n")

    def task(number, *arguments, **variables):
        return shell(script, *arguments, EMULATOR="echo", SLURM_ARRAY_TASK_ID=number, **variables)

    words = " ".join(task(number, "study").stdout for number in "012").split()
    assert [words.count(job["name"]) for job in report()] == [1] * 4
    assert words.count("{ready}") == 3
    assert task("0", SLURM_SUBMIT_DIR="study").stdout.endswith("-- study\n")
    assert "from 0 to 2" in task("3", "study").stderr
    assert task("0").returncode == 2
    create(SPEC)  # a queued copy would now run the wrong jobs
    assert "has changed" in task("0", "study").stderr


def test_the_example_expands():
    shutil.copytree(Path(__file__).parents[1] / "data_sample", "data_sample")
    sweep("create", "data_sample/sweep.toml", "-o", "study")
    assert states() == ["pending"] * 4


LEVELS = """
command = ["generate", "model.h5", "--warming", "LEVELS", "--reference", "287", "--years", "1-2",
           "--seed", "1", "--layout", "mean", "-o", "results/means.csv"]
"""


def test_a_level_that_leaves_the_command_does_not_stay_among_the_new_ones(started):
    for levels in ("1,2,3", "1,2"):
        create(LEVELS.replace("LEVELS", levels))
        sweep("run", "study")
    tables = {path.name: path.parts[1] for path in Path("study").rglob("warming=*.csv")}
    assert tables == {f"warming={k}.0.csv": "kept" if k == 3 else "results" for k in (1, 2, 3)}


def test_jobs_that_write_other_levels_to_one_place_keep_each_others(started):
    create(LEVELS.replace("LEVELS", "{levels}") + 'values = { levels = ["1,2", "3,4"] }')
    sweep("run", "study")
    Path("study/results/means/warming=1.0.csv").unlink()
    sweep("run", "study")
    assert len(list(Path("study/results/means").glob("*.csv"))) == 4
    assert states() == ["done", "done"]
