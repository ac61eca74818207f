import pytest
from support.programs import program
from support.site import new_site


@pytest.fixture(scope="session")
def tuned_once():
    with new_site(by_fork=True) as made:
        made.python(program("tuned.enable(); is_tuned(); assert tuned.wait(200)"))
        made.client().stop()
        yield made


@pytest.fixture
def has_a_winner(site, tuned_once):
    site.copy_store(tuned_once)
    site.configure(tuning={"trials": False})  # so that every call runs the winner
