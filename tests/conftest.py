import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from support.site import new_site

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell ignores SIGINT for what it starts in the background. Children inherit that, but not a
# handler, so with this one they hear the tests' Ctrl-C and pytest stays deaf to the terminal's.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda *_: None)

# Without cached bytecode, each of the tests' hundreds of processes would compile gemm-tuned again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Tests run side by side, so OpenMP threads that spin while they wait would take each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def site_for(request):
    return new_site(by_fork=request.node.get_closest_marker("by_fork") is not None)


@pytest.fixture
def site(request):
    with site_for(request) as made:
        yield made


@pytest.fixture
def other_site(request):
    with site_for(request) as made:
        yield made


@pytest.fixture(scope="module")
def served(request):
    """A daemon for the tests of one module that leave no mark on it."""
    with site_for(request) as made:
        made.serve()
        yield made


@pytest.fixture(scope="module")
def built_hook():
    with new_site(by_fork=True) as made:
        return made.run("build-hook").stdout.strip()
