"""Two rules: imports never run in a circle, and the statistics know nothing of files."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import emulator

ROOT = Path(emulator.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
# The modules that take arrays and give arrays. The rest of the method is imported by these.
STATISTICS = ["emulator.interp", "emulator.model.fitting", "emulator.days.method"]
STATISTICS += ["emulator.adjust.method"]
FILE_LIBRARIES = {"xarray", "pandas", "h5py", "netCDF4", "dask", "distributed", "zarr"}


def imports_of(module):
    """Yield our modules that this one imports, even inside a function."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in MODULES else node.module


def folder_of(module):
    return ".".join(module.split(".")[:2])


@pytest.mark.parametrize("part_of", [str, folder_of], ids=["modules", "folders"])
def test_imports_never_run_in_a_circle(part_of):
    # The top and `plot` only list their public names, and import each when it is first used.
    needs = defaultdict(set)
    for name in MODULES.keys() - {"emulator", "emulator.plot"}:
        needs[part_of(name)] |= set(map(part_of, imports_of(name))) - {part_of(name)}
    assert set(graphlib.TopologicalSorter(needs).static_order()) >= set(needs)


def test_the_statistics_import_nothing_that_reads_or_writes_files():
    code = f"import sys, {', '.join(STATISTICS)}; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(run.stdout.split())
    assert not loaded & (FILE_LIBRARIES | {"emulator.io"})
