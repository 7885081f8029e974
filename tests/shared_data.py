"""Real model output, which belongs to others. Tests that read it skip where it is absent."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("EMULATOR_TEST_DATA", Path(__file__).parents[2] / "shared"))
needs_shared = pytest.mark.skipif(
    not (SHARED / "data").is_dir(), reason="real model output is absent: set EMULATOR_TEST_DATA"
)
