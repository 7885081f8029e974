"""Install the package as a user would, with no extras and outside the checkout, and use it.

With no arguments this builds an sdist, and a wheel from that. Otherwise the arguments are what pip
is to install, such as a git+file:// URL or a wheel and pinned dependencies.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NAME = "climate-field-emulator"
DRIVE = "generate model.h5 --driver demo/data/pathway.csv --members 2 --seed 1"
LAZY = "import emulator; emulator.load('model.h5').residuals(range(2000, 2010), seed=1, lazy=True)"
PLOT = "import emulator; emulator.plot.sizes(emulator.load('model.h5'))"


def check(folder: Path, requirements: list[str]) -> None:
    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=folder, check=True)

    def names_its_extra(extra: str, *command: str | Path) -> None:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if not done.returncode or f'pip install "{NAME}[{extra}]"' not in done.stderr:
            sys.exit(f"{command} did not say how to install [{extra}]:\n{done.stderr}")

    if not requirements:
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        requirements = [str(wheel) for wheel in folder.glob("dist/*.whl")]
    run(sys.executable, "-m", "venv", "env")
    programs = folder / "env" / "bin"
    install = programs / "pip", "install", "--quiet", "--disable-pip-version-check"
    run(*install, *requirements)
    emulator, python = programs / "emulator", programs / "python"
    run(emulator, "demo")
    run(emulator, "train", "demo/data/training", "-o", "full.h5", "--keep-training-data")
    run(programs / "emulator-reduce", "full.h5", "-o", "model.h5")
    run(emulator, *DRIVE.split(), "-o", "out")
    run(
        python, "-c", "import xarray; assert xarray.load_dataset('out/member_0001.nc').pr.min() > 0"
    )
    names_its_extra("zarr", emulator, *DRIVE.split(), "-o", "out.zarr")
    names_its_extra("dask", python, "-c", LAZY)
    names_its_extra("plot", python, "-c", PLOT)
    run(*install, f"{NAME}[zarr]")  # the advice works, though the package is on no index
    run(emulator, *DRIVE.split(), "-o", "out.zarr")
    print("The installed package works.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        check(Path(temporary), sys.argv[1:])
