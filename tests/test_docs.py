"""Every example in the README and the manual runs, and every link leads somewhere."""

import re
import shlex
import subprocess
from glob import glob
from pathlib import Path
from shutil import copy, copytree

import numpy as np
import pytest
import xarray as xr
from archives import Archive
from commands import run
from station_tables import power

import emulator
from emulator.core.doubts import DOUBTS
from emulator.generate.call import Options
from emulator.model.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Blocks marked `python` or `sh` run. Those that need a cluster or the user's files are `text`.
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The same calls, at less cost: other tests make large ensembles and draw the HTML report.
CHEAPER = {
    "members=1000": "members=20",
    "members=500": "members=20",
    "--members 100 ": "--members 1 ",
    "report.html": "report.json",
}


def examples(page):
    text = page.read_text("utf-8")
    for dear, cheap in CHEAPER.items():
        text = text.replace(dear, cheap)
    return EXAMPLE.findall(text)


@pytest.fixture(scope="module")
def model():
    return emulator.train(ROOT / "data_sample/training")


@pytest.fixture(scope="module")
def tutorial_files(model):
    """What the tutorial saves, and other pages go on from."""
    daily = ROOT / "data_sample/daily"
    esm = emulator.train(daily / "esm.nc", global_mean=daily / "global_mean.csv")
    return {
        "model.h5": model,
        "esm.h5": esm,
        "site.h5": esm.adjust(daily / "station.csv", place=(48.5, 2.5)),
        "weather.h5": emulator.train_weather(daily / "station.csv", place=(48.5, 2.5)),
    }


def run_shell(block):
    """Our commands run in this process, which saves each one's compiling."""
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line.replace("emulator-reduce", "emulator reduce"), comments=True)
        if words[:1] == ["emulator"]:
            run("", *(path for word in words[1:] for path in sorted(glob(word)) or [word]))  # noqa: PTH207
        elif words:
            subprocess.run(line, shell=True, check=True)


@pytest.mark.filterwarnings("ignore::emulator.EmulatorWarning")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tutorial_files, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copytree(ROOT / "data_sample", "data_sample")
    code = "".join(block for _, block in examples(page))
    if "cmip6" in code:
        archive = Archive(server.folder, server.url)
        archive.add_runs()
        archive.add_runs(["historical", "ssp585"], "r2i1p1f1")
        monkeypatch.setenv("EMULATOR_CMIP6_CATALOGUE", archive.catalogue)
    server.files["power"] = power
    monkeypatch.setenv("EMULATOR_POWER_URL", f"{server.url}/power")
    if page.name not in ("README.md", "tutorial.md"):  # the others go on in the tutorial's folder
        for name, saved in tutorial_files.items():
            saved.save(name)
        Path("out").touch()
    names = {}
    for language, block in examples(page):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        else:
            run_shell(block)


def test_the_slurm_script_fills_one_folder(model, tmp_path, monkeypatch):
    """A shell works out each task's command, which then runs here."""
    monkeypatch.chdir(tmp_path)
    script = re.search(r"```bash\n(#!.*?)```", (ROOT / "docs/scale.md").read_text("utf-8"), re.S)[1]
    model.reduce(region=(40, 50, 0, 10)).save("model.h5")
    copy(ROOT / "data_sample/pathway.csv", ".")
    script = script.replace("emulator ", "echo emulator ").replace("+ 99", "+ 1")
    for task in "01":
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", task)
        run_shell(subprocess.check_output(["sh", "-c", script], text=True))
    assert sorted(int(path.stem[-4:]) for path in Path("out").glob("*.nc")) == [0, 1, 100, 101]


def test_the_xanthos_example_gives_its_cells_and_months(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    daily = ROOT / "data_sample/daily"
    esm = xr.load_dataset(daily / "esm.nc")
    esm["lon"] = esm.lon.copy(data=[102.5, 103.5])
    emulator.train(esm, global_mean=daily / "global_mean.csv", preindustrial=287).save("model.h5")
    copy(ROOT / "data_sample/pathway.csv", "hector.csv")
    Path("coordinates.csv").write_text("1,102.5,48.5,566,278\n2,103.5,49.5,568,280\n")
    text = (ROOT / "docs/outputs.md").read_text("utf-8").replace("--members 100 ", "")
    run_shell(re.search(r"```text\n(.*?-o xanthos)", text, re.S)[1])
    assert np.load("xanthos/member_0000_pr.npy").shape == (2, 150 * 12)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert not [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text("utf-8")]


def test_the_reference_names_every_flag_method_and_keyword():
    from emulator.cli import main

    text = (ROOT / "docs/reference.md").read_text("utf-8")
    commands = [*main.commands.values(), *main.commands["sweep"].commands.values()]
    flags = {opt for c in commands for p in c.params for opt in p.opts if opt.startswith("--")}
    public = [*dir(emulator.Emulator), *dir(emulator.Weather)]
    methods = {rf"\.{name}" for name in public if not name.startswith("_")}
    keywords = {f"`{name}`" for name in [*Options.__annotations__, *Settings.__annotations__]}
    names = flags | methods | keywords | DOUBTS.keys()
    assert not [name for name in names if not re.search(rf"{name}(?![\w-])", text)]
