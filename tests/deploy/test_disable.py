"""GEMM_TUNED_DISABLE outranks every way of turning the hook on."""

import json
import sys

import pytest

from tuned.machine import switches

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]

OURS_LOADED = "import sys, torch; print(any(name.startswith('tuned') for name in sys.modules))"


@pytest.fixture
def disabled(site):
    site.env["GEMM_TUNED_DISABLE"] = "1"
    site.script("", "torch.py")  # nothing here gets as far as needing the real one
    return site


@pytest.mark.parametrize(
    ("value", "meaning"),
    [
        *((word, True) for word in ("1", "true", "True", "YES", "on", " 1 ")),
        *((word, False) for word in ("", "0", "false", "False", "no", "OFF")),
        ("ture", None),
    ],
)
def test_values_are_read_as_users_type_them(monkeypatch, value, meaning):
    monkeypatch.setenv(switches.DISABLE, value)
    assert switches.value_of(switches.DISABLE) is meaning
    assert switches.is_disabled() == (meaning is not False)


def test_run_loads_nothing_of_ours_and_says_why(disabled):
    command = disabled.script(OURS_LOADED)
    done = disabled.run("run", "--freeze", "--audit", "--results", "missing", "--", *command)
    assert done.stdout == "False\n" and "GEMM_TUNED_DISABLE is set" in done.stderr
    assert json.loads(disabled.run("run", "--json", "--", *command).stderr)["default_calls"] == 0
    assert not disabled.state.exists()


@pytest.mark.parametrize(
    ("flag", "status", "printed"), [("--reproducible", 2, ""), ("--tune", 1, "ran\n")]
)
def test_run_fails_at_what_stock_pytorch_cannot_give(disabled, flag, status, printed):
    done = disabled.run("run", flag, "--", *disabled.script("print('ran')"), status=status)
    assert "GEMM_TUNED_DISABLE is set" in done.stderr and done.stdout == printed


def test_set_inside_the_command_it_still_ends_a_reproducible_run(disabled):
    del disabled.env["GEMM_TUNED_DISABLE"]
    command = "env", "GEMM_TUNED_DISABLE=yes", *disabled.script(OURS_LOADED)
    done = disabled.run("run", "--reproducible", "--", *command, status=1)
    assert "while GEMM_TUNED_DISABLE is set" in done.stderr and done.stdout == ""
    assert not disabled.state.exists()


def test_enable_returns_false_and_the_reproducible_mode_raises(site):
    site.env["GEMM_TUNED_DISABLE"] = "true"
    source = """
        import torch, tuned
        assert not (tuned.enable() or tuned.enable(results="missing") or tuned.wait())
        tuned.freeze()
        torch.ones(8, 8) @ torch.ones(8, 8)
        assert tuned.stats().default_calls == 0
        try:
            tuned.enable(reproducible=True)
        except tuned.TunedError as error:
            print(error.code)
    """
    done = site.python(source)
    assert done.stdout == "not_reproducible\n" and done.stderr.count("DISABLE is set") == 1
    assert not site.state.exists()


def test_audit_reaches_the_program(site):
    command = sys.executable, "-c", "import os; print(os.environ.get('GEMM_TUNED_RUN_AUDIT'))"
    assert site.run("run", "--audit", "--", *command).stdout == "1\n"
    assert site.run("run", "--", *command).stdout == "None\n"
