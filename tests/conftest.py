import pytest
import torch

from covey.data.simulator.home import write_captures
from covey.startup import spare_imports

spare_imports()
torch.set_num_threads(1)  # the tests themselves run side by side


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    """No test touches the user's cache or the checkout."""
    monkeypatch.setenv("COVEY_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setenv("COVEY_KEYS", str(tmp_path / ".keys"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def captures(tmp_path_factory):
    """108 simulated captures: 3 rooms, 6 activities, 2 people, 3 trials. Do not change them."""
    folder = tmp_path_factory.mktemp("captures")
    write_captures(folder, trials=3)
    return folder
