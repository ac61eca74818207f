"""Other libraries that replace the convolution, whose kernel PyTorch shares among all devices."""

import pytest
from support.programs import program

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]

REPLACE = """
        import warnings
        def replace(name, key):
            global library
            library = torch.library.Library("aten", "IMPL")
            with warnings.catch_warnings(action="ignore"):
                library.impl(name, lambda *arguments: torch.full((1, 1, 1, 1), 7.0), key)
        def convolved():
            return torch.conv2d(torch.ones(1, 1, 2, 2), torch.ones(1, 1, 2, 2)).item()
"""
KEYS = ["CPU", "CompositeExplicitAutograd"]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("name", ["convolution", "_convolution"])
def test_a_later_one_is_not_hidden_and_the_reproducible_mode_warns_of_it(site, name, key):
    source = f"""
        tuned.enable(reproducible=True, start_daemon=False)
        assert convolved() == 4
        replace({name!r}, {key!r})
        assert convolved() == 7
        tuned.disable()
        assert convolved() == 7
    """
    said = site.python(program(REPLACE + source)).stderr
    assert f"another library has replaced aten::{name}" in said


@pytest.mark.parametrize("key", KEYS)
def test_an_earlier_one_stays_in_charge_and_is_counted(site, key):
    source = f"""
        replace("_convolution", {key!r})
        tuned.enable(start_daemon=False)
        assert convolved() == 7 and tuned.stats().bypassed["overridden"] == 1
        library._destroy()
        assert convolved() == 4
    """
    site.python(program(REPLACE + source))
