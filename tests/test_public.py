"""What a release has offered is still where it was. Add to these lists; never take away."""

import importlib.metadata
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.site import COMMAND

import tuned

ERRORS = {
    "BadInput": ("bad_input", ValueError),
    "DaemonUnavailable": ("no_daemon", ConnectionError),
    "Refused": ("refused", Exception),
    "StoreError": ("store", Exception),
    "TunedError": ("error", Exception),
    "TuningFailed": ("failed", Exception),
}
EXPORTS = {
    "tuned.client": ["Client"],
    "tuned.errors": list(ERRORS),
    "tuned.hook": ["Stats", "disable", "enable", "freeze", "stats", "wait"],
    "tuned.problem": ["Problem"],
    "tuned.results": ["Result"],
}
MEMBERS = {
    "tuned.formats": "Defaults Listing read_sources",
    "tuned:Client": """
        __enter__ __exit__ add_results cancel clear_quarantine close environment export faults
        forget forget_all health history job jobs lookup pause programs quarantine relay results
        resume stop submit tune tune_many verify wait watch""",
    "tuned:Problem": """
        op m n k dtype batch bias a_strides b_strides out_strides tf32 b_dtype out_dtype scaling
        alignment linear mm of_views sizes views identity bias_dtype flops nbytes resized
        attention mv conv1d conv2d weights group_size width kernel_size stride padding dilation
        channels_last conv3d conv_transpose1d conv_transpose2d conv_transpose3d depth groups
        output_padding gradient""",
    "tuned:Result": """
        problem state cached winner default_us best_us speedup candidates error error_code key
        fingerprint device mode bucket covers provisional portable default_estimated unverified
        tuning_s created calls saved_s trials live is_unraced is_reproducible as_judged take_verdict
        record""",
    "tuned:Stats": """
        tuned_calls default_calls bypassed tuned_s default_s saved_s untuned mismatch
        uncovered_calls""",
}
# Each function's parameters in order, and those that go only by name.
CALLS = {
    "enable": ("", "results start_daemon reproducible precision"),
    "wait": ("timeout", ""),
    "Problem.linear": ("m n k dtype", ""),
    "Problem.mm": ("m n k dtype", ""),
    "Problem.mv": ("m k dtype", ""),
    "Problem.conv1d": ("m n k dtype", ""),
    "Problem.conv2d": ("m n k dtype", ""),
    "Client": ("socket", "start timeout"),
    "Client.tune": ("self problem", "device threads reproducible priority force"),
    "Client.tune_many": ("self problems", "device threads reproducible priority force notify"),
    "Client.submit": ("self problems", "device threads reproducible priority force"),
    "Client.wait": ("self job timeout", ""),
    "Client.lookup": ("self problem", "device threads reproducible"),
    "Client.environment": ("self device", ""),
    "Client.add_results": ("self bundle", "foreign"),
}
COMMANDS = """
    build-hook export faults fleet forget health import install-service quarantine replay report
    results run serve stop tune ps pause resume"""


@pytest.mark.parametrize("home", EXPORTS)
def test_names_import_from_the_package_and_from_their_modules(home):
    for name in EXPORTS[home]:
        assert name in tuned.__all__
        assert getattr(tuned, name) is pkgutil.resolve_name(f"{home}:{name}")


@pytest.mark.parametrize("owner", MEMBERS)
def test_members(owner):
    assert set(MEMBERS[owner].split()) - set(dir(pkgutil.resolve_name(owner))) == set()


@pytest.mark.parametrize("name", CALLS)
def test_parameters(name):
    signature = inspect.signature(pkgutil.resolve_name(f"tuned:{name}"))
    in_order, by_name = map(str.split, CALLS[name])
    assert list(signature.parameters)[: len(in_order)] == in_order
    signature.bind(*in_order, **dict.fromkeys(by_name))


@pytest.mark.parametrize("name", ERRORS)
def test_errors_keep_their_codes_and_bases(name):
    error, (code, base) = getattr(tuned, name)("a message"), ERRORS[name]
    assert error.code == code and isinstance(error, base) and isinstance(error, tuned.TunedError)


@pytest.mark.parametrize("command", [[Path(sys.executable).with_name("gemm-tuned")], COMMAND])
def test_entry_points(command):
    printed = subprocess.check_output([*command, "--version"], text=True)
    assert printed == f"gemm-tuned {importlib.metadata.version('gemm-tuned')}\n"
    assert tuned.__version__ == printed.split()[1]


def test_commands():
    from typer.main import get_command

    from tuned.cli import app

    commands = get_command(app).commands
    assert set(COMMANDS.split()) - set(commands) == set()
    assert {"list", "clear"} <= set(commands["quarantine"].commands)
