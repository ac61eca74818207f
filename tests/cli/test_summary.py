"""The summary of `run` has the calls of every process, however that ends."""

import json
import signal
import textwrap

import pytest

pytestmark = pytest.mark.slow

PRELUDE = """
import multiprocessing, os, pathlib, signal, sys, time, torch
torch.set_num_threads(1)

def multiply(count):
    for _ in range(count):
        torch.ones(4, 4) @ torch.ones(4, 4)

def wait_to_be_counted(calls):
    folder, words = pathlib.Path(os.environ["GEMM_TUNED_RUN"]), f'"default_calls":{calls},'
    while not any(words in note.read_text() for note in folder.glob(f"{os.getpid()}-*.json")):
        time.sleep(0.02)
"""


@pytest.fixture
def summary_of(site, built_hook):
    def run(source, *flags):
        command = site.script(PRELUDE + textwrap.dedent(source))
        said = site.run("run", "--json", *flags, "--", *command, timeout=120).stderr
        return json.loads(said.splitlines()[-1])

    return run


def test_multiprocessings_workers_are_counted_to_their_last_call(summary_of):
    summary = summary_of("""
        if __name__ == "__main__":
            multiply(1)
            for method, count in (("fork", 10), ("fork", 100), ("forkserver", 1000)):
                worker = multiprocessing.get_context(method).Process(target=multiply, args=[count])
                worker.start()
                worker.join()
    """)
    assert (summary["default_calls"], summary["unfinished"]) == (1111, 0)


def test_workers_that_are_killed_are_counted_even_while_the_daemon_hangs(site, summary_of):
    daemon = site.serve()
    daemon.send_signal(signal.SIGSTOP)
    summary = summary_of("""
        for count, ending in ((10, signal.SIGTERM), (100, signal.SIGKILL)):
            if os.fork() == 0:
                for done in (count, 2 * count):
                    multiply(count)
                    wait_to_be_counted(done)
                os.kill(os.getpid(), ending)
            os.wait()
    """)
    assert (summary["default_calls"], summary["unfinished"]) == (220, 2)


def test_a_program_that_restarts_itself_keeps_its_earlier_calls(summary_of):
    summary = summary_of("""
        multiply(7)
        if len(sys.argv) == 1:
            wait_to_be_counted(7)
            os.execv(sys.executable, [sys.executable, __file__, "again"])
    """)
    assert summary["default_calls"] == 14
