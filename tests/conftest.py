"""What all tests share: no way out to the network, and some trained emulators."""

import pytest
from climates import climate
from servers import Server


@pytest.fixture(scope="session", autouse=True)
def no_real_addresses(tmp_path_factory):
    """Send whatever is meant for another host to an empty server of our own."""
    with Server() as empty, pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMULATOR_CMIP6_CATALOGUE", f"{empty.url}/catalogue.csv")
        patch.setenv("EMULATOR_POWER_URL", f"{empty.url}/power")
        patch.setenv("EMULATOR_DOWNLOADS", str(tmp_path_factory.mktemp("downloads")))
        patch.setenv("http_proxy", empty.url)
        patch.setenv("https_proxy", empty.url)
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        yield


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server of the folder `served`, with an empty cache, and no pauses between tries."""
    monkeypatch.setenv("EMULATOR_DOWNLOADS", str(tmp_path / "downloads"))
    monkeypatch.setattr("emulator.io.downloads.PAUSES", (0, 0, 0))
    with Server(folder=tmp_path / "served") as own:
        yield own


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# The emulators are immutable, and keep their training data.


@pytest.fixture(scope="session")
def annual():
    """tas and pr on 560 of 20 x 40 points: two tiles. Runs `high` and `low`, 2005-2054."""
    return climate(40, (20, 40), land=True, history=10).train()


@pytest.fixture(scope="session")
def monthly():
    """tas and pr on 35 of 6 x 8 points, with 30% dry months. Runs `high` and `low`, 2015-2044."""
    return climate(30, (6, 8), monthly=True, land=True, dry=0.3).train()


@pytest.fixture(scope="session")
def few_cells(annual):
    """`annual` on four points, for tests that write many files."""
    return annual.reduce(region=(0, 20, 0, 20))
