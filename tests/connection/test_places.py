"""Finding and starting the daemon with no variable of ours set: in batch jobs, cron and NFS."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess

import psutil
import pytest
from support.site import COMMAND, SUPPORT, is_gone, until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be other users")


@pytest.fixture
def user(site):
    """The site, with only a home. It sees no system daemon, whatever this machine runs."""
    site.env = {k: v for k, v in site.env.items() if not k.startswith(("GEMM_TUNED", "XDG_"))}
    site.env |= {"HOME": str(site.folder / "home"), "PYTHONPATH": str(site.folder)}
    (site.folder / "sitecustomize.py").write_text(
        "import pathlib, tuned.machine.paths\n"
        f"tuned.machine.paths.SYSTEM_SOCKET = pathlib.Path({str(site.socket)!r})\n"
    )
    yield site
    for noted in site.folder.glob("*.pid"):
        with contextlib.suppress(psutil.Error):
            if (found := psutil.Process(int(noted.stem))).environ().get("HOME") == site.env["HOME"]:
                found.kill()


def daemon(site):
    """Starts one if none answers."""
    program = """
        import msgspec, tuned
        tuned.Client().faults()
        print(msgspec.json.encode(tuned.Client().health().daemon).decode())
    """
    found = json.loads(site.python(program).stdout)
    (site.folder / f"{found['pid']}.pid").touch()
    return found


def runtime(site, name):
    (site.folder / name).mkdir(exist_ok=True)
    site.env["XDG_RUNTIME_DIR"] = str(site.folder / name)
    return site.folder / name


def test_a_runtime_folder_that_cannot_be_made_and_a_long_home(user):
    user.env |= {"XDG_RUNTIME_DIR": "/proc/none/1000", "HOME": str(user.folder / ("h" * 200))}
    assert daemon(user)["store"].startswith(user.env["HOME"])


@needs_root
def test_another_users_runtime_folder_is_left_alone(user):
    os.chown(folder := runtime(user, "theirs"), 54321, 54321)
    daemon(user)
    assert list(folder.iterdir()) == []


def test_a_login_and_cron_share_one_daemon_which_outlasts_the_logout(user):
    login = runtime(user, "login")
    first = daemon(user)["pid"]
    assert (login / "gemm-tuned/daemon.sock").is_socket()
    runtime(user, "other")
    assert daemon(user)["pid"] == first
    shutil.rmtree(login.rename(user.folder / "trash"))
    del user.env["XDG_RUNTIME_DIR"]
    assert daemon(user)["pid"] == first


@pytest.mark.slow
def test_a_dead_daemons_socket_does_not_hide_the_systems(user):
    own = daemon(user)["pid"]
    serve = ["env", f"GEMM_TUNED_SOCKET={user.socket}", f"GEMM_TUNED_STATE_DIR={user.state}"]
    system = user.start([*serve, *COMMAND, "serve"], stderr=subprocess.DEVNULL)
    until(user.health)
    assert daemon(user)["pid"] == own
    os.kill(own, signal.SIGKILL)
    until(lambda: is_gone(own))
    assert daemon(user)["pid"] == system.pid


@pytest.mark.slow
def test_nodes_that_share_a_home_each_have_a_store_and_keep_the_old_results(user):
    shared = user.folder / "home/.local/state/gemm-tuned"
    shared.mkdir(parents=True)
    old = shutil.copy(SUPPORT.parent / "fixtures/release-1/store.sqlite", shared)
    before = (shared / "store.sqlite").read_bytes()
    with (user.folder / "sitecustomize.py").open("a") as startup:
        startup.write(
            "import os, types\n"
            "mount = types.SimpleNamespace(place=pathlib.Path(os.environ['HOME']), kind='nfs4')\n"
            "tuned.machine.host.mounts = lambda: [mount]\n"
            "real = os.uname()\n"
            "os.uname = lambda: os.uname_result((real[0], os.environ['NODE'], *real[2:]))\n"
        )
    stores = set()
    for user.env["NODE"] in ("a", "b"):
        stores.add(daemon(user)["store"])
        assert [each["unverified"] for each in user.json("results")] == [True] * 4
    assert len(stores - {old}) == 2 and (shared / "store.sqlite").read_bytes() == before


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_bound_program_starts_a_daemon_on_all_of_its_cores(site):
    site.env["OMP_PROC_BIND"] = "true"
    program = """
        import os, torch, tuned
        assert len(os.sched_getaffinity(0)) == 1
        tuned.Client().faults()
        assert len(os.sched_getaffinity(0)) == 1
    """
    site.python(program)
    started = psutil.Process(site.health().daemon.pid)
    assert set(started.cpu_affinity()) == os.sched_getaffinity(0)
    assert "OMP_PROC_BIND" not in started.environ()


@needs_root
def test_a_user_outside_the_group_is_told_to_join_it(user):
    user.folder.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as system:
        system.bind(str(user.socket))
        user.socket.chmod(0o660)
        program = """
            import os, tuned.cli.commands
            os.setgroups([]); os.setgid(54321); os.setuid(54321)
            try:
                tuned.Client().health()
            except tuned.DaemonUnavailable as error:
                print(error)
        """
        assert "join the group gemm-tuned" in user.python(program).stdout
