import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every command would compile torch again
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "quick", max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def data():
    """The folder of real data, which is not part of the project."""
    if not os.environ.get("GEOLABEL_TEST_DATA"):
        pytest.skip("GEOLABEL_TEST_DATA is not set")
    return Path(os.environ["GEOLABEL_TEST_DATA"]).resolve()
