import pytest
import torch

from covey.data.simulator.home import write_captures
from covey.startup import spare_imports
from covey.training.trainer import Trainer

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


@pytest.fixture
def ways(monkeypatch):
    """How the trainer ran its cohorts."""
    seen, train = set(), Trainer.train

    def spy(self, cohort, job):
        plain = "stacked" if len(cohort) > 1 else "alone"
        seen.add("sample space" if self._space else "native" if self._runner else plain)
        return train(self, cohort, job)

    monkeypatch.setattr(Trainer, "train", spy)
    return seen
