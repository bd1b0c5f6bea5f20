import os
import shutil
import signal

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import prpd_batch

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Two processes run the tests, and torch's threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

EXPECTED_SKIPS = ("needs a GPU", "the measured files are not here")


def pytest_collection_modifyitems(items):
    """The longest file goes first, so that the two processes end together."""
    items.sort(key=lambda item: item.path.name != "test_ray.py")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a test that could not run has failed, unless CI is known to lack what it needs."""
    report = yield
    if report.skipped and os.environ.get("CI") and not report.longrepr[2].endswith(EXPECTED_SKIPS):
        report.outcome, report.longrepr = "failed", f"Unexpected in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _away_from_the_checkout(tmp_path, monkeypatch):
    """So that no test finds the checkout's catalog.yaml or leaves a store beside it."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    """Made by whichever of the run's processes needs it first."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            prpd_batch.simulate(root / "archive", size=0.25)
            prpd_batch.ingest(root / "archive", store=root / "store")
            prpd_batch.train(["superposed"], effort=0.015, store=root / "store")
    return root


@pytest.fixture
def trained(trained_once, tmp_path):
    """A store of simulated recordings with a briefly fitted model, which a test may change."""
    return shutil.copytree(trained_once / "store", tmp_path / "trained")
