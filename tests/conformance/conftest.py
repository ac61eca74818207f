import pytest
import torch
from support.winners import forget_winners, hooked

import tuned


@pytest.fixture(autouse=True)
def hook_at_hand():
    """It is installed and off, and no daemon answers. A test turns it on with `hooked`."""
    with hooked():
        forget_winners()
    was_warning = torch.is_warn_always_enabled()
    torch.set_warn_always(True)  # or only the first of the two runs would warn
    yield
    torch.set_warn_always(was_warning)
    tuned.disable()
    forget_winners()
