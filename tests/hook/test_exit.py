"""A thread that is in native code while Python finalises aborts the program."""

import pytest
from support.programs import program, use_compiler

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]

# `last_words` is registered first, and so runs after the hook's own exit handler.
SPY = """
        import atexit, signal, threading
        from tuned.hook import exchange, threads
        from tuned.native.bridge import _native
        inside, entries, after_exit = set(), [], []
        def last_words():
            before = len(entries)
            print("inside:", len(inside), flush=True)
            for step in after_exit:
                step()
            until(lambda: all(each.name != "gemm-tuned" for each in threading.enumerate()))
            print("entered later:", len(entries) - before, flush=True)
        atexit.register(last_words)

        def spy_on(name, seconds):
            real = getattr(_native, name)
            def call(*arguments):
                if threading.current_thread() is not threading.main_thread():
                    entries.append(name), inside.add(threading.get_ident())
                    try:
                        end = time.monotonic() + seconds
                        while time.monotonic() < end:
                            _native.shape_count(), time.sleep(0.01)
                    finally:
                        inside.remove(threading.get_ident())
                return real(*arguments)
            setattr(_native, name, call)
"""
CLEAN = "inside: 0\nentered later: 0\n"
THREADS = {
    "reporting": "spy_on('untuned_shapes', 0.5)",
    "wait's": """
        tuned.hook.session._PERIOD_S = 1000
        time.sleep(1.1)  # the reporting thread's last short pause
        spy_on("untuned_shapes", 0.5)
        assert not tuned.wait(0.1)
    """,
    "a forked child's": """
        if os.fork():
            os._exit(os.wait()[1] != 0)
        spy_on("untuned_shapes", 0.5)
    """,
}


@pytest.mark.parametrize("thread", THREADS)
def test_the_exit_waits_for_a_thread_that_is_in_native_code(served, thread):
    source = f"""{SPY}
        threads._END_S = 1000
        tuned.enable()
        {THREADS[thread]}
        until(lambda: inside)
    """
    done = served.python(program(source))
    assert (done.stdout, done.stderr) == (CLEAN, "")


def test_the_exit_waits_for_the_thread_that_enables_a_newly_built_hook(site):
    built = site.run("build-hook").stdout.strip()
    use_compiler(site, f"""until [ "$1" = -o ]; do shift; done; cat '{built}' > "$2" """)
    source = f"""{SPY}
        threads._END_S = 1000
        exchange.Exchange.start_daemon = lambda self: False
        spy_on("router_api", 0.5)
        tuned.hook._enable_beside()
        until(lambda: inside, 120)
    """
    assert site.python(program(source)).stdout == CLEAN


def test_a_hung_daemon_is_not_waited_for_and_its_late_answer_goes_unused(site):
    daemon = site.serve()
    site.env |= {"GEMM_TUNED_RUN": str(site.folder), "GEMM_TUNED_RUN_TUNE": "1"}
    source = f"""{SPY}
        exchange._TIMEOUT_S = threads._END_S = 1000
        tuned.enable()
        os.kill({daemon.pid}, signal.SIGSTOP)
        a @ b
        assert not tuned.wait(0.5)
        for name in ("untuned_shapes", "shape_count", "stage", "tallies", "totals"):
            spy_on(name, 0)
        after_exit.append(lambda: os.kill({daemon.pid}, signal.SIGCONT))
    """
    done = site.python(program(source))
    assert (done.stdout, done.stderr) == (CLEAN, "")
    (wanted,) = site.folder.glob("*.wanted")
    assert '"m":48' in wanted.read_text()


def test_a_thread_that_is_stuck_delays_the_exit_only_so_long_and_gets_no_further(served):
    source = f"""{SPY}
        threads._END_S = 0.1
        tuned.enable()
        spy_on("untuned_shapes", 1000)
        until(lambda: inside)
    """
    assert served.python(program(source)).stdout.endswith("entered later: 0\n")


def test_an_exit_handler_that_runs_after_ours_can_still_wait(served):
    source = """
        import atexit
        atexit.register(lambda: print(is_tuned(), tuned.wait(200), is_tuned()))
        tuned.enable()
    """
    assert served.python(program(source)).stdout == "False True True\n"
