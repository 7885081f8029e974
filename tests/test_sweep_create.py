"""Expanding a spec and writing its folder. No job runs here, so the inputs can be stand-ins."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from emulator.cli import main
from emulator.sweep.folder import Sweep

GENERATE = ["generate", "{model}", "--driver", "{pathway}", "--seed", "1"]
FILES = '[files]\nmodel = "models/{esm}.h5"\npathway = "pathways/{scenario}.csv"\n'
BATCHES = [*GENERATE, "--members", "{batch}", "-o", "results/{esm}/{scenario}"]
ONE = ["generate", "models/A.h5", "--run", "high", "--seed", "1"]


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    put("models/A.h5", "models/B.h5", "pathways/low.csv", "pathways/high.csv")


def create(command=None, rest="", output="study", status=0):
    if command:
        Path("sweep.toml").write_text(f"command = {json.dumps(command)}\n{rest}")
    result = CliRunner().invoke(main, ["sweep", "create", "sweep.toml", "-o", output])
    assert result.exit_code == status, result.output
    return result.output


def jobs():
    return Sweep(Path("study")).jobs


def values():
    return [tuple(job.parameters.values()) for job in jobs()]


def versions():
    files = (path for path in Path("study").rglob("*") if path.is_file())
    return {str(path): (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def test_a_billion_jobs_are_refused():
    values = "".join(f"{name} = {list(range(1000))}\n" for name in "abc")
    assert "b there are over 100,000 jobs" in create(ONE, f"[values]\n{values}", status=1)


def test_jobs_are_the_product_less_the_exclusions():
    exclude = 'exclude = [{esm = "B", scenario = "low"}, {esm = ["A"], batch = "2-3"}]\n'
    create(BATCHES, exclude + FILES + '[values]\nbatch = ["0-1", "2-3"]')
    assert values() == [
        ("A", "high", "0-1"),
        ("A", "low", "0-1"),
        ("B", "high", "0-1"),
        ("B", "high", "2-3"),
    ]
    assert jobs()[3].targets() == [f"results/B/high/member_000{i}.nc" for i in (2, 3)]
    assert Path("study", jobs()[3].command[1]).read_text() == "models/B.h5"
    assert not any(str(Path.cwd()) in Path(file).read_text() for file in versions())


def test_patterns_and_values_join_on_shared_names():
    put("own/A/A_x.csv", "own/A/A_y.csv", "own/B/B_x.csv", "own/B/A_z.csv", "own/C/C_x.csv")
    files = FILES.replace("pathways/{scenario}", "own/{esm}/{esm}_{scenario}")
    command = [*GENERATE, "-o", "results/{esm}/{scenario}"]
    assert "No job has esm=C scenario=x" in create(command, files)
    assert values() == [("A", "x"), ("A", "y"), ("B", "x")]
    assert "No job has esm=D" in create(command, files + '[values]\nesm = ["B", "D"]')
    assert values() == [("B", "x")]


def test_numbers_keep_their_spelling_in_a_spec_from_windows():
    text = (
        'command = ["reduce", "models/A.h5", "--knots", 32, "--tolerance={p}", "-o{n}_{p}"]\n'
        "exclude = [{n = 1, p = 0.10}, {n = 3}]\n[values]\nn = [1, 2, 2]\np = [0.10, 5e-2]\n"
    )
    Path("sweep.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert "matches no job" in create()
    assert [job.outputs for job in jobs()] == [["1_5e-2"], ["2_0.10"], ["2_5e-2"]]


def test_every_kind_of_input_is_copied():
    put("runs/A/tas.nc", "runs/A/x.zarr/.zattrs", "more/a.nc", "more/b.txt", "g.csv", "../far/m.h5")
    create(["train", "--run=a=runs/A", "--run", "b=more/*.nc", "--global-mean", "a=g.csv", "-om"])
    copies = {"runs/A/tas.nc", "runs/A/x.zarr/.zattrs", "more/a.nc", "g.csv"}
    assert Sweep(Path("study")).copies == copies
    assert all(Path("study", name).read_text() == name for name in copies)

    command = ["reduce", "{model}", "--region", "{runs}/tas.nc", "-o", "{name}.h5"]
    create(command, '[files]\nmodel = "../far/{name}.h5"\nruns = "runs/{esm}"')
    assert Path("study/files/model/m.h5").read_text() == "../far/m.h5"
    assert Path("study", jobs()[0].command[3]).read_text() == "runs/A/tas.nc"
    assert not any(Path("study", name).exists() for name in copies)


def test_creating_again_rewrites_only_what_changed():
    create(BATCHES, FILES + '[values]\nbatch = ["0-1"]')
    before = versions()
    Path("models/A.h5").touch()
    create()
    assert versions() == before
    Path("pathways/low.csv").write_text("changed")
    create()
    changed = {name for name, version in versions().items() if before[name] != version}
    assert changed == {"study/files/pathway/low.csv", "study/manifest.json"}


def test_an_interrupted_create_runs_nothing_and_can_be_repeated(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", lambda *_: sys.exit(1))
        create([*ONE, "-o", "out"], status=1)
    assert "half written" in CliRunner().invoke(main, ["sweep", "run", "study"]).output
    create()
    assert Path("study/models/A.h5").exists()


@pytest.mark.parametrize(
    ("command", "rest", "message"),
    [
        ([*GENERATE, "-o", "out/{esm}"], FILES, "would write out/A/member_0000.nc"),
        (BATCHES, FILES + '[values]\nbatch = ["0-5", "5-9"]', "member_0005.nc"),
        (BATCHES, FILES + '[values]\nbatch = ["3,7", 4]', "member_0003.nc"),
        (BATCHES, FILES + "[values]\nbatch = [0]", "A lone number is a count"),
        (
            [*ONE, "--members", "{m}", "-o", "a.zarr"],
            '[values]\nm = ["0-1", "2-3"]',
            "write a.zarr",
        ),
        ([*ONE, "-o", "{o}"], '[values]\no = ["a", "./a/"]', "write a/member_0000.nc"),
        ([*ONE, "-o", "{o}"], '[values]\no = ["a.zarr", "a.zarr/b"]', "lies in a.zarr"),
        (
            [*ONE, "--layout=mean", "--members={m}", "-oa.csv"],
            "[values]\nm = [1, 2]",
            "write a.csv",
        ),
        (["reduce", "models/A.h5", "-o", "models/A.h5"], "", "apart from the inputs"),
        (["train", "models", "-o", "models/C.h5"], "", "apart from the inputs"),
        ([*ONE[:4], "-o", "out"], "", "needs a --seed"),
        ([*ONE, "-o", "out.csv"], "", "looks like a file"),
        ([*ONE, "-o", "out", "--overwrite"], "", "Leave out --overwrite"),
        ([*ONE, "-o", "out", "--help"], "", "No such option"),
        ([*ONE, "-o", "{typo}"], FILES, "no parameter 'typo'"),
        ([*ONE, "-o", "out"], 'exclude = [{typo = "A"}]', "no parameter 'typo'"),
        ([*ONE, "-o", "{o}"], "exclude = [{o = 1}]\n[values]\no = 1", "Every job is excluded"),
        ([*ONE, "-o", "{o}"], "[values]\no = 1\nexclude = [{o = 1}]", "above the first"),
        ([*ONE, "-o", "{o}"], "[values]\no = [true]", "in quotes"),
        ([*ONE, "-o", "{o}"], "[values]\no = []", "o is missing or empty"),
        ([*ONE, "-o", "{o}"], '[values]\no = [".."]', "not a path inside"),
        ([*ONE, "-o", "out/{o}/x"], '[values]\no = ["../.."]', "not a path inside"),
        ([*ONE, "-o", "{o}"], '[values]\no = ["/out"]', "not a path inside"),
        ([*ONE, "-o", "jobs/out"], "", "keeps its own files"),
        (["info", "../home/models/A.h5"], "", "not a path inside"),
        (["info", "~/A.h5"], "", "not a path inside"),
        (["info", "{m}/../../../x"], '[files]\nm = "models"', "not a path inside"),
        (["info", "models/C.h5"], "", "There is no input"),
        (["info", "{m}"], '[files]\nm = "modles/{esm}.h5"', "Nothing matches modles/{esm}.h5"),
        (["info", "{m}"], '[files]\nm = "pathways/{a}{b}.csv"', "more than one way"),
        (["info", "{model}"], FILES + '[values]\nesm = ["C"]', "shares no value"),
        (["info", "{model}"], FILES + "[values]\nmodel = 1", "Rename it"),
        (["emulator", "info", "models/A.h5"], "", "begins with 'emulator'"),
        (["sweep", "run", "."], "", "begins with 'sweep'"),
        (["info", "models/A.h5"], "[value]", "'value' is not a setting"),
        (["info", "models/A.h5"], "files = 3", "files must be a table"),
        (["info", "models/A.h5"], "[slurm]\ntasks = 0", "at least 1"),
        (["info", "models/A.h5"], "[values", "cannot be read"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(command, rest, message):
    output = create(command, rest, status=1)
    assert message in output
    assert "sweep.toml" in output
    assert not Path("study").exists()


def test_other_peoples_files_are_not_written_over():
    assert "no manifest.json" in create(["info", "models/A.h5"], output="pathways", status=1)
    assert "overlaps" in create(output=".", status=1)
    assert "overlaps" in create(["train", "models", "-o", "m"], output="models/study", status=1)
    create(["info", "models/A.h5"])
    put("study/models/B.h5")
    assert "in the way" in create(["info", "models/B.h5"], status=1)
    assert Path("study/models/B.h5").read_text() == "study/models/B.h5"


def test_each_claims_one_output_per_series():
    Path("pathways/low.csv").write_text("year,a,b\n2015,1,1.1\n2016,1,1.2\n2017,1.1,1.3\n")
    command = ["generate", "models/A.h5", "--driver={p}", "--each=column", "--seed=1", "-oout"]
    create(command, '[files]\np = "pathways/low.csv"')
    assert jobs()[0].targets() == [f"out/column={name}/member_0000.nc" for name in "ab"]


def test_validate_claims_both_reports():
    put("held/A/tas.nc", "held/B/tas.nc")
    command = ["validate", "models/{esm}.h5", "held/{esm}", "-o", "{esm}.html", "-o", "{esm}.json"]
    create(command, '[values]\nesm = ["A", "B"]')
    assert jobs()[1].inputs == ["models/B.h5", "held/B"]
    assert jobs()[1].targets() == ["B.html", "B.json"]


def test_help_loads_no_library():
    script = "import sys, emulator.cli; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    for command in ([], ["create"], ["run"], ["status"]):
        assert "Example:" in CliRunner().invoke(main, ["sweep", *command, "--help"]).output


@pytest.mark.parametrize(
    ("line", "inputs", "outputs"),
    [
        (
            "adjust models/A.h5 days --global-mean pathways/low.csv -o adjusted.h5",
            ["days/a.nc", "days/b.nc", "models/A.h5", "pathways/low.csv"],
            ["adjusted.h5"],
        ),
        ("weather days/*.nc -o weather.h5", ["days/a.nc", "days/b.nc"], ["weather.h5"]),
        (
            "cross-validate days --predictors veil:low=pathways/low.csv -o a.html -o a.json",
            ["days/a.nc", "days/b.nc", "pathways/low.csv"],
            ["a.html", "a.json"],
        ),
        (
            "generate models/A.h5 b=models/B.h5 --warming 1.5,2 --seed 1 -o out",
            ["models/A.h5", "models/B.h5"],
            [f"out/esm={esm}/warming={level}" for esm in "Ab" for level in (1.5, 2.0)],
        ),
        (
            "generate models/A.h5 --run high --predictors veil=0 --regions basins.shp --seed 1 "
            "-o means.csv",
            ["basins.dbf", "basins.prj", "basins.shp", "basins.shx", "models/A.h5"],
            ["means.csv", "means.csv.json"],
        ),
    ],
)
def test_every_file_that_a_command_reads_or_writes_is_tracked(line, inputs, outputs):
    put("days/a.nc", "days/b.nc", "basins.shp", "basins.shx", "basins.dbf", "basins.prj")
    create(line.split())
    study = Sweep(Path("study"))
    (job,) = study.jobs
    assert (sorted(study.copies), job.outputs) == (inputs, outputs)
    fingerprints = {study.fingerprint(job)}
    for name in inputs:
        Path("study", name).write_text("changed")
        fingerprints.add(study.fingerprint(job))
    assert len(fingerprints) == 1 + len(inputs)
