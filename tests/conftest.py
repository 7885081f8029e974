"""Trained emulators that many tests share. They are immutable, and keep their training data."""

import pytest
from climates import climate


@pytest.fixture(scope="session")
def annual():
    """tas and pr on 560 of 20 x 40 points: two tiles. Runs `high` and `low`, 2005-2054."""
    return climate(40, (20, 40), land=True, history=10).train()


@pytest.fixture(scope="session")
def monthly():
    """tas and pr on 35 of 6 x 8 points, with 30% dry months. Runs `high` and `low`, 2015-2044."""
    return climate(30, (6, 8), monthly=True, land=True, dry=0.3).train()
