import pytest
from support.installation import Installation, make_wheel


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return make_wheel(tmp_path_factory.getbasetemp().parent)


@pytest.fixture
def installation(site, wheel):
    return Installation(site, wheel)
