import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support.site import Site

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@contextlib.contextmanager
def _site():
    # Not tmp_path, which can be too long for a socket.
    made = Site(Path(tempfile.mkdtemp(prefix="gt-")))
    try:
        yield made
    finally:
        made.close()
        shutil.rmtree(made.folder, ignore_errors=True)


@pytest.fixture
def site():
    with _site() as made:
        yield made


@pytest.fixture
def other_site():
    with _site() as made:
        yield made


@pytest.fixture(scope="module")
def served():
    """A daemon for the tests of one module that leave no mark on it."""
    with _site() as made:
        made.serve()
        yield made
