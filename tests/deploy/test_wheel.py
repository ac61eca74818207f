"""The wheel of `make dist`, and the commands of docs/how-to/production.md, as they are written."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import urllib.request
import zipfile

import pytest
from support.site import ROOT, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

APP = """
    import os, sys, torch
    torch.backends.mkldnn.enabled = False
    a, b = torch.randn(48, 96).half(), torch.randn(96, 80).half()

    def answer():
        a @ b
        stats = sys.modules["tuned"].stats() if "tuned.hook" in sys.modules else None
        return "stock" if stats is None else "tuned" if stats.tuned_calls else "hooked"

    def application(request, start):
        start("200 OK", [])
        return [answer().encode()]

    if __name__ == "__main__":
        print(answer())
"""


def blocks_of_page():
    """By section. The test takes each out, so that one which it does not run is a failure."""
    page, blocks = (ROOT / "docs/how-to/production.md").read_text(), {}
    for section in re.split(r"^#+ ", page, flags=re.M)[1:]:
        blocks[section.splitlines()[0]] = re.findall(r"^```\w+\n(.*?)^```", section, re.M | re.S)
    return blocks


def lines_of(block, word):
    return [line.removeprefix(word) for line in block.splitlines() if line.startswith(word)]


def test_the_page(site, installation):
    blocks, sh = blocks_of_page(), installation.sh
    site.script(APP, "app.py")
    (site.folder / "requirements.txt").write_text("torch\n")
    tuning, dockerfile = blocks.pop("Build a container image")
    sh(*lines_of(dockerfile, "RUN "))
    assert sh("python app.py").stdout == "stock\n"
    assert sh(*blocks.pop("Run it in production")).stdout == "hooked\n"
    assert "PROBLEM" not in sh(*blocks.pop("Check an installation")).stdout
    assert "threads=1, 2" in sh(tuning).stdout

    start = shlex.join(json.loads(*lines_of(dockerfile, "CMD ")))
    shutil.rmtree(site.folder / "home/.cache/gemm-tuned")
    installation.set_writable(False)
    try:
        for threads in "12":
            done = sh(start, OMP_NUM_THREADS=threads)
            assert done.stdout == "tuned\n" and "set GEMM_TUNED_CACHE_DIR" in done.stderr
    finally:
        installation.set_writable(True)

    (unit,) = blocks.pop("A systemd service")
    command = lines_of(unit, "ExecStart=")[0].replace("/opt/app/venv", str(installation.prefix))
    assert sh(" ".join([*lines_of(unit, "Environment="), command])).stdout == "tuned\n"

    (cell,) = blocks.pop("A notebook")
    assert sh(shlex.join(["python", "-c", f"{cell}import app; print(app.answer())"])).stdout == (
        "tuned\n"
    )

    (gunicorn,) = blocks.pop("gunicorn and uvicorn")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site.env["GUNICORN_CMD_ARGS"] = f"--bind fd://{listener.fileno()}"
        script = gunicorn.replace(" gunicorn ", " exec gunicorn ")
        server = site.start(
            installation.command(script), cwd=site.folder, pass_fds=[listener.fileno()]
        )
        address = "http://{}:{}".format(*listener.getsockname())
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        until(lambda: direct.open(address, timeout=120).read() == b"tuned", 120)
        until(lambda: len(sh("gemm-tuned ps --json").stdout.splitlines()) == 3)
    finally:
        server.terminate()
        server.wait(60)

    assert "PROBLEM" not in sh(*blocks.pop("Upgrade")).stdout
    sh("gemm-tuned build-hook")
    sh(*blocks.pop("Remove it"))
    assert blocks == {} and list(installation.packages.glob("*tuned*")) == []
    assert sh("python app.py", GEMM_TUNED_ENABLE="1").stdout == "stock\n"


def test_it_is_manylinux_and_has_one_hook_and_no_library_of_torchs(wheel):
    libraries = [name for name in zipfile.ZipFile(wheel).namelist() if re.search(r"\.so\b", name)]
    assert "manylinux" in wheel.name and len(libraries) == 2
    assert sum("/hook-torch" in name for name in libraries) == 1


def test_with_no_compiler_and_nowhere_to_write_a_program_is_still_tuned(site, installation):
    installation.install()
    site.script(APP + "\n    import tuned; assert tuned.wait(200); print(answer())", "app.py")
    del site.env["GEMM_TUNED_STATE_DIR"]
    site.env |= {"TMPDIR": str(site.folder), "GEMM_TUNED_CACHE_DIR": "/dev/null/cache"}
    installation.set_writable(False)
    try:
        done = installation.sh("python app.py", GEMM_TUNED_ENABLE="1")
    finally:
        installation.set_writable(True)
    assert (done.stdout, done.stderr) == ("hooked\ntuned\n", "")
    assert list(site.folder.glob("gemm-tuned-*/store.sqlite"))


def test_a_hook_for_another_torch_is_named_and_only_require_makes_that_fatal(site, installation):
    installation.install()
    site.script(APP, "app.py")
    (hook,) = installation.packages.glob("tuned/_data/hook-*.so")
    hook.rename(hook.with_name("hook-torch2.11.0-0123.so"))
    assert "hook-torch2.11.0" in installation.sh("gemm-tuned doctor", status=1).stdout
    for flags in ("", "--exec"):
        done = installation.sh(f"gemm-tuned run --require {flags} -- python app.py", status=1)
        assert done.stdout == "" and "for another torch" in done.stderr
    assert installation.sh("python app.py", GEMM_TUNED_ENABLE="1").stdout == "hooked\n"


@pytest.mark.parametrize("damaged", ["_native*.so", "hook/session.py", "_data/hook-*.so"])
def test_no_damage_to_the_package_makes_the_import_of_torch_fail(site, installation, damaged):
    installation.install()
    (file,) = installation.packages.glob(f"tuned/{damaged}")
    file.write_bytes(file.read_bytes()[:20_000] if "_data" in damaged else b"(")
    script = "python -c 'import torch; print((torch.ones(2, 2) @ torch.ones(2, 2)).sum().item())'"
    done = installation.sh(script, GEMM_TUNED_ENABLE="1")
    assert done.stdout == "8.0\n" and "stock PyTorch" in done.stderr


def test_uninstalling_removes_a_hook_that_was_built_afterwards(site, installation, built_hook):
    installation.install()
    (hook,) = installation.packages.glob("tuned/_data/hook-*.so")
    (record,) = installation.packages.glob("gemm_tuned-*/RECORD")
    record.write_text(re.sub(r".*/hook-torch.*\n", "", record.read_text()))  # as from source
    assert installation.sh("gemm-tuned build-hook").stdout == f"{hook}\n"
    installation.sh("pip uninstall --yes gemm-tuned")
    failed = subprocess.run([installation.prefix / "bin/python", "-Ic", "import tuned"])
    assert failed.returncode == 1
