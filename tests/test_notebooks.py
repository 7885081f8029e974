"""The notebooks run, and are stored small and with their figures."""

from pathlib import Path

import nbclient
import nbformat
import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"


def figures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.notebooks
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_it_runs_and_draws_what_is_stored(path):
    assert path.stat().st_size < 1e6
    notebook = nbformat.read(path, as_version=4)
    stored = figures(notebook)
    nbclient.execute(notebook, cwd=FOLDER)
    assert figures(notebook) == stored > 0
