import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public():
    """The folder that holds the public data sets, each under its own name."""
    return Path(os.environ["COVEY_DATA"])
